#include "backend/cpu/kernels/column_sums.h"
#include "backend/cpu/kernels/curves.h"
#include "backend/cpu/kernels/stream.h"
#include "backend/recurrence.h"

typedef struct {
    const CausalConvolution *op;
    int64_t channels, taps;
    float *weights;                 // [taps, channels], where row j weighs the token j back
    float *weight_sums, *bias_sums; // partial sums, the first laid out like those weights
} Job;

static float *tap_of(Tensor weight, int64_t channel, int64_t back) {
    return row_of(weight, channel) + weight.columns - 1 - back;
}

static void order_by_distance(const void *context, Range channels, int thread) {
    (void)thread;
    const Job *job = context;
    for (int64_t back = 0; back < job->taps; back++)
        for (int64_t channel = channels.first; channel < channels.end; channel++)
            job->weights[back * job->channels + channel] =
                *tap_of(job->op->weight.value, channel, back);
}

// With scratch space for `groups` rows of partial sums.
static Job begin_job(Backend *backend, const CausalConvolution *operation, int64_t groups) {
    Tensor weight = operation->weight.value;
    int64_t size = tensor_elements(weight);
    float *scratch = scratch_claim(backend, size + groups * (size + weight.rows), 0).shared;
    Job job = {.op = operation,
               .channels = weight.rows,
               .taps = weight.columns,
               .weights = scratch,
               .weight_sums = scratch + size,
               .bias_sums = scratch + size + groups * size};
    run_ranges(backend, rows_of(weight), order_by_distance, &job);
    return job;
}

// The rows that go into one row of a result, from the nearest.
typedef struct {
    const float *rows[CONVOLUTION_MAX_TAPS];
    int64_t count;
} Window;

static float *cached_row(const Job *job, int64_t row, int64_t back) {
    const TokenOrder *order = &job->op->order;
    return row_of(job->op->cache, order_slot(order, row) * job->taps +
                                      (order_depth(order, row) - back) % job->taps);
}

static Window inputs_of(const Job *job, int64_t row) {
    const CausalConvolution *op = job->op;
    Window window = {.count = min_i64(job->taps, order_depth(&op->order, row) + 1)};
    for (int64_t back = 0; back < window.count; back++)
        window.rows[back] =
            tensor_present(op->cache) && !order_shares_slot(&op->order, row, row - back)
                ? cached_row(job, row, back)
                : row_of(op->input.value, row - back);
    return window;
}

ALWAYS_INLINE Vector weigh(const Window *window, const float *weights, const float *bias,
                           int64_t channels, int64_t i) {
    Vector sum = bias ? load_some(bias + i, channels - i) : splat(0);
    for (int64_t j = 0; j < window->count; j++)
        sum += load_some(weights + j * channels + i, channels - i) *
               load_streaming(window->rows[j] + i, channels - i);
    return sum;
}

static void forward_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const Job *job = context;
    const float *weights = job->weights, *bias = floats(job->op->bias.value);
    int64_t channels = job->channels;
    for (int64_t row = rows.first; row < rows.end; row++) {
        Window window = inputs_of(job, row);
        float *output = row_of(job->op->output.value, row);
        for (int64_t i = 0; i < channels; i += LANES)
            store_streaming(output + i, silu(weigh(&window, weights, bias, channels, i)).value,
                            channels - i);
    }
}

// Of each slot's tokens, the last few.
static void cache_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const Job *job = context;
    const TokenOrder *order = &job->op->order;
    for (int64_t row = rows.first; row < rows.end; row++)
        if (order_slot(order, row) >= 0 && !order_shares_slot(order, row, row + job->taps))
            memcpy(cached_row(job, row, 0), row_of(job->op->input.value, row),
                   job->channels * sizeof(float));
}

void KERNEL(causal_convolution_forward)(Backend *backend, const CausalConvolution *operation) {
    Job job = begin_job(backend, operation, 0);
    run_ranges(backend, rows_of(operation->output.value), forward_rows, &job);
    if (tensor_present(operation->cache))
        run_ranges(backend, rows_of(operation->output.value), cache_rows, &job);
}

// Takes the output's gradient back through the silu, in place, and sums the parameters'.
static void backward_to_parameters(const void *context, Range rows, int thread) {
    (void)thread;
    const Job *job = context;
    int64_t channels = job->channels;
    const float *weights = job->weights, *bias = floats(job->op->bias.value);
    for (int64_t row = rows.first; row < rows.end; row++) {
        Window window = inputs_of(job, row);
        float *sums = open_partial_sums(job->weight_sums, row, job->taps * channels);
        float *bias_sum = open_partial_sums(job->bias_sums, row, channels);
        float *gradients = row_of(job->op->output.gradient, row);
        for (int64_t i = 0; i < channels; i += LANES) {
            int64_t left = channels - i;
            Vector gradient = load_streaming(gradients + i, left) *
                              silu(weigh(&window, weights, bias, channels, i)).slope;
            store_some(gradients + i, gradient, left);
            add_some(bias_sum + i, gradient, left);
            for (int64_t back = 0; back < window.count; back++)
                add_some(sums + back * channels + i,
                         gradient * load_some(window.rows[back] + i, left), left);
        }
    }
}

// As add_column_sums, but the gradient is laid out by channel.
static void add_weight_sums(const void *context, Range channels, int thread) {
    (void)thread;
    const Job *job = context;
    int64_t groups = partial_sum_rows(job->op->output.value);
    for (int64_t back = 0; back < job->taps; back++) {
        for (int64_t i = channels.first; i < channels.end; i += LANES) {
            int64_t left = channels.end - i;
            Vector total = splat(0);
            for (int64_t row = back; row < groups * job->taps; row += job->taps)
                total += load_some(job->weight_sums + row * job->channels + i, left);
            for (int64_t lane = 0; lane < min_i64(left, LANES); lane++)
                *tap_of(job->op->weight.gradient, i + lane, back) += total[lane];
        }
    }
}

static void backward_to_input(const void *context, Range rows, int thread) {
    (void)thread;
    const Job *job = context;
    const float *weights = job->weights;
    Tensor later = job->op->output.gradient;
    int64_t channels = job->channels;
    for (int64_t row = rows.first; row < rows.end; row++) {
        Window window = {.count = 0};
        for (int64_t ahead = 0; ahead < min_i64(job->taps, later.rows - row) &&
                                order_depth(&job->op->order, row + ahead) >= ahead;
             ahead++)
            window.rows[window.count++] = row_of(later, row + ahead);
        float *gradients = row_of(job->op->input.gradient, row);
        for (int64_t i = 0; i < channels; i += LANES)
            store_streaming(gradients + i, weigh(&window, weights, NULL, channels, i),
                            channels - i);
    }
}

void KERNEL(causal_convolution_backward)(Backend *backend, const CausalConvolution *operation) {
    Tensor output = operation->output.value;
    int64_t groups = partial_sum_rows(output);
    Job job = begin_job(backend, operation, groups);
    run_ranges(backend, row_groups_of(output), backward_to_parameters, &job);
    run_ranges(backend, rows_of(output), backward_to_input, &job);
    if (tensor_present(operation->weight.gradient))
        run_ranges(backend, (Items){job.channels, LANES, groups * job.taps}, add_weight_sums, &job);
    add_column_sums(backend, operation->bias.gradient, job.bias_sums, groups);
}
