#include "backend/cpu/kernels/stream.h"

// The bins' sums are exact, so each thread can fill a set of its own with whatever runs it gets.
typedef struct {
    const BinSquares *operation;
    Scratch scratch;
    int threads;
} Binning;

static double *bins_of(const Binning *binning, int thread) {
    return (double *)thread_workspace(binning->scratch, thread);
}

static void clear_sets(const void *context, int64_t task, int thread) {
    (void)task, (void)thread;
    const Binning *binning = context;
    for (int set = 0; set < binning->threads; set++)
        memset(bins_of(binning, set), 0, SQUARE_BINS * sizeof(double));
}

static void bin_runs(const void *context, Range range, int thread) {
    const Binning *binning = context;
    double *bins = bins_of(binning, thread);
    for (int64_t first = range.first; first < range.end; first += SQUARES_RUN) {
        const float *run = floats(binning->operation->input) + first;
        float sum = dot_streaming(run, run, min_i64(SQUARES_RUN, range.end - first));
        int bin = square_bin(&sum);
        bins[bin] += sum;
    }
}

static void add_sets(const void *context, int64_t task, int thread) {
    (void)task, (void)thread;
    const Binning *binning = context;
    double *restrict bins = (double *)binning->operation->bins.address;
    for (int set = 0; set < binning->threads; set++)
        for (int bin = 0; bin < SQUARE_BINS; bin++)
            bins[bin] += bins_of(binning, set)[bin];
}

void KERNEL(bin_squares)(Backend *backend, const BinSquares *operation) {
    Binning binning = {operation, scratch_claim(backend, 0, 2 * SQUARE_BINS),
                       ((CpuBackend *)backend)->threads};
    run_tasks(backend, 1, clear_sets, &binning);
    run_ranges(backend, (Items){tensor_elements(operation->input), SQUARES_RUN, 1}, bin_runs,
               &binning);
    run_tasks(backend, 1, add_sets, &binning);
}

static void add_bins(const void *context, int64_t task, int thread) {
    (void)task, (void)thread;
    const SumBins *operation = context;
    double total = 0;
    for (int bin = 0; bin < SQUARE_BINS; bin++)
        total += ((const double *)operation->bins.address)[bin];
    *(double *)operation->total.address = total;
}

void KERNEL(sum_bins)(Backend *backend, const SumBins *operation) {
    run_tasks(backend, 1, add_bins, operation);
}
