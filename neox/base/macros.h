// Small helpers that every module uses.
#ifndef NEOX_BASE_MACROS_H
#define NEOX_BASE_MACROS_H

#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define PRINTF_LIKE(format_index, first_argument)                                                  \
    __attribute__((format(printf, format_index, first_argument)))

// For functions that CUDA kernels call too.
#ifdef __CUDACC__
#define ANYWHERE __host__ __device__ static inline
#else
#define ANYWHERE static inline
#endif

ANYWHERE int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

ANYWHERE int64_t max_i64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

ANYWHERE int64_t divide_up(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

ANYWHERE int64_t round_up(int64_t value, int64_t multiple) {
    return divide_up(value, multiple) * multiple;
}

#endif
