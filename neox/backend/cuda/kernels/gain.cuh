// A norm's gain, which has a number for each column, or one for all of them, or is left out.
#ifndef NEOX_BACKEND_CUDA_KERNELS_GAIN_CUH
#define NEOX_BACKEND_CUDA_KERNELS_GAIN_CUH

#include "backend/cuda/kernels/common.cuh"

template <class A> struct Gain {
    Tensor tensor;
    bool by_column;
    float common = 1;

    DEVICE Gain(Tensor gain) : tensor(gain), by_column(gain.rows > 1 || gain.columns > 1) {
        if (gain.address && !by_column)
            common = float(*(const typename A::Element *)gain.address);
    }

    DEVICE typename A::Values load(int64_t column) const {
        if (tensor.address && by_column)
            return A::load(tensor, 0, column);
        typename A::Values values;
        EACH_LANE(i, A)
            values.at[i] = common;
        return values;
    }
};

// Like cuda_add_column_sums, but a gain of one number gets every column's. Spoils the partial sums.
inline void add_gain_sums(Backend *backend, Tensor partial_sums, Tensor gradient) {
    if (tensor_elements(gradient) == 1) {
        cuda_add_column_sums(backend, tensor_rows(partial_sums, 1, partial_sums.rows - 1),
                             tensor_rows(partial_sums, 0, 1));
        partial_sums = tensor_view(partial_sums, 0, partial_sums.columns, 1);
    }
    cuda_add_column_sums(backend, partial_sums, gradient);
}

#endif
