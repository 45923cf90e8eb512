// The matmuls of attention's tiles. They are 16 to 128 deep, where what `multiply` does around its
// inner loop, for ragged and distant results, would cost up to a seventh of the time.
#ifndef NEOX_BACKEND_CPU_KERNELS_ATTENTION_BLOCK_MATMUL_H
#define NEOX_BACKEND_CPU_KERNELS_ATTENTION_BLOCK_MATMUL_H

#include "backend/cpu/kernels/attention/prefetch.h"

#define multiply_blocks KERNEL(multiply_blocks)

// result[rows, columns] (+)= left[rows, depth] * right[depth, columns]
//
// `result` and `right` are row-major and in cache, with rows that are padded to whole vectors. An
// element's products are summed in order from zero, whatever the numbers of rows and columns.
typedef struct {
    Matrix result, left, right;
    int64_t rows, columns, depth;
    bool accumulate;
} BlockMatmul;

void multiply_blocks(Prefetcher *prefetcher, const BlockMatmul *matmul);

#endif
