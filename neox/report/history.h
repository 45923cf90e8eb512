// A run's metrics, read back.
#ifndef NEOX_REPORT_HISTORY_H
#define NEOX_REPORT_HISTORY_H

#include <jansson.h>

#include "base/error.h"
#include "report/records.h"

// Steps rise. A number that is null or missing in the file is NAN.
typedef struct {
    StepReport *steps;
    EvaluationReport *evaluations;
    size_t step_count, evaluation_count;
    json_t *description; // metrics.run.json; NULL if there is none
} History;

// `path` is a log_dir or a metrics file. Its run may still be going: an unfinished last line is
// left out. Call history_free whatever this returns.
bool history_read(const char *path, History *history, Error *error);
void history_free(History *history);

#endif
