// The gradient of a bias or a weight is a sum down the columns of a [tokens, width] matrix. Each
// group of rows is first summed into one row of partial sums, and this adds those up in order.
#ifndef NEOX_BACKEND_CPU_KERNELS_COLUMN_SUMS_H
#define NEOX_BACKEND_CPU_KERNELS_COLUMN_SUMS_H

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/ranges.h"

#define add_column_sums KERNEL(add_column_sums)
#define add_several_column_sums KERNEL(add_several_column_sums)

enum {
    ROWS_PER_SUM = 16 // so that 1,024 tokens can go to 64 threads
};

static inline int64_t partial_sum_rows(Tensor tensor) {
    return divide_up(tensor.rows, ROWS_PER_SUM);
}

// As rows_of, with each group kept together.
static inline Items row_groups_of(Tensor tensor) {
    return (Items){tensor.rows, ROWS_PER_SUM, 4 * tensor.columns};
}

// The partial sums that `row` adds to, cleared if it is their first. NULL if `sums` is.
static inline float *open_partial_sums(float *sums, int64_t row, int64_t width) {
    if (!sums)
        return NULL;
    sums += row / ROWS_PER_SUM * width;
    if (row % ROWS_PER_SUM == 0)
        clear_floats(sums, width);
    return sums;
}

// total += the sum of the rows of matrix[rows, the elements of total]. `total` may be left out.
typedef struct {
    Tensor total;
    const float *matrix;
    int64_t rows;
} ColumnSums;

// In one parallel region. Two may have the same total.
void add_several_column_sums(Backend *backend, const ColumnSums *sums, int count);

void add_column_sums(Backend *backend, Tensor total, const float *matrix, int64_t rows);

#endif
