// A matmul on one thread, for operands of any size and orientation, in fp32 or bf16.
#ifndef NEOX_BACKEND_CPU_KERNELS_MATMUL_LARGE_MATMUL_H
#define NEOX_BACKEND_CPU_KERNELS_MATMUL_LARGE_MATMUL_H

#include "backend/cpu/kernels/matmul/matmul.h"

#define multiply_large KERNEL(multiply_large)
#define prepack_panel KERNEL(prepack_panel)

enum {
    LARGE_DEPTH = 256,   // of a block of the right operand, in floats or pairs of bf16
    LARGE_COLUMNS = 256, // of a block; with that depth, half of a small L2 cache
    LARGE_STRIP = 8 * TILE_ROWS,
    LARGE_WORKSPACE_FLOATS =
        LARGE_DEPTH * LARGE_COLUMNS + LARGE_STRIP * (LARGE_DEPTH + LARGE_COLUMNS),
};

typedef struct {
    Matmul matmul;
    Bf16Matmuls *bf16;      // rounds both operands and multiplies them, unless it is NULL
    const float *prepacked; // the right operand, from prepack_panel; may be NULL
    bool is_cached; // both operands are in cache, and the left one's stride crowds no cache set
} LargeMatmul;

// An element's sum is ordered by the depth alone, so a matmul may be cut anywhere to suit the
// threads. oneDNN promises no such thing, so it is cut only between whole strips and blocks, and
// gets the same calls on any number of threads. These give the multiple to cut at.
static inline int64_t row_unit(const Bf16Matmuls *bf16, int64_t usual) {
    return bf16 && bf16->by_onednn ? LARGE_STRIP : usual;
}

static inline int64_t column_unit(const Bf16Matmuls *bf16) {
    return bf16 && bf16->by_onednn ? LARGE_COLUMNS : PANEL;
}

void multiply_large(const LargeMatmul *large, float *workspace);

// For a right operand that serves many matmuls, which must all have its depth and columns.
static inline int64_t prepacked_floats(int64_t depth, int64_t columns) {
    return round_up(depth, LINE) * round_up(columns, PANEL);
}

void prepack_panel(const LargeMatmul *large, int64_t panel, float *prepacked);

#endif
