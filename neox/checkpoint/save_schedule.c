#include "checkpoint/save_schedule.h"

#include <math.h>

// Whether trunc(factor^k) is `step` for a whole k. The logarithms give k but for their rounding.
static bool is_power(double factor, int64_t step) {
    int64_t near = llround(log((double)step) / log(factor));
    for (int64_t k = near > 0 ? near - 1 : 0; k <= near + 1; k++)
        if (trunc(pow(factor, (double)k)) == (double)step)
            return true;
    return false;
}

bool save_is_scheduled(const CheckpointConfig *config, int64_t step) {
    if (!config->save)
        return false;
    for (int64_t i = 0; i < config->extra_save_iters.count; i++)
        if (config->extra_save_iters.items[i] == step)
            return true;
    if (step == 0 || config->checkpoint_factor == 0)
        return false;
    return config->checkpoint_scale == CHECKPOINT_SCALE_LOG
               ? is_power(config->checkpoint_factor, step)
               : step % (int64_t)config->checkpoint_factor == 0;
}

int64_t save_next_scheduled(const CheckpointConfig *config, int64_t step) {
    int64_t next = INT64_MAX;
    double factor = config->checkpoint_factor;
    if (factor > 0 && config->checkpoint_scale == CHECKPOINT_SCALE_LINEAR) {
        next = round_up(step + 1, (int64_t)factor);
    } else if (factor > 0) {
        // From just below the power that is wanted, since logarithms round.
        double k = fmax(floor(log((double)step + 1) / log(factor)) - 1, 0);
        while (trunc(pow(factor, k)) <= (double)step)
            k++;
        next = (int64_t)fmin(pow(factor, k), 0x1p62);
    }
    for (int64_t i = 0; i < config->extra_save_iters.count; i++)
        if (config->extra_save_iters.items[i] > step)
            next = min_i64(next, config->extra_save_iters.items[i]);
    return config->save ? next : INT64_MAX;
}
