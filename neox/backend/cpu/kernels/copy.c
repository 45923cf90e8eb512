#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/ranges.h"

static float *strided_row(StridedTensor strided, int64_t block, int64_t row) {
    return floats(strided.tensor) + block * strided.block_stride + row * strided.row_stride;
}

static void copy_rows(const void *context, Range range, int thread) {
    (void)thread;
    const Copy *op = context;
    float scale = op->scale != 0 ? op->scale : 1;
    for (int64_t index = range.first; index < range.end; index++) {
        float *to = strided_row(op->destination, index / op->rows, index % op->rows);
        const float *from = strided_row(op->source, index / op->rows, index % op->rows);
        for (int64_t i = 0; i < op->columns; i += LANES) {
            int64_t left = op->columns - i;
            Vector value = scale * load_some(from + i, left);
            store_some(to + i, op->accumulates ? value + load_some(to + i, left) : value, left);
        }
    }
}

void KERNEL(copy)(Backend *backend, const Copy *operation) {
    Items rows = {operation->blocks * operation->rows, 1, 2 * operation->columns};
    run_ranges(backend, rows, copy_rows, operation);
}
