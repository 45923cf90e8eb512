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

// e^x, but never infinite, and with room to be squared.
ALWAYS_INLINE Vector bounded_exponential(Vector x) {
    return power_of_two(choose(x > 40, splat(40), x) * LOG2_E);
}

ALWAYS_INLINE Vector logistic(Vector x) {
    return 1 / (1 + bounded_exponential(-x));
}

// (1 + tanh(u)) / 2 is the logistic function of 2u, which needs only one exponential.
ALWAYS_INLINE Curve gelu_tanh(Vector x) {
    const float linear = 2 * 0.7978845608f, cubic = linear * 0.044715f;
    Vector gate = logistic(x * (x * x * cubic + linear));
    return (Curve){x * gate, gate + x * gate * (1 - gate) * (linear + 3 * cubic * x * x)};
}

// With e = exp(x) and n = e * (e + 2), tanh(log(1 + e)) is n / (n + 2).
ALWAYS_INLINE Curve mish(Vector x) {
    Vector e = bounded_exponential(x), n = e * (e + 2), rest = 2 / (n + 2), gate = n * rest / 2;
    return (Curve){x * gate, gate + x * (e * rest) * ((e + 1) * rest)};
}

ALWAYS_INLINE Curve evaluate(Nonlinearity function, Vector x) {
    Vector gate;
    switch (function) {
    case NONLINEARITY_GELU:
        return gelu(x);
    case NONLINEARITY_GELU_TANH:
        return gelu_tanh(x);
    case NONLINEARITY_RELU:
        return (Curve){choose(x < 0, splat(0), x), choose(x > 0, splat(1), splat(0))};
    case NONLINEARITY_SILU:
        gate = logistic(x);
        return (Curve){x * gate, gate + x * gate * (1 - gate)};
    case NONLINEARITY_SOFTSIGN:
        gate = 1 / (1 + choose(x < 0, -x, x));
        return (Curve){x * gate, gate * gate};
    case NONLINEARITY_MISH:
        return mish(x);
    case NONLINEARITY_SIGMOID:
        gate = logistic(x);
        return (Curve){gate, gate * (1 - gate)};
    default:
        return (Curve){x, splat(1)};
    }
}

ALWAYS_INLINE Vector biased(const float *input, const float *bias, int64_t column, int64_t count) {
    Vector x = load_some(input + column, count);
    return bias ? x + load_some(bias + column, count) : x;
}

static void forward_rows(const void *context, int64_t task, int thread) {
    (void)thread;
    const BiasActivation operation = *(const BiasActivation *)context;
    int64_t width = operation.output.value.columns, gate = operation.input.value.columns - width;
    const float *bias = floats(operation.bias.value);
    Range rows = task_rows(operation.input.value, task);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const float *input = row_of(operation.input.value, row);
        float *output = row_of(operation.output.value, row);
        for (int64_t i = 0; i < width; i += LANES) {
            Vector value =
                evaluate(operation.function, biased(input, bias, gate + i, width - i)).value;
            store_some(output + i, gate ? value * biased(input, bias, i, width - i) : value,
                       width - i);
        }
    }
}

void KERNEL(bias_activation_forward)(Backend *backend, const BiasActivation *operation) {
    run_tasks(backend, row_tasks(operation->input.value), forward_rows, operation);
}

typedef struct {
    const BiasActivation *operation;
    float *bias_sums; // [tasks, the input's width]
} Backward;

static void backward_rows(const void *context, int64_t task, int thread) {
    (void)thread;
    const Backward *backward = context;
    const BiasActivation operation = *backward->operation;
    int64_t width = operation.output.value.columns, gate = operation.input.value.columns - width;
    const float *bias = floats(operation.bias.value);
    float *bias_sum = backward->bias_sums + task * (gate + width);
    clear_floats(bias_sum, gate + width);
    Range rows = task_rows(operation.input.value, task);
    for (int64_t row = rows.first; row < rows.end; row++) {
        const float *input = row_of(operation.input.value, row);
        const float *output_gradient = row_of(operation.output.gradient, row);
        float *input_gradient = row_of(operation.input.gradient, row);
        for (int64_t i = 0; i < width; i += LANES) {
            int64_t left = width - i;
            Curve curve = evaluate(operation.function, biased(input, bias, gate + i, left));
            Vector gradient = load_some(output_gradient + i, left);
            if (gate) {
                store_some(input_gradient + i, gradient * curve.value, left);
                add_some(bias_sum + i, gradient * curve.value, left);
                gradient *= biased(input, bias, i, left);
            }
            store_some(input_gradient + gate + i, gradient * curve.slope, left);
            add_some(bias_sum + gate + i, gradient * curve.slope, left);
        }
    }
}

void KERNEL(bias_activation_backward)(Backend *backend, const BiasActivation *operation) {
    int64_t tasks = row_tasks(operation->input.value);
    float *bias_sums = scratch_claim(backend, tasks * operation->input.value.columns, 0).shared;
    run_tasks(backend, tasks, backward_rows, &(Backward){operation, bias_sums});
    add_column_sums(backend, operation->bias.gradient, bias_sums, tasks);
}
