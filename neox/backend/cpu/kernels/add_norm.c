// Residual + dropout + norm, a row at a time, so that each row comes from memory once.
#include "backend/cpu/kernels/dropout.h"
#include "backend/cpu/kernels/normalize.h"

// destination = base + dropout(source). `base` may be NULL, or the destination.
static void add_dropped(float *destination, const float *base, const float *source, int64_t width,
                        const Dropout *dropout, int64_t row) {
    float probability = dropout->probability;
    RowKeys keys = probability > 0 ? dropout_along_row(dropout, row) : (RowKeys){{0}, {0}};
    for (int64_t i = 0; i < width; i += LANES) {
        Vector value = load_streaming(source + i, width - i);
        if (probability > 0)
            value *= dropout_factors(probability, keys, (Bits)lane_numbers() + (uint32_t)i);
        if (base)
            value += load_streaming(base + i, width - i);
        store_streaming(destination + i, value, width - i);
    }
}

static void add_row(const AddNorm *operation, int64_t row) {
    int64_t width = operation->sum.value.columns;
    float *sum = row_of(operation->sum.value, row);
    const float *so_far = row_or_null(operation->residual, row);
    for (int way = 0; way < ADD_NORM_WAYS; way++) {
        const Branch *branch = &operation->branches[way];
        if (tensor_present(branch->input.value)) {
            add_dropped(sum, so_far, row_of(branch->input.value, row), width, &branch->dropout,
                        row);
            so_far = sum;
        }
    }
    if (so_far && so_far != sum)
        memcpy(sum, so_far, width * sizeof(float));
}

static Affine affine_of(const AddNorm *operation, int way) {
    const Norm *norm = &operation->norms[way];
    return (Affine){norm->weight.value, norm->bias.value, operation->weight_offset};
}

static void normalize_row(const AddNorm *operation, int64_t row) {
    int64_t width = operation->sum.value.columns;
    const float *sum = row_of(operation->sum.value, row);
    Vector total = splat(0), squares = splat(0);
    for (int64_t i = 0; operation->normalizer == NORMALIZER_STANDARD && i < width; i += LANES)
        total += load_some(sum + i, width - i);
    float mean = sum_lanes(total) / width;
    for (int64_t i = 0; i < width; i += LANES) {
        Vector deviation = first_lanes(load_some(sum + i, width - i) - mean, width - i);
        squares += deviation * deviation;
    }
    float *statistics = row_of(operation->statistics, row);
    statistics[0] = mean;
    statistics[1] =
        normalizer_scale(operation->normalizer, sum_lanes(squares), width, operation->epsilon);

    for (int way = 0; way < ADD_NORM_WAYS; way++) {
        const Norm *norm = &operation->norms[way];
        if (tensor_present(norm->output.value))
            write_normalized(row_of(norm->output.value, row), sum, width, statistics,
                             affine_of(operation, way));
    }
}

static void forward_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const AddNorm *operation = context;
    for (int64_t row = rows.first; row < rows.end; row++) {
        add_row(operation, row);
        if (tensor_present(operation->statistics))
            normalize_row(operation, row);
    }
}

void KERNEL(add_norm_forward)(Backend *backend, const AddNorm *operation) {
    run_ranges(backend, rows_of(operation->sum.value), forward_rows, operation);
}

typedef struct {
    const AddNorm *operation;
    Scratch scratch; // a workspace holds one row: the gradient of the normalized values
    float *weight_sums[ADD_NORM_WAYS], *bias_sums[ADD_NORM_WAYS]; // NULL without a gradient
} Backward;

// Adds one norm's share to `incoming`, and to its parameters' partial sums.
static void take_gradient(const Backward *backward, int way, int64_t row, float *incoming) {
    const AddNorm *operation = backward->operation;
    int64_t width = operation->sum.value.columns;
    const float *sum = row_of(operation->sum.value, row);
    const float *statistics = row_of(operation->statistics, row);
    const float *outputs = row_of(operation->norms[way].output.gradient, row);
    float *weight_sum = open_partial_sums(backward->weight_sums[way], row, width);
    float *bias_sum = open_partial_sums(backward->bias_sums[way], row, width);
    float mean = statistics[0], scale = statistics[1];
    const Affine affine = affine_of(operation, way);
    for (int64_t i = 0; i < width; i += LANES) {
        int64_t left = width - i;
        Vector normalized = (load_streaming(sum + i, left) - mean) * scale;
        Vector output = load_streaming(outputs + i, left);
        if (weight_sum)
            add_some(weight_sum + i, output * normalized, left);
        if (bias_sum)
            add_some(bias_sum + i, output, left);
        store(incoming + i, load(incoming + i) + output * weight_at(&affine, i, left));
    }
}

static void normalize_row_backward(const Backward *backward, int64_t row, float *incoming) {
    const AddNorm *operation = backward->operation;
    int64_t width = operation->sum.value.columns;
    clear_floats(incoming, round_up(width, LANES));
    for (int way = 0; way < ADD_NORM_WAYS; way++)
        if (tensor_present(operation->norms[way].output.gradient))
            take_gradient(backward, way, row, incoming);

    const float *sum = row_of(operation->sum.value, row);
    const float *statistics = row_of(operation->statistics, row);
    float mean = statistics[0], scale = statistics[1];
    Vector total = splat(0), correlation = splat(0);
    for (int64_t i = 0; i < width; i += LANES) {
        total += load(incoming + i);
        correlation += load(incoming + i) * ((load_some(sum + i, width - i) - mean) * scale);
    }
    NormalizerPull pull = normalizer_pull(operation->normalizer, sum_lanes(total),
                                          sum_lanes(correlation), width, scale, operation->epsilon);
    float *sum_gradient = row_of(operation->sum.gradient, row);
    for (int64_t i = 0; i < width; i += LANES) {
        Vector normalized = (load_some(sum + i, width - i) - mean) * scale;
        Vector gradient = (load(incoming + i) - pull.offset - normalized * pull.slope) * scale;
        store_some(sum_gradient + i, load_streaming(sum_gradient + i, width - i) + gradient,
                   width - i);
    }
}

static void backward_rows(const void *context, Range rows, int thread) {
    const Backward *backward = context;
    const AddNorm *operation = backward->operation;
    int64_t width = operation->sum.value.columns;
    for (int64_t row = rows.first; row < rows.end; row++) {
        if (tensor_present(operation->statistics))
            normalize_row_backward(backward, row, thread_workspace(backward->scratch, thread));
        const float *sum_gradient = row_of(operation->sum.gradient, row);
        for (int way = 0; way < ADD_NORM_WAYS; way++) {
            const Branch *branch = &operation->branches[way];
            float *gradient = row_or_null(branch->input.gradient, row);
            if (gradient && gradient != sum_gradient)
                add_dropped(gradient, NULL, sum_gradient, width, &branch->dropout, row);
        }
    }
}

// A parameter has partial sums if it has a gradient, and its norm's output has one.
static float *take_sums(Tensor gradient, const Norm *norm, float *place, ColumnSums *sums) {
    Tensor output = norm->output.gradient;
    if (!tensor_present(gradient) || !tensor_present(output))
        return NULL;
    *sums = parameter_sums(gradient, place, partial_sum_rows(output), output.columns);
    return place;
}

void KERNEL(add_norm_backward)(Backend *backend, const AddNorm *operation) {
    Tensor sum = operation->sum.value;
    int64_t size = partial_sum_rows(sum) * sum.columns;
    Backward backward = {operation, scratch_claim(backend, 2 * ADD_NORM_WAYS * size, sum.columns)};
    ColumnSums sums[2 * ADD_NORM_WAYS] = {0};
    for (int way = 0; way < ADD_NORM_WAYS; way++) {
        const Norm *norm = &operation->norms[way];
        float *place = backward.scratch.shared + 2 * way * size;
        backward.weight_sums[way] = take_sums(norm->weight.gradient, norm, place, &sums[2 * way]);
        backward.bias_sums[way] =
            take_sums(norm->bias.gradient, norm, place + size, &sums[2 * way + 1]);
    }
    run_ranges(backend, row_groups_of(sum), backward_rows, &backward);
    add_several_column_sums(backend, sums, COUNT_OF(sums));
}
