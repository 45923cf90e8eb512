// The loops of `multiply`, for fp32 and for pairs of bf16. A file that includes this defines the
// arithmetic.
#ifndef NEOX_BACKEND_CPU_KERNELS_MATMUL_TILES_H
#define NEOX_BACKEND_CPU_KERNELS_MATMUL_TILES_H

#include "backend/cpu/kernels/matmul/matmul.h"

ALWAYS_INLINE Vector multiply_add(Vector sum, Vector left, Vector right);

enum {
    BURST = 16 // steps of the depth between two requests to memory
};

// The rest of one panel of the result. Its corners move down as the tiles are made.
typedef struct {
    Matrix result, left, right;
    bool has_start;
    Matrix start; // what the products are added to
    int64_t depth;
    Lookahead ahead;
    int64_t lines; // to fetch for each burst
} Panel;

typedef Vector Sums[TILE_ROWS][TILE_VECTORS];

ALWAYS_INLINE void add_products(Sums sums, const float *left, int64_t row_stride,
                                const float *right, int rows, int vectors) {
    Vector factors[TILE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) {
        factors[v] = load(right + v * LANES);
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        Vector factor = broadcast(left + r * row_stride);
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r][v] = multiply_add(sums[r][v], factor, factors[v]);
        }
    }
}

// One tile, held in registers. `rows` and `vectors` are constants at each call, and so is
// `columns` unless the panel is ragged.
ALWAYS_INLINE void multiply_tile(Panel *panel, int rows, int vectors, int64_t columns) {
    Sums sums;
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[r][v] = splat(0);
        }
    }
    const Matrix result = panel->result, start = panel->start;
    const bool has_start = panel->has_start;
    const float *left = panel->left.data, *right = panel->right.data;
    const int64_t row_stride = panel->left.row_stride, left_step = panel->left.column_stride,
                  right_step = panel->right.row_stride;
    for (int64_t burst = 0, steps = panel->depth; steps > 0; burst++, steps -= BURST) {
        UNROLLED for (int i = 0; i < vectors * LANES; i += LINE) {
            if (burst < rows)
                __builtin_prefetch(corner(result, burst, 0).data + i, 1);
        }
        fetch_lines(&panel->ahead, panel->lines);
        for (int64_t step = min_i64(steps, BURST); step > 0; step--) {
            add_products(sums, left, row_stride, right, rows, vectors);
            left += left_step;
            right += right_step;
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            int64_t count = v + 1 < vectors ? LANES : columns - v * LANES;
            if (has_start)
                sums[r][v] += load_some(corner(start, r, 0).data + v * LANES, count);
            store_some(corner(result, r, 0).data + v * LANES, sums[r][v], count);
        }
    }
    panel->result = corner(result, rows, 0);
    panel->left = corner(panel->left, rows, 0);
    if (has_start)
        panel->start = corner(start, rows, 0);
}

ALWAYS_INLINE void multiply_panel(Panel *panel, int64_t rows, int vectors, int64_t columns) {
    // Two rows alone cannot keep the multipliers busy, so a last eight go as four and four.
    for (; rows >= TILE_ROWS && rows != 8; rows -= TILE_ROWS)
        multiply_tile(panel, TILE_ROWS, vectors, columns);
    for (; rows >= 4; rows -= 4)
        multiply_tile(panel, 4, vectors, columns);
    for (; rows > 0; rows--)
        multiply_tile(panel, 1, vectors, columns);
}

static void multiply_tiles(const Matmul *matmul) {
    Panel panel = {.right = matmul->right,
                   .has_start = matmul->accumulate || matmul->bias,
                   .depth = matmul->depth,
                   .ahead = matmul->ahead};
    int64_t rows = matmul->rows, panel_stride = matmul->panel_stride ? matmul->panel_stride : PANEL;
    if (panel.ahead.runs > 0)
        panel.lines = divide_up(lines_of(panel.ahead), divide_up(rows, TILE_ROWS) *
                                                           divide_up(matmul->columns, PANEL) *
                                                           divide_up(panel.depth, BURST));
    for (int64_t column = 0, width; column < matmul->columns; column += width) {
        int64_t columns = matmul->columns - column;
        panel.result = corner(matmul->result, 0, column);
        panel.left = matmul->left;
        panel.right.data = matmul->right.data + column / PANEL * panel_stride + column % PANEL;
        panel.start = matmul->accumulate
                          ? panel.result
                          : row_major(matmul->bias ? matmul->bias + column : NULL, 0);
        if (columns >= PANEL) {
            width = PANEL;
            multiply_panel(&panel, rows, TILE_VECTORS, PANEL);
        } else if (columns > LANES) {
            width = 2 * LANES;
            multiply_panel(&panel, rows, 2, columns);
        } else {
            width = LANES;
            multiply_panel(&panel, rows, 1, columns);
        }
    }
}

#endif
