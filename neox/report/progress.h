// The lines that a person watches a run by.
#ifndef NEOX_REPORT_PROGRESS_H
#define NEOX_REPORT_PROGRESS_H

#include "report/metrics.h"

// Start from the three settings, with the rest zero.
typedef struct {
    int64_t interval, last_step, tokens_per_step;

    bool has_printed;
    int64_t steps, skipped; // since the last line
    double loss_sum, seconds;
} Progress;

// Prints after the first step, the last, and every `interval`. A line gives the mean loss and speed
// since the one before.
void progress_step(Progress *progress, const StepReport *report);

void progress_evaluation(const EvaluationReport *report);

#endif
