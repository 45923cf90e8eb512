// LOG_DIR/metrics.jsonl: one JSON object a line, for every step and every evaluation. Beside it,
// metrics.run.json says which run that is.
#ifndef NEOX_REPORT_METRICS_H
#define NEOX_REPORT_METRICS_H

#include <jansson.h>

#include "report/journal.h"
#include "report/records.h"

// Lines that the run is about to write again move to metrics.superseded.jsonl. Another run's files
// are set aside, as metrics.N.jsonl and metrics.N.run.json.
bool metrics_open(Journal *metrics, const char *folder, Resumption from, const json_t *description,
                  Error *error);

void metrics_write_step(Journal *metrics, const StepReport *report);
void metrics_write_evaluation(Journal *metrics, const EvaluationReport *report);

// Of the description that goes with the lines at `path`. The caller frees it.
char *metrics_description_path(const char *path);

#endif
