// The loss on held-out data, for training and for `neox eval` alike.
#ifndef NEOX_TRAIN_EVALUATION_H
#define NEOX_TRAIN_EVALUATION_H

#include "report/records.h"
#include "train/engine.h"

// Together: eval_iters batches of a split that the loader has, read through `batch`. Each step that
// a run can validate at has samples of its own; the test has one set.
bool evaluation_run(Engine *engine, const Loader *loader, Batch *batch, Split split, int64_t step,
                    EvaluationReport *report, Error *error);

#endif
