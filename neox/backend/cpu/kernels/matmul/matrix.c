#include "backend/cpu/kernels/matmul/matrix.h"

// Up to LANES rows and columns, from a source whose columns are contiguous.
ALWAYS_INLINE void copy_square(Matrix destination, Matrix source, int64_t rows, int64_t columns,
                               float scale) {
    Vector square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) {
        square[i] = i < columns ? load_some(corner(source, 0, i).data, rows) * scale : splat(0);
    }
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (i < rows)
            store_some(corner(destination, i, 0).data, square[i], columns);
    }
}

static void copy_transposed(Matrix destination, Matrix source, int64_t rows, int64_t columns,
                            float scale) {
    for (int64_t column = 0; column < columns; column += LANES) {
        for (int64_t row = 0; row < rows; row += LANES) {
            Matrix to = corner(destination, row, column), from = corner(source, row, column);
            if (row + LANES <= rows && column + LANES <= columns)
                copy_square(to, from, LANES, LANES, scale);
            else
                copy_square(to, from, rows - row, columns - column, scale);
        }
    }
}

void copy_matrix(Matrix destination, Matrix source, int64_t rows, int64_t columns,
                 int64_t padded_columns, float scale) {
    if (source.column_stride != 1)
        copy_transposed(destination, source, rows, columns, scale);
    for (int64_t row = 0; source.column_stride == 1 && row < rows; row++)
        scale_floats(corner(destination, row, 0).data, corner(source, row, 0).data, scale, columns);
    for (int64_t row = 0; padded_columns > columns && row < rows; row++)
        clear_floats(corner(destination, row, columns).data, padded_columns - columns);
}
