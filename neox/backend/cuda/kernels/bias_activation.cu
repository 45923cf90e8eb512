// Adding a bias, with an activation after it or alone, and the bias's gradient.
#include "backend/cuda/kernels/common.cuh"

namespace {

struct Curve {
    float value, slope;
};

DEVICE Curve evaluate(Nonlinearity function, float x) {
    if (function == NONLINEARITY_GELU) {
        float below = 0.5f + 0.5f * erff(x * 0.7071067812f);
        return {x * below, below + x * 0.3989422804f * __expf(-0.5f * x * x)};
    }
    // (1 + tanh(u)) / 2 is the logistic function of 2u.
    const float linear = 2 * 0.7978845608f, cubic = linear * 0.044715f;
    float gate = __fdividef(1, 1 + __expf(fminf(-x * (linear + cubic * x * x), 80)));
    return {x * gate, gate + x * gate * (1 - gate) * (linear + 3 * cubic * x * x)};
}

template <class A> __global__ void bias_activation_forward(BiasActivation op) {
    int64_t column = band_column<A>();
    if (column >= op.input.value.columns)
        return;
    auto bias = A::load_optional(op.bias.value, 0, column);
    Band band = this_band(op.input.value);
    for (int64_t row = band.first; row < band.end; row++) {
        auto values = A::load(op.input.value, row, column);
        EACH_LANE(i, A)
            values.at[i] = evaluate(op.function, values.at[i] + bias.at[i]).value;
        A::store(op.output.value, row, column, values);
    }
}

template <class A> __global__ void bias_activation_backward(BiasActivation op, Tensor sums) {
    int64_t column = band_column<A>();
    if (column >= op.input.value.columns)
        return;
    auto bias = A::load_optional(op.bias.value, 0, column);
    typename A::Values sum = {};
    Band band = this_band(op.input.value);
    for (int64_t row = band.first; row < band.end; row++) {
        auto input = A::load(op.input.value, row, column);
        auto gradient = A::load(op.output.gradient, row, column);
        EACH_LANE(i, A) {
            gradient.at[i] *= evaluate(op.function, input.at[i] + bias.at[i]).slope;
            sum.at[i] += gradient.at[i];
        }
        A::store(op.input.gradient, row, column, gradient);
    }
    A::Wide::store(sums, blockIdx.x, column, sum);
}

template <class A> __global__ void add_bias(Tensor matrix, Tensor bias) {
    int64_t column = band_column<A>();
    if (column >= matrix.columns)
        return;
    auto values = A::load(bias, 0, column);
    Band band = this_band(matrix);
    for (int64_t row = band.first; row < band.end; row++)
        A::add_to(matrix, row, column, values);
}

template <class A> __global__ void sum_bands(Tensor matrix, Tensor sums) {
    int64_t column = band_column<A>();
    if (column >= matrix.columns)
        return;
    typename A::Values sum = {};
    Band band = this_band(matrix);
    UNROLL_SOME for (int64_t row = band.first; row < band.end; row++) {
        auto values = A::load(matrix, row, column);
        EACH_LANE(i, A)
            sum.at[i] += values.at[i];
    }
    A::Wide::store(sums, blockIdx.x, column, sum);
}

} // namespace

void cuda_bias_activation_forward(Backend *backend, const BiasActivation *operation) {
    Tensor input = operation->input.value;
    with_access(input.dtype, input.columns, [&](auto access) {
        using A = decltype(access);
        launch(backend, bias_activation_forward<A>, band_grid<A>(input), BAND_THREADS, *operation);
    });
}

void cuda_bias_activation_backward(Backend *backend, const BiasActivation *operation) {
    Tensor input = operation->input.value, sums = band_sums(backend, input);
    with_access(input.dtype, input.columns, [&](auto access) {
        using A = decltype(access);
        launch(backend, bias_activation_backward<A>, band_grid<A>(input), BAND_THREADS, *operation,
               sums);
    });
    cuda_add_column_sums(backend, sums, operation->bias.gradient);
}

void cuda_add_bias(Backend *backend, Tensor matrix, Tensor bias) {
    with_access(matrix.dtype, matrix.columns, [&](auto access) {
        using A = decltype(access);
        launch(backend, add_bias<A>, band_grid<A>(matrix), BAND_THREADS, matrix, bias);
    });
}

void cuda_bias_backward(Backend *backend, Tensor gradient, Tensor bias_gradient) {
    Tensor sums = band_sums(backend, gradient);
    with_access(gradient.dtype, gradient.columns, [&](auto access) {
        using A = decltype(access);
        launch(backend, sum_bands<A>, band_grid<A>(gradient), BAND_THREADS, gradient, sums);
    });
    cuda_add_column_sums(backend, sums, bias_gradient);
}
