// LOG_DIR/metrics.jsonl: one JSON object a line, for every step and every evaluation.
#ifndef NEOX_REPORT_METRICS_H
#define NEOX_REPORT_METRICS_H

#include <stdio.h>

#include "base/error.h"

typedef struct {
    int64_t step;
    double loss, learning_rate, gradient_norm, tokens_per_second;
    double loss_scale; // 0 if the loss is not scaled
    bool skipped;      // the gradient was not finite, so the weights did not change
} StepReport;

typedef struct {
    const char *event; // "validation" or "test"
    int64_t step;
    double loss;
    int64_t samples, tokens;
} EvaluationReport;

// With {0}, or opened with no folder, it accepts everything and writes nothing.
typedef struct {
    FILE *stream;
    char *path;
} Metrics;

// Continues the log of a run that has done `step` steps. Lines that the run is about to write again
// move to metrics.superseded.jsonl: those of later steps, the test, and this step's validation
// unless `validated`. At step 0 an existing log belongs to another run, and is set aside as
// metrics.N.jsonl.
bool metrics_open(Metrics *metrics, const char *folder, int64_t step, bool validated, Error *error);
void metrics_close(Metrics *metrics);

bool metrics_write_step(Metrics *metrics, const StepReport *report, Error *error);
bool metrics_write_evaluation(Metrics *metrics, const EvaluationReport *report, Error *error);

// Call before saving a checkpoint, so that no crash leaves the log behind it.
bool metrics_sync(Metrics *metrics, Error *error);

#endif
