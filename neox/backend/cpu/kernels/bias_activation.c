#include "backend/cpu/kernels/column_sums.h"

typedef struct {
    Vector value, slope;
} Curve;

// x * Phi(x), with the normal tail from Abramowitz and Stegun's 26.2.17 (within 7.5e-8).
ALWAYS_INLINE Curve gelu(Vector x) {
    Vector density = 0.3989422804f * power_of_two(x * x * (-0.5f * LOG2_E));
    Vector t = 1 / (1 + 0.2316419f * choose(x < 0, -x, x));
    Vector series = (1.330274429f * t - 1.821255978f) * t + 1.781477937f;
    Vector tail = density * t * ((series * t - 0.356563782f) * t + 0.319381530f);
    Vector below = choose(x < 0, tail, 1 - tail);
    return (Curve){x * below, below + x * density};
}

// (1 + tanh(u)) / 2 is the logistic function of 2u, which needs only one exponential.
ALWAYS_INLINE Curve gelu_tanh(Vector x) {
    const float linear = 2 * 0.7978845608f, cubic = linear * 0.044715f;
    Vector exponent = x * (x * x * (-cubic * LOG2_E) - linear * LOG2_E);
    Vector gate = 1 / (1 + power_of_two(choose(exponent > 120, splat(120), exponent)));
    return (Curve){x * gate, gate + x * gate * (1 - gate) * (linear + 3 * cubic * x * x)};
}

ALWAYS_INLINE Curve evaluate(Nonlinearity function, const float *input, const float *bias,
                             int64_t column, int64_t width) {
    Vector x = load_some(input + column, width - column);
    if (bias)
        x += load_some(bias + column, width - column);
    return function == NONLINEARITY_GELU ? gelu(x) : gelu_tanh(x);
}

static void forward_rows(const void *context, int64_t task, int thread) {
    (void)thread;
    const BiasActivation operation = *(const BiasActivation *)context;
    int64_t width = operation.input.value.columns;
    Range rows = task_rows(operation.input.value, task);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const float *input = row_of(operation.input.value, row);
        float *output = row_of(operation.output.value, row);
        for (int64_t i = 0; i < width; i += LANES) {
            Curve curve =
                evaluate(operation.function, input, floats(operation.bias.value), i, width);
            store_some(output + i, curve.value, width - i);
        }
    }
}

void KERNEL(bias_activation_forward)(Backend *backend, const BiasActivation *operation) {
    run_tasks(backend, row_tasks(operation->input.value), forward_rows, operation);
}

typedef struct {
    const BiasActivation *operation;
    float *bias_sums; // [tasks, width]
} Backward;

static void backward_rows(const void *context, int64_t task, int thread) {
    (void)thread;
    const Backward *backward = context;
    const BiasActivation operation = *backward->operation;
    int64_t width = operation.input.value.columns;
    float *bias_sum = backward->bias_sums + task * width;
    clear_floats(bias_sum, width);
    Range rows = task_rows(operation.input.value, task);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const float *input = row_of(operation.input.value, row);
        const float *output_gradient = row_of(operation.output.gradient, row);
        float *input_gradient = row_of(operation.input.gradient, row);
        for (int64_t i = 0; i < width; i += LANES) {
            Curve curve =
                evaluate(operation.function, input, floats(operation.bias.value), i, width);
            Vector gradient = load_some(output_gradient + i, width - i) * curve.slope;
            store_some(input_gradient + i, gradient, width - i);
            add_some(bias_sum + i, gradient, width - i);
        }
    }
}

void KERNEL(bias_activation_backward)(Backend *backend, const BiasActivation *operation) {
    int64_t tasks = row_tasks(operation->input.value);
    float *bias_sums = scratch_claim(backend, tasks * operation->input.value.columns, 0).shared;
    run_tasks(backend, tasks, backward_rows, &(Backward){operation, bias_sums});
    add_column_sums(backend, operation->bias.gradient, bias_sums, tasks);
}
