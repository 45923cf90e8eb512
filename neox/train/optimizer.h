// AdamW over a model's parameters, with its state in fp32.
#ifndef NEOX_TRAIN_OPTIMIZER_H
#define NEOX_TRAIN_OPTIMIZER_H

#include "model/model.h"

// Flat tensors, laid out like the model's weights.
typedef struct {
    Tensor master_weights; // the model's own, if it computes in fp32
    Tensor first_moment, second_moment;
} Optimizer;

Optimizer optimizer_place(const Model *model, MemoryPlan *plan);

// The settings for update number `update`, from 1.
AdamStep optimizer_step(const OptimizerConfig *config, double learning_rate, int64_t update,
                        double loss_scale);

// Adds the gradient's squared norm to `gradient_squares`, which starts at zero. Then clips, updates
// unless the norm is not finite, and clears the gradient. `step` holds an AdamStep.
void optimizer_update(const Optimizer *optimizer, const OptimizerConfig *config, const Model *model,
                      Tensor step, Tensor gradient_squares);

#endif
