#include "backend/cpu/kernels/matmul/matmul.h"

// The rest of one panel of the result. Its corners move down as the tiles are made.
typedef struct {
    float *result;
    const float *left, *right;
    int64_t result_stride, left_row_stride, left_step, right_step, depth;
    bool accumulate;
} Panel;

// One tile, held in registers. `rows` and `vectors` are constants at each call, and so is
// `columns` unless the panel is ragged.
ALWAYS_INLINE void multiply_tile(Panel *panel, int rows, int vectors, int64_t columns) {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r][v] = splat(0);
        }
        UNROLLED for (int i = 0; i < vectors * LANES; i += LINE) {
            __builtin_prefetch(panel->result + r * panel->result_stride + i, 1);
        }
    }
    const float *left = panel->left, *right = panel->right;
    for (int64_t step = panel->depth; step > 0; step--) {
        Vector factors[TILE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            factors[v] = load(right + v * LANES);
        }
        UNROLLED for (int r = 0; r < rows; r++) {
            Vector factor = splat(left[r * panel->left_row_stride]);
            UNROLLED for (int v = 0; v < vectors; v++) {
                sums[r][v] += factor * factors[v];
            }
        }
        left += panel->left_step;
        right += panel->right_step;
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            int64_t count = v + 1 < vectors ? LANES : columns - v * LANES;
            if (panel->accumulate)
                sums[r][v] += load_some(panel->result + v * LANES, count);
            store_some(panel->result + v * LANES, sums[r][v], count);
        }
        panel->result += panel->result_stride;
    }
    panel->left += rows * panel->left_row_stride;
}

ALWAYS_INLINE void multiply_panel(Panel panel, int64_t rows, int vectors, int64_t columns,
                                  Lookahead *ahead, int64_t lines) {
    // Two rows alone cannot keep the multipliers busy, so a last eight go as four and four.
    for (; rows >= TILE_ROWS && rows != 8; rows -= TILE_ROWS) {
        fetch_lines(ahead, lines);
        multiply_tile(&panel, TILE_ROWS, vectors, columns);
    }
    for (; rows >= 4; rows -= 4)
        multiply_tile(&panel, 4, vectors, columns);
    for (; rows > 0; rows--)
        multiply_tile(&panel, 1, vectors, columns);
}

void multiply(const Matmul *matmul) {
    Matrix left = matmul->left;
    Panel panel = {matmul->result.data,       left.data,       matmul->right.data,
                   matmul->result.row_stride, left.row_stride, left.column_stride,
                   matmul->right.row_stride,  matmul->depth,   matmul->accumulate};
    Lookahead ahead = matmul->ahead;
    int64_t rows = matmul->rows,
            tiles = max_i64(rows / TILE_ROWS - 1, 1) * divide_up(matmul->columns, PANEL);
    int64_t lines = ahead.runs > 0 ? divide_up(lines_of(ahead), tiles) : 0;
    for (int64_t columns = matmul->columns, width; columns > 0; columns -= width) {
        if (columns >= PANEL) {
            width = PANEL;
            multiply_panel(panel, rows, TILE_VECTORS, PANEL, &ahead, lines);
        } else if (columns > LANES) {
            width = 2 * LANES;
            multiply_panel(panel, rows, 2, columns, &ahead, lines);
        } else {
            width = LANES;
            multiply_panel(panel, rows, 1, columns, &ahead, lines);
        }
        panel.result += width;
        panel.right += width;
    }
}
