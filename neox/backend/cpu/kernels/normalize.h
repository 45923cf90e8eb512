// The arithmetic that the two kinds of norm share.
#ifndef NEOX_BACKEND_CPU_KERNELS_NORMALIZE_H
#define NEOX_BACKEND_CPU_KERNELS_NORMALIZE_H

#include "backend/cpu/kernels/column_sums.h"
#include "backend/cpu/kernels/stream.h"
#include "backend/normalizer.h"

// What follows normalizing: x * (weight + weight_offset) + bias, from the parameters' column
// `first`.
typedef struct {
    Tensor weight, bias;
    float weight_offset;
    int64_t first;
} Affine;

ALWAYS_INLINE Vector weight_at(const Affine *affine, int64_t column, int64_t count) {
    Tensor weight = affine->weight;
    if (tensor_elements(weight) > 1)
        return load_some(floats(weight) + affine->first + column, count) + affine->weight_offset;
    return splat(tensor_present(weight) ? *floats(weight) + affine->weight_offset : 1);
}

// `statistics` is the mean and the scale.
static inline void write_normalized(float *output, const float *input, int64_t width,
                                    const float *statistics, Affine affine) {
    float mean = statistics[0], scale = statistics[1];
    for (int64_t i = 0; i < width; i += LANES) {
        int64_t left = width - i;
        Vector value = (load_some(input + i, left) - mean) * scale * weight_at(&affine, i, left);
        if (tensor_present(affine.bias))
            value += load_some(floats(affine.bias) + affine.first + i, left);
        store_streaming(output + i, value, left);
    }
}

// For partial sums of `width` columns, which a shorter gradient takes in runs.
static inline ColumnSums parameter_sums(Tensor gradient, const float *sums, int64_t rows,
                                        int64_t width) {
    return (ColumnSums){gradient, sums, rows * width / max_i64(1, tensor_elements(gradient))};
}

#endif
