#include "data/blend.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

static double sum(const double *values, int64_t count) {
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += values[i];
    return total;
}

int64_t blend_demand(const double *weights, int64_t source_count, int64_t source, int64_t wanted) {
    const double margin = 1.005;
    double share = weights[source] / sum(weights, source_count);
    return (int64_t)fmin(ceil((double)wanted * share * margin), 0x1p62);
}

static int64_t furthest_behind(const double *shares, const int64_t *taken, int64_t count,
                               int64_t item) {
    int64_t furthest = 0;
    double most = -INFINITY;
    for (int64_t source = 0; source < count; source++) {
        // Two statements, because a fused multiply-add would break ties differently.
        double due = shares[source] * (double)max_i64(item, 1);
        double behind = due - (double)taken[source];
        if (behind > most) {
            most = behind;
            furthest = source;
        }
    }
    return furthest;
}

bool blend_build(Blend *blend, const double *weights, int64_t source_count, int64_t length,
                 Error *error) {
    *blend = (Blend){source_count, length};
    blend->picks = memory_new_large((size_t)length, sizeof *blend->picks, "the blend", error);
    if (!blend->picks)
        return false;
    double *shares = memory_new((size_t)source_count, sizeof *shares);
    int64_t *taken = memory_new((size_t)source_count, sizeof *taken);
    double total = sum(weights, source_count);
    for (int64_t source = 0; source < source_count; source++)
        shares[source] = weights[source] / total;
    // GPT-NeoX normalizes a second time, and the last bit can decide a tie.
    total = sum(shares, source_count);
    for (int64_t source = 0; source < source_count; source++)
        shares[source] /= total;

    for (int64_t item = 0; item < length; item++) {
        int64_t source = furthest_behind(shares, taken, source_count, item);
        blend->picks[item] = taken[source]++ * source_count + source;
    }
    free(shares);
    free(taken);
    return true;
}

void blend_free(Blend *blend) {
    free(blend->picks);
    *blend = (Blend){0};
}

BlendPick blend_pick(const Blend *blend, int64_t item) {
    int64_t pick = blend->picks[item % blend->length];
    return (BlendPick){pick % blend->source_count, pick / blend->source_count};
}
