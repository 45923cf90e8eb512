// A view of floats with any strides, and copying one.
#ifndef NEOX_BACKEND_CPU_KERNELS_MATMUL_MATRIX_H
#define NEOX_BACKEND_CPU_KERNELS_MATMUL_MATRIX_H

#include "backend/cpu/kernels/kernels.h"

#define copy_matrix KERNEL(copy_matrix)

// Element (row, column) is at data[row * row_stride + column * column_stride]. One stride is 1.
typedef struct {
    float *data;
    int64_t row_stride, column_stride;
} Matrix;

static inline Matrix row_major(const float *data, int64_t row_stride) {
    return (Matrix){(float *)data, row_stride, 1};
}

static inline Matrix matrix_of(Tensor tensor) {
    return row_major(floats(tensor), tensor.columns);
}

static inline Matrix transposed(Matrix matrix) {
    return (Matrix){matrix.data, matrix.column_stride, matrix.row_stride};
}

static inline Matrix corner(Matrix matrix, int64_t row, int64_t column) {
    matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

// destination[rows, columns] = source * scale. The destination is row-major, and each of its rows
// is then filled with zeros up to `padded_columns`.
void copy_matrix(Matrix destination, Matrix source, int64_t rows, int64_t columns,
                 int64_t padded_columns, float scale);

#endif
