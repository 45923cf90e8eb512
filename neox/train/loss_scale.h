// fp16 has too little range for small gradients, so the loss is multiplied by a scale and the
// optimizer divides it out again. A dynamic scale is kept as high as it can be without overflowing.
#ifndef NEOX_TRAIN_LOSS_SCALE_H
#define NEOX_TRAIN_LOSS_SCALE_H

#include "base/dtype.h"
#include "config/config.h"

typedef struct {
    double scale;        // 0 if the loss is not scaled
    int64_t overflows;   // since the scale last rose
    int64_t clean_steps; // since the last overflow or rise
} LossScale;

// Fits the state, which is zero or a checkpoint's, to the precision in effect.
void loss_scale_start(LossScale *state, const PrecisionConfig *config, DType precision);

double loss_scale_factor(const LossScale *state);

// After each step. Fails if the gradient overflows when the scale can go no lower.
bool loss_scale_update(LossScale *state, const PrecisionConfig *config, bool overflowed,
                       Error *error);

#endif
