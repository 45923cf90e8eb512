// A matmul on one thread, for operands that are already in cache. The others are built on it.
//
// Attention and the output layer are made of thousands of small matmuls with other work between
// them. A library would repack both operands on every call; this reads the left one where it lies,
// in either orientation, lets the caller lay the right one out once, and meanwhile fetches what
// the caller will need next.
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
    Lookahead ahead;      // is fetched meanwhile
    const float *bias;    // if it does not accumulate, what each row starts as; may be NULL
    int64_t panel_stride; // from one PANEL of right's columns to the next, if it is packed so
} Matmul;

static inline Lookahead look_at(Matrix matrix, int64_t rows, int64_t columns) {
    return matrix.column_stride == 1
               ? (Lookahead){matrix.data, matrix.row_stride, columns, rows}
               : (Lookahead){matrix.data, matrix.column_stride, rows, columns};
}

// `result` and `right` are row-major, and right's rows can be read up to a whole vector.
void multiply(const Matmul *matmul);

#endif
