#include "train/optimizer.h"

#include <math.h>

Optimizer optimizer_place(const Model *model, MemoryPlan *plan) {
    int64_t extent = model->table.extent;
    Optimizer optimizer = {model->weights};
    if (model->precision != DTYPE_F32)
        optimizer.master_weights = memory_plan_take(plan, MEMORY_OPTIMIZER, DTYPE_F32, 1, extent);
    optimizer.first_moment = memory_plan_take(plan, MEMORY_OPTIMIZER, DTYPE_F32, 1, extent);
    optimizer.second_moment = memory_plan_take(plan, MEMORY_OPTIMIZER, DTYPE_F32, 1, extent);
    return optimizer;
}

AdamStep optimizer_step(const OptimizerConfig *config, double learning_rate, int64_t update,
                        double loss_scale) {
    return (AdamStep){
        .learning_rate = learning_rate,
        .first_correction = 1 / (1 - pow(config->betas[0], update)),
        .second_correction = 1 / (1 - pow(config->betas[1], update)),
        .gradient_scale = 1 / loss_scale,
    };
}

void optimizer_update(const Optimizer *optimizer, const OptimizerConfig *config, const Model *model,
                      Tensor step, Tensor gradient_squares) {
    Backend *backend = model->backend;
    backend->run->sum_squares(backend, &(SumSquares){model->gradients, gradient_squares});
    for (int64_t row = 0; row < model->table.count; row++) {
        const Parameter *parameter = &model->table.rows[row];
        double decay = parameter->decays ? config->weight_decay : 0;
        Adam adam = {
            .weights = model_slice(optimizer->master_weights, parameter),
            .gradient = model_slice(model->gradients, parameter),
            .first_moment = model_slice(optimizer->first_moment, parameter),
            .second_moment = model_slice(optimizer->second_moment, parameter),
            .step = step,
            .gradient_squares = gradient_squares,
            .beta1 = config->betas[0],
            .beta2 = config->betas[1],
            .epsilon = config->eps,
            .clip = config->gradient_clipping,
            .decoupled_decay = config->adam_w_mode ? decay : 0,
            .l2_decay = config->adam_w_mode ? 0 : decay,
        };
        if (model->precision != DTYPE_F32)
            adam.working_copy = model_slice(model->weights, parameter);
        backend->run->adam(backend, &adam);
    }
}
