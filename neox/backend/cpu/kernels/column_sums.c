#include "backend/cpu/kernels/column_sums.h"

#include "backend/cpu/kernels/lookahead.h"

typedef struct {
    const ColumnSums *sums;
    int count;
    int64_t lines; // of the widest total
} Summing;

static void add_columns(const ColumnSums *sums, int64_t first, int64_t end) {
    int64_t width = tensor_elements(sums->total);
    for (int64_t i = first; i < min_i64(end, width); i += LANES) {
        Vector total = load_some(floats(sums->total) + i, width - i);
        for (int64_t row = 0; row < sums->rows; row++)
            total += load_some(sums->matrix + row * width + i, width - i);
        store_some(floats(sums->total) + i, total, width - i);
    }
}

// The same share of each total's columns.
static void add_shares(const void *context, Range share, int thread) {
    (void)thread;
    const Summing *summing = context;
    for (const ColumnSums *sums = summing->sums; sums < summing->sums + summing->count; sums++) {
        int64_t lines = divide_up(tensor_elements(sums->total), LINE);
        if (tensor_present(sums->total))
            add_columns(sums, share.first * lines / summing->lines * LINE,
                        share.end * lines / summing->lines * LINE);
    }
}

void add_several_column_sums(Backend *backend, const ColumnSums *sums, int count) {
    int64_t lines = 0, terms = 0;
    for (int i = 0; i < count; i++) {
        int64_t width = tensor_present(sums[i].total) ? tensor_elements(sums[i].total) : 0;
        lines = max_i64(lines, divide_up(width, LINE));
        terms += sums[i].rows * width;
    }
    if (lines > 0)
        run_ranges(backend, (Items){lines, 1, terms / lines}, add_shares,
                   &(Summing){sums, count, lines});
}

void add_column_sums(Backend *backend, Tensor total, const float *matrix, int64_t rows) {
    add_several_column_sums(backend, &(ColumnSums){total, matrix, rows}, 1);
}
