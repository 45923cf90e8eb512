#include "backend/cpu/kernels/column_sums.h"

enum {
    COLUMNS_PER_TASK = 1024
};

typedef struct {
    Tensor total;
    const float *matrix;
    int64_t rows;
} ColumnSums;

static void add_columns(const void *context, int64_t task, int thread) {
    (void)thread;
    const ColumnSums *sums = context;
    int64_t width = sums->total.columns;
    Range columns = range_of(task, COLUMNS_PER_TASK, width);
    for (int64_t row = 0; row < sums->rows; row++)
        add_floats(floats(sums->total) + columns.first, sums->matrix + row * width + columns.first,
                   columns.count);
}

void add_column_sums(Backend *backend, Tensor total, const float *matrix, int64_t rows) {
    if (tensor_present(total))
        run_tasks(backend, divide_up(total.columns, COLUMNS_PER_TASK), add_columns,
                  &(ColumnSums){total, matrix, rows});
}
