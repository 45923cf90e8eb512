// What a LoRA adapter needs besides matmuls: dropout by itself.
#include "backend/cpu/kernels/dropout.h"
#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/ranges.h"

typedef struct {
    const ApplyDropout *operation;
    Tensor source, destination;
    bool accumulates;
} Dropping;

static void drop_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const Dropping *work = context;
    const Dropout *dropout = &work->operation->dropout;
    int64_t width = work->source.columns;
    for (int64_t row = rows.first; row < rows.end; row++) {
        RowKeys keys = dropout_along_row(dropout, row);
        float *destination = row_of(work->destination, row);
        for (int64_t i = 0; i < width; i += LANES) {
            Bits columns = (Bits)lane_numbers() + (uint32_t)(work->operation->first_column + i);
            Vector kept = load_some(row_of(work->source, row) + i, width - i) *
                          dropout_factors(dropout->probability, keys, columns);
            if (work->accumulates)
                add_some(destination + i, kept, width - i);
            else
                store_some(destination + i, kept, width - i);
        }
    }
}

void KERNEL(dropout_forward)(Backend *backend, const ApplyDropout *operation) {
    Dropping work = {operation, operation->input.value, operation->output.value, false};
    run_ranges(backend, rows_of(work.source), drop_rows, &work);
}

void KERNEL(dropout_backward)(Backend *backend, const ApplyDropout *operation) {
    Dropping work = {operation, operation->output.gradient, operation->input.gradient, true};
    run_ranges(backend, rows_of(work.source), drop_rows, &work);
}
