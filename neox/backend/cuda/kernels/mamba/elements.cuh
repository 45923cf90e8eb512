// What Mamba's kernels share. A thread has one channel, so that a warp reads a run of a row.
#ifndef NEOX_BACKEND_CUDA_KERNELS_MAMBA_ELEMENTS_CUH
#define NEOX_BACKEND_CUDA_KERNELS_MAMBA_ELEMENTS_CUH

#include <type_traits>

#include "backend/cuda/kernels/common.cuh"
#include "backend/cuda/kernels/curves.cuh"
#include "backend/recurrence.h"

template <class T> DEVICE float get(Tensor tensor, int64_t row, int64_t column) {
    return Access<T, 1>::load(tensor, row, column).at[0];
}

template <class T> DEVICE void set(Tensor tensor, int64_t row, int64_t column, float value) {
    Access<T, 1>::store(tensor, row, column, typename Access<T, 1>::Values{{value}});
}

// Calls body(T{}, bound) for a parameter's element type and the lesser of two constants that is at
// least its columns, so that the usual size does not pay for the largest.
template <int USUAL, int LARGEST, class Body> void with_bound(Tensor parameter, Body body) {
    with_element_type(parameter.dtype, [&](auto element) {
        if (parameter.columns <= USUAL)
            body(element, std::integral_constant<int, USUAL>{});
        else
            body(element, std::integral_constant<int, LARGEST>{});
    });
}

// Cuts the next matrix of partial sums from scratch space.
inline Tensor take_sums(uintptr_t &scratch, int64_t rows, int64_t columns) {
    Tensor sums = {scratch, DTYPE_F32, rows, columns};
    scratch += tensor_bytes(sums);
    return sums;
}

#endif
