#include "backend/cpu/kernels/column_sums.h"
#include "backend/cpu/kernels/curves.h"
#include "backend/cpu/kernels/stream.h"

ALWAYS_INLINE Vector biased(const float *input, const float *bias, int64_t column, int64_t count) {
    Vector x = load_streaming(input + column, count);
    return bias ? x + load_some(bias + column, count) : x;
}

static void forward_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const BiasActivation operation = *(const BiasActivation *)context;
    int64_t width = operation.output.value.columns, gate = operation.input.value.columns - width;
    const float *bias = floats(operation.bias.value);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const float *input = row_of(operation.input.value, row);
        float *output = row_of(operation.output.value, row);
        for (int64_t i = 0; i < width; i += LANES) {
            int64_t left = width - i;
            Vector value =
                evaluate_curve(operation.function, biased(input, bias, gate + i, left)).value;
            store_streaming(output + i, gate ? value * biased(input, bias, i, left) : value, left);
        }
    }
}

void KERNEL(bias_activation_forward)(Backend *backend, const BiasActivation *operation) {
    run_ranges(backend, rows_of(operation->input.value), forward_rows, operation);
}

typedef struct {
    const BiasActivation *operation;
    float *bias_sums; // NULL if the bias has no gradient
} Backward;

ALWAYS_INLINE void write_gradient(float *gradients, float *bias_sum, int64_t column,
                                  Vector gradient, int64_t count) {
    store_streaming(gradients + column, gradient, count);
    if (bias_sum)
        add_some(bias_sum + column, gradient, count);
}

static void backward_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const Backward *backward = context;
    const BiasActivation operation = *backward->operation;
    int64_t width = operation.output.value.columns, gate = operation.input.value.columns - width;
    const float *bias = floats(operation.bias.value);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const float *input = row_of(operation.input.value, row);
        const float *output_gradient = row_of(operation.output.gradient, row);
        float *input_gradient = row_of(operation.input.gradient, row);
        float *bias_sum = open_partial_sums(backward->bias_sums, row, gate + width);
        for (int64_t i = 0; i < width; i += LANES) {
            int64_t left = width - i;
            Curve curve = evaluate_curve(operation.function, biased(input, bias, gate + i, left));
            Vector gradient = load_streaming(output_gradient + i, left);
            if (gate) {
                write_gradient(input_gradient, bias_sum, i, gradient * curve.value, left);
                gradient *= biased(input, bias, i, left);
            }
            write_gradient(input_gradient, bias_sum, gate + i, gradient * curve.slope, left);
        }
    }
}

void KERNEL(bias_activation_backward)(Backend *backend, const BiasActivation *operation) {
    Tensor input = operation->input.value, bias_gradient = operation->bias.gradient;
    int64_t groups = partial_sum_rows(input);
    float *bias_sums = tensor_present(bias_gradient)
                           ? scratch_claim(backend, groups * input.columns, 0).shared
                           : NULL;
    run_ranges(backend, row_groups_of(input), backward_rows, &(Backward){operation, bias_sums});
    add_column_sums(backend, bias_gradient, bias_sums, groups);
}
