// Where a run stands. With the weights, the moments and the position in the data, this is all that
// a resume needs.
#ifndef NEOX_TRAIN_COUNTERS_H
#define NEOX_TRAIN_COUNTERS_H

#include <jansson.h>

#include "train/loss_scale.h"

enum {
    TOKENS_UNKNOWN = -1
};

typedef struct {
    int64_t step;           // steps done, skipped ones included
    int64_t updates;        // steps that changed the weights: the schedule's clock
    int64_t moment_updates; // those that the moments have seen; fewer after no_load_optim
    int64_t skipped_in_a_row;
    int64_t tokens; // outside skip_iters, or TOKENS_UNKNOWN if a checkpoint did not say
    LossScale loss_scale;
    int64_t data_fingerprint; // see loader_fingerprint; 0 if a checkpoint has none
    bool owes_validation;     // that of `step` is due, and has not been completed
    bool keeps_fp32; // it began before CPUs had bf16 matmuls, and must go on with the same losses
} Counters;

// Counts a step. Fails if the gradient has not been finite for so long that the run is lost.
bool counters_advance(Counters *counters, const PrecisionConfig *precision, bool skipped,
                      Error *error);

// All but `step`, which a checkpoint keeps itself. The caller owns the reference.
json_t *counters_to_json(const Counters *counters);
bool counters_from_json(Counters *counters, int64_t step, json_t *object, Error *error);

#endif
