// A matmul on one thread, for operands that are already in cache.
//
// Attention and the output layer are made of thousands of such small matmuls with other work
// between them. A library would repack both operands on every call; this reads the left one where
// it lies, in either orientation, and lets the caller lay the right one out once.
#ifndef NEOX_BACKEND_CPU_KERNELS_MATMUL_MATMUL_H
#define NEOX_BACKEND_CPU_KERNELS_MATMUL_MATMUL_H

#include "backend/cpu/kernels/lookahead.h"
#include "backend/cpu/kernels/matmul/matrix.h"

#define multiply KERNEL(multiply)

enum {
    TILE_ROWS = 6,
    TILE_VECTORS = LANES == 16 ? 4 : 2, // what fits in the registers
    PANEL = TILE_VECTORS * LANES,       // columns of the result that are made at once
};

// result[rows, columns] (+)= left[rows, depth] * right[depth, columns]
typedef struct {
    Matrix result, left, right;
    int64_t rows, columns, depth;
    bool accumulate;
    Lookahead ahead; // what `multiply` fetches meanwhile
} Matmul;

// `result` and `right` are row-major, and right's rows can be read up to a whole vector.
void multiply(const Matmul *matmul);

#endif
