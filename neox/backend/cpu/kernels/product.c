#include "backend/cpu/kernels/product.h"

// One tile of the result, held in registers. `rows` and `vectors` are constants at each call.
ALWAYS_INLINE void multiply_tile(const Product *product, int64_t row, int64_t column, int rows,
                                 int vectors) {
    const Matrix left = corner(product->left, row, 0), right = corner(product->right, 0, column);
    const Matrix result = corner(product->result, row, column);
    const int64_t columns = product->columns - column, depth = product->depth;
    const bool accumulate = product->accumulate;

    Vector sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r][v] = splat(0);
            __builtin_prefetch(result.data + r * result.row_stride + v * LANES, 1);
        }
    }
    const float *left_step = left.data, *right_step = right.data;
    for (int64_t step = 0; step < depth; step++) {
        Vector factors[TILE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            factors[v] = load(right_step + v * LANES);
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            Vector factor = splat(left_step[r * left.row_stride]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[r][v] += factor * factors[v];
            }
        }
        left_step += left.column_stride;
        right_step += right.row_stride;
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            float *destination = result.data + r * result.row_stride + v * LANES;
            int64_t count = v + 1 < vectors ? LANES : columns - v * LANES;
            if (accumulate)
                add_some(destination, sums[r][v], count);
            else
                store_some(destination, sums[r][v], count);
        }
    }
}

ALWAYS_INLINE void multiply_panel(const Product *product, int64_t column, int vectors) {
    int64_t row = 0;
    // Two rows alone cannot keep the multipliers busy, so a last eight go as four and four.
    for (; product->rows - row >= TILE_ROWS && product->rows - row != 8; row += TILE_ROWS)
        multiply_tile(product, row, column, TILE_ROWS, vectors);
    for (; product->rows - row >= 4; row += 4)
        multiply_tile(product, row, column, 4, vectors);
    for (; row < product->rows; row++)
        multiply_tile(product, row, column, 1, vectors);
}

void multiply(const Product *product) {
    for (int64_t column = 0; column < product->columns;) {
        int64_t vectors = divide_up(product->columns - column, LANES);
        if (vectors >= TILE_VECTORS) {
            multiply_panel(product, column, TILE_VECTORS);
            column += PANEL;
        } else if (vectors >= 2) {
            multiply_panel(product, column, 2);
            column += 2 * LANES;
        } else {
            multiply_panel(product, column, 1);
            column += LANES;
        }
    }
}

typedef float Quad __attribute__((vector_size(16), aligned(4), may_alias));

// A 4 x 4 block, from a source whose columns are contiguous.
static void transpose_block(Matrix destination, Matrix source, float scale) {
    Quad in[4];
    UNROLLED for (int i = 0; i < 4; i++) {
        in[i] = *(const Quad *)(source.data + i * source.column_stride) * scale;
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        *(Quad *)(destination.data + i * destination.row_stride) =
            (Quad){in[0][i], in[1][i], in[2][i], in[3][i]};
    }
}

static void copy_transposed(Matrix destination, Matrix source, int64_t rows, int64_t columns,
                            float scale) {
    int64_t block_rows = rows / 4 * 4, block_columns = columns / 4 * 4;
    // Strips of 16 rows use each cache line of the source whole before moving on.
    for (int64_t strip = 0; strip < block_rows; strip += 16)
        for (int64_t column = 0; column < block_columns; column += 4)
            for (int64_t row = strip; row < min_i64(strip + 16, block_rows); row += 4)
                transpose_block(corner(destination, row, column), corner(source, row, column),
                                scale);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = row < block_rows ? block_columns : 0; column < columns; column++)
            *corner(destination, row, column).data = *corner(source, row, column).data * scale;
}

void copy_matrix(Matrix destination, Matrix source, int64_t rows, int64_t columns,
                 int64_t padded_columns, float scale) {
    if (source.column_stride != 1)
        copy_transposed(destination, source, rows, columns, scale);
    for (int64_t row = 0; row < rows; row++) {
        float *to = corner(destination, row, 0).data;
        const float *from = corner(source, row, 0).data;
        for (int64_t i = 0; source.column_stride == 1 && i < columns; i += LANES)
            store_some(to + i, load_some(from + i, columns - i) * scale, columns - i);
        if (padded_columns > columns)
            clear_floats(to + columns, padded_columns - columns);
    }
}
