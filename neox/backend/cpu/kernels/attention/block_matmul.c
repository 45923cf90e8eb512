#include "backend/cpu/kernels/attention/block_matmul.h"

enum {
    MAX_VECTORS = LANES == 16 ? 4 : 2, // across the sums that the registers hold
    MAX_ROWS = 8,
    STEPS_PER_FETCH = 16,
};

// Of the sums that are made at once. The sizes are constants at each call.
ALWAYS_INLINE void multiply_in_registers(const BlockMatmul *matmul, Prefetcher *prefetcher,
                                         int64_t row, int64_t column, int rows, int vectors) {
    Vector sums[MAX_ROWS][MAX_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r][v] = splat(0);
        }
    }
    Matrix left = corner(matmul->left, row, 0), right = matmul->right;
    right.data += column;
    for (int64_t depth = matmul->depth; depth > 0; depth -= STEPS_PER_FETCH) {
        fetch_next_row(prefetcher);
        for (int64_t steps = min_i64(depth, STEPS_PER_FETCH); steps > 0; steps--) {
            UNROLLED for (int r = 0; r < rows; r++) {
                Vector factor = splat(left.data[r * left.row_stride]);
                UNROLLED for (int v = 0; v < vectors; v++) {
                    sums[r][v] += factor * load(right.data + v * LANES);
                }
            }
            left.data += left.column_stride;
            right.data += right.row_stride;
        }
    }
    int64_t stride = matmul->result.row_stride;
    float *result = matmul->result.data + row * stride + column;
    bool accumulate = matmul->accumulate;
    UNROLLED for (int r = 0; r < rows; r++, result += stride) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            store(result + v * LANES,
                  accumulate ? sums[r][v] + load(result + v * LANES) : sums[r][v]);
        }
    }
}

ALWAYS_INLINE void multiply_columns(const BlockMatmul *matmul, Prefetcher *prefetcher,
                                    int64_t column, int vectors) {
    const int most = vectors == MAX_VECTORS ? 6 : MAX_ROWS;
    int64_t row = 0, rows = matmul->rows;
    // Two rows alone cannot keep the multipliers busy, so they go with the six before them.
    for (; rows - row >= most && rows - row != most + 2; row += most)
        multiply_in_registers(matmul, prefetcher, row, column, most, vectors);
    for (; rows - row >= 4; row += 4)
        multiply_in_registers(matmul, prefetcher, row, column, 4, vectors);
    for (; row < rows; row++)
        multiply_in_registers(matmul, prefetcher, row, column, 1, vectors);
}

void multiply_blocks(Prefetcher *prefetcher, const BlockMatmul *matmul) {
    for (int64_t column = 0, vectors; column < matmul->columns; column += vectors * LANES) {
        // Nor can one vector, so five go as three and two.
        int64_t remaining = divide_up(matmul->columns - column, LANES);
        vectors = remaining == 5 && MAX_VECTORS > 2 ? 3 : min_i64(remaining, MAX_VECTORS);
        if (vectors == MAX_VECTORS)
            multiply_columns(matmul, prefetcher, column, MAX_VECTORS);
        else if (vectors == 3 && MAX_VECTORS > 3)
            multiply_columns(matmul, prefetcher, column, 3);
        else if (vectors == 2)
            multiply_columns(matmul, prefetcher, column, 2);
        else
            multiply_columns(matmul, prefetcher, column, 1);
    }
}
