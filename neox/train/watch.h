// Everything that a run shows of itself: progress, metrics, TensorBoard events, timings, a trace.
//
// Rank 0 writes. Once it is open nothing here can end a run: a failure to write is a warning, and
// is made good later or reported by watch_sync.
#ifndef NEOX_TRAIN_WATCH_H
#define NEOX_TRAIN_WATCH_H

#include "report/journal.h"
#include "report/progress.h"
#include "report/trace.h"
#include "train/engine.h"

typedef struct {
    const Engine *engine;
    Progress progress;
    Journal metrics, events;
    Timings *timings;
    Trace trace;
    Span traced;  // the steps that `profile` asks for, of those that are left
    double began; // the step in hand, by clock_seconds
} Watch;

// For a run that has done `step` steps. The engine must outlive it. Call watch_close whatever this
// returns, and before the back end is destroyed.
bool watch_open(Watch *watch, const Engine *engine, int64_t step, Error *error);
void watch_close(Watch *watch); // harmless on {0}

// Together: before and after each step, which counts from 1.
void watch_begin_step(Watch *watch, int64_t step);
void watch_end_step(Watch *watch, const StepReport *report);

void watch_evaluation(Watch *watch, const EvaluationReport *report);

// Call before saving a checkpoint, so that no crash leaves the records behind it, and at the end.
bool watch_sync(Watch *watch, Error *error);

#endif
