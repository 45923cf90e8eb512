// Adding a bias, with an activation after it or alone, and the bias's gradient.
#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/curves.cuh"

namespace {

// The function is chosen once for a whole access, so the others cost it next to nothing.
template <class A> struct Curves {
    Curve at[A::WIDTH];

    template <Curve (*FUNCTION)(float)> DEVICE void evaluate(const typename A::Values &inputs) {
        EACH_LANE(i, A)
            at[i] = FUNCTION(inputs.at[i]);
    }

    DEVICE Curves(Nonlinearity function, const typename A::Values &inputs) {
        switch (function) {
        // clang-format off
        case NONLINEARITY_GELU:      evaluate<gelu>(inputs);      break;
        case NONLINEARITY_GELU_TANH: evaluate<gelu_tanh>(inputs); break;
        case NONLINEARITY_RELU:      evaluate<relu>(inputs);      break;
        case NONLINEARITY_SILU:      evaluate<silu>(inputs);      break;
        case NONLINEARITY_SOFTSIGN:  evaluate<softsign>(inputs);  break;
        case NONLINEARITY_MISH:      evaluate<mish>(inputs);      break;
        case NONLINEARITY_SIGMOID:   evaluate<sigmoid>(inputs);   break;
        default:                     evaluate<identity>(inputs);  break;
            // clang-format on
        }
    }
};

// An access's worth of the input's columns, with their bias and the sum of their gradients.
template <class A> struct InputColumns {
    int64_t column;
    typename A::Values bias, sum;

    DEVICE InputColumns(const BiasActivation &op, int64_t column)
        : column(column), bias(A::load_optional(op.bias.value, 0, column)), sum() {
    }

    DEVICE typename A::Values load(const BiasActivation &op, int64_t row) const {
        auto values = A::load(op.input.value, row, column);
        EACH_LANE(i, A)
            values.at[i] += bias.at[i];
        return values;
    }

    DEVICE void store_gradient(const BiasActivation &op, int64_t row,
                               const typename A::Values &gradient) {
        EACH_LANE(i, A)
            sum.at[i] += gradient.at[i];
        A::store(op.input.gradient, row, column, gradient);
    }
};

// In both directions, `factors` are used only if GATED, and `arguments` then lie after them.
template <class A, bool GATED> __global__ void bias_activation_forward(BiasActivation op) {
    int64_t column = band_column<A>(), width = op.output.value.columns;
    if (column >= width)
        return;
    InputColumns<A> factors(op, column), arguments(op, GATED ? width + column : column);
    Band band = this_band(op.input.value);
    for (int64_t row = band.first; row < band.end; row++) {
        auto output = GATED ? factors.load(op, row) : typename A::Values{};
        Curves<A> curves(op.function, arguments.load(op, row));
        EACH_LANE(i, A)
            output.at[i] = GATED ? output.at[i] * curves.at[i].value : curves.at[i].value;
        A::store(op.output.value, row, column, output);
    }
}

template <class A, bool GATED>
__global__ void bias_activation_backward(BiasActivation op, Tensor sums) {
    int64_t column = band_column<A>(), width = op.output.gradient.columns;
    if (column >= width)
        return;
    InputColumns<A> factors(op, column), arguments(op, GATED ? width + column : column);
    Band band = this_band(op.input.value);
    for (int64_t row = band.first; row < band.end; row++) {
        auto gradient = A::load(op.output.gradient, row, column), factor_gradient = gradient;
        auto factor = GATED ? factors.load(op, row) : typename A::Values{};
        Curves<A> curves(op.function, arguments.load(op, row));
        EACH_LANE(i, A) {
            factor_gradient.at[i] *= curves.at[i].value;
            gradient.at[i] *= GATED ? factor.at[i] * curves.at[i].slope : curves.at[i].slope;
        }
        arguments.store_gradient(op, row, gradient);
        if (GATED)
            factors.store_gradient(op, row, factor_gradient);
    }
    if (!op.bias.gradient.address)
        return;
    A::Wide::store(sums, blockIdx.x, arguments.column, arguments.sum);
    if (GATED)
        A::Wide::store(sums, blockIdx.x, factors.column, factors.sum);
}

template <class A> __global__ void add_bias(Tensor matrix, int64_t row_stride, Tensor bias) {
    int64_t column = band_column<A>();
    if (column >= bias.columns)
        return;
    auto values = A::load(bias, 0, column);
    Band band = this_band(matrix);
    for (int64_t row = band.first; row < band.end; row++)
        A::add_to(matrix, 0, row * row_stride + column, values);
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
    Tensor output = operation->output.value;
    bool gated = operation->input.value.columns > output.columns;
    with_access(output.dtype, output.columns, [&](auto access) {
        using A = decltype(access);
        launch(backend,
               gated ? bias_activation_forward<A, true> : bias_activation_forward<A, false>,
               band_grid<A>(output), BAND_THREADS, *operation);
    });
}

void cuda_bias_activation_backward(Backend *backend, const BiasActivation *operation) {
    Tensor output = operation->output.gradient, sums = band_sums(backend, operation->input.value);
    bool gated = sums.columns > output.columns;
    with_access(output.dtype, output.columns, [&](auto access) {
        using A = decltype(access);
        launch(backend,
               gated ? bias_activation_backward<A, true> : bias_activation_backward<A, false>,
               band_grid<A>(output), BAND_THREADS, *operation, sums);
    });
    cuda_add_column_sums(backend, sums, operation->bias.gradient);
}

void cuda_add_bias(Backend *backend, Tensor matrix, int64_t row_stride, Tensor bias) {
    with_access(matrix.dtype, row_stride | bias.columns, [&](auto access) {
        using A = decltype(access);
        launch(backend, add_bias<A>, band_grid<A>(matrix), BAND_THREADS, matrix, row_stride, bias);
    });
}

Tensor cuda_band_sums(Tensor gradient) {
    return {0, DTYPE_F32, divide_up(gradient.rows, BAND_ROWS), gradient.columns};
}

void cuda_sum_rows(Backend *backend, Tensor gradient, Tensor partial_sums, Tensor bias_gradient) {
    with_access(gradient.dtype, gradient.columns, [&](auto access) {
        using A = decltype(access);
        launch(backend, sum_bands<A>, band_grid<A>(gradient), BAND_THREADS, gradient, partial_sums);
    });
    cuda_add_column_sums(backend, partial_sums, bias_gradient);
}

void cuda_bias_backward(Backend *backend, Tensor gradient, Tensor bias_gradient) {
    cuda_sum_rows(backend, gradient, band_sums(backend, gradient), bias_gradient);
}
