// Clip + update + clear, in one pass. Muon's update has two passes, with muon.c between them.
#include <math.h>

#include "backend/cpu/kernels/stream.h"

ALWAYS_INLINE Vector direction_of(const Update *update, UpdateStep step, Vector gradient, int64_t i,
                                  int64_t left) {
    if (!tensor_present(update->first_moment))
        return gradient;
    float *firsts = floats(update->first_moment) + i;
    Vector first = load_streaming(firsts, left);
    Vector blend =
        update->beta1 * first + (update->rule == UPDATE_SGD ? 1 : 1 - update->beta1) * gradient;
    if (update->rule == UPDATE_LION) {
        store_some(firsts, update->beta2 * first + (1 - update->beta2) * gradient, left);
        return choose(blend > 0, splat(1), choose(blend < 0, splat(-1), splat(0)));
    }
    store_some(firsts, blend, left);
    if (update->rule == UPDATE_SGD)
        return blend;
    float *seconds = floats(update->second_moment) + i;
    Vector second =
        update->beta2 * load_streaming(seconds, left) + (1 - update->beta2) * gradient * gradient;
    store_some(seconds, second, left);
    return blend * step.first_correction /
           (square_root(second * step.second_correction) + update->epsilon);
}

// What the gradient is multiplied by, to unscale and clip it. If its norm is not finite, this
// clears that range of it and returns false.
static bool find_scale(const Update *update, Range range, float *scale) {
    const UpdateStep *step = (const UpdateStep *)update->step.address;
    double norm = sqrt(*(const double *)update->gradient_squares.address) * step->gradient_scale;
    *scale = step->gradient_scale * (update->clip > 0 ? fmin(1, update->clip / (norm + 1e-6)) : 1);
    if (!isfinite(norm))
        clear_floats(floats(update->gradient) + range.first, range.count);
    return isfinite(norm);
}

ALWAYS_INLINE void descend(Update update, Range range, bool has_direction) {
    const UpdateStep step = *(const UpdateStep *)update.step.address;
    float *weights = floats(update.weights), *gradients = floats(update.gradient), scale;
    if (!find_scale(&update, range, &scale))
        return;
    float rate =
        step.learning_rate * (update.learning_rate_scale != 0 ? update.learning_rate_scale : 1);
    for (int64_t i = range.first; i < range.end; i += LANES) {
        int64_t left = range.end - i;
        Vector weight = load_streaming(weights + i, left),
               direction = load_streaming(gradients + i, left);
        if (!has_direction)
            direction =
                direction_of(&update, step, direction * scale + update.l2_decay * weight, i, left);
        weight -= rate * (direction + update.decoupled_decay * weight);
        store_some(weights + i, weight, left);
        store_some(gradients + i, splat(0), left);
    }
}

static void update_piece(const void *context, Range range, int thread) {
    (void)thread;
    descend(*(const Update *)context, range, false);
}

static void step_piece(const void *context, Range range, int thread) {
    (void)thread;
    descend(*(const Update *)context, range, true);
}

// Weights are fp32 here, so there is never a working copy to refresh.
void KERNEL(update)(Backend *backend, const Update *operation) {
    run_ranges(backend, elements_of(operation->gradient, 8), update_piece, operation);
}

void KERNEL(muon_step)(Backend *backend, const Update *operation) {
    run_ranges(backend, elements_of(operation->gradient, 4), step_piece, operation);
}

static void momentum_piece(const void *context, Range range, int thread) {
    (void)thread;
    const MuonMomentum *op = context;
    float *moments = floats(op->update.first_moment), *gradients = floats(op->update.gradient);
    float beta = op->update.beta1, scale;
    if (!find_scale(&op->update, range, &scale))
        return;
    for (int64_t i = range.first; i < range.end; i += LANES) {
        int64_t left = range.end - i;
        Vector pull = load_streaming(gradients + i, left) * scale * (1 - beta);
        Vector moment = beta * load_streaming(moments + i, left) + pull;
        store_some(moments + i, moment, left);
        store_some(gradients + i, op->nesterov ? beta * moment + pull : moment, left);
    }
}

void KERNEL(muon_momentum)(Backend *backend, const MuonMomentum *operation) {
    run_ranges(backend, elements_of(operation->update.gradient, 4), momentum_piece, operation);
}
