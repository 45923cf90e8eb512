// Vectors as wide as the instruction set that this file is compiled for.
//
// They are the compiler's generic vectors, so + - * / and comparisons work on any processor, Arm
// included. Intrinsics appear only where they are clearly faster, each beside a portable form.
#ifndef NEOX_BACKEND_CPU_KERNELS_VECTOR_H
#define NEOX_BACKEND_CPU_KERNELS_VECTOR_H

#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#else
#define LANES 4
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define LOG2_E 1.44269504089f

typedef float Vector __attribute__((vector_size(LANES * 4)));
typedef int32_t Mask __attribute__((vector_size(LANES * 4))); // a comparison gives -1 or 0
typedef uint32_t Bits __attribute__((vector_size(LANES * 4)));
typedef float UnalignedVector __attribute__((vector_size(LANES * 4), aligned(4)));

ALWAYS_INLINE Vector splat(float value) {
    return value - (Vector){0};
}

// As splat, but of the bits, which need not be a number.
ALWAYS_INLINE Vector broadcast(const float *source) {
    uint32_t bits;
    memcpy(&bits, source, sizeof bits);
    return (Vector)((Bits){0} + bits);
}

ALWAYS_INLINE Mask lane_numbers(void) {
    Mask numbers = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        numbers[lane] = lane;
    }
    return numbers;
}

ALWAYS_INLINE Vector choose(Mask condition, Vector if_true, Vector if_false) {
    return (Vector)((condition & (Mask)if_true) | (~condition & (Mask)if_false));
}

// Zero beyond the first `count` lanes.
ALWAYS_INLINE Vector first_lanes(Vector value, int64_t count) {
    return count >= LANES ? value : choose(lane_numbers() < (int32_t)count, value, splat(0));
}

ALWAYS_INLINE Vector load(const float *source) {
    return *(const UnalignedVector *)source;
}

ALWAYS_INLINE void store(float *destination, Vector value) {
    *(UnalignedVector *)destination = value;
}

// These touch only the first `count` floats, or a whole vector if `count` is larger. Other lanes
// load as zero. So one loop serves a row and its ragged end.
ALWAYS_INLINE Vector load_some(const float *source, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return load(source);
#if LANES == 16
    return _mm512_maskz_loadu_ps((__mmask16)((1u << count) - 1), source);
#elif LANES == 8
    return _mm256_maskload_ps(source, (__m256i)(lane_numbers() < (int32_t)count));
#else
    return (Vector){source[0], count > 1 ? source[1] : 0, count > 2 ? source[2] : 0, 0};
#endif
}

ALWAYS_INLINE void store_some(float *destination, Vector value, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(destination, value);
        return;
    }
#if LANES == 16
    _mm512_mask_storeu_ps(destination, (__mmask16)((1u << count) - 1), value);
#elif LANES == 8
    _mm256_maskstore_ps(destination, (__m256i)(lane_numbers() < (int32_t)count), value);
#else
    UNROLLED for (int lane = 0; lane < LANES - 1; lane++) {
        if (lane < count)
            destination[lane] = value[lane];
    }
#endif
}

ALWAYS_INLINE void add_some(float *destination, Vector value, int64_t count) {
    store_some(destination, load_some(destination, count) + value, count);
}

ALWAYS_INLINE Vector maximum(Vector a, Vector b) {
#if LANES == 16
    return _mm512_max_ps(a, b);
#elif LANES == 8
    return _mm256_max_ps(a, b);
#else
    return choose(a > b, a, b);
#endif
}

ALWAYS_INLINE Vector square_root(Vector value) {
#if LANES == 16
    return _mm512_sqrt_ps(value);
#elif LANES == 8
    return _mm256_sqrt_ps(value);
#else
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        value[lane] = __builtin_sqrtf(value[lane]);
    }
    return value;
#endif
}

ALWAYS_INLINE float sum_lanes(Vector value) {
#if LANES == 16
    return _mm512_reduce_add_ps(value);
#else
    UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
        UNROLLED for (int lane = 0; lane < half; lane++) {
            value[lane] += value[lane + half];
        }
    }
    return value[0];
#endif
}

// Lane i is lane sources[i] of `a` followed by `b`.
ALWAYS_INLINE Vector shuffle(Vector a, Vector b, Mask sources) {
#ifdef __clang__
    Vector result = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        result[lane] = sources[lane] < LANES ? a[sources[lane]] : b[sources[lane] - LANES];
    }
    return result;
#else
    return __builtin_shuffle(a, b, sources);
#endif
}

// Swaps the blocks on either side of the diagonal, in every square of twice their size.
ALWAYS_INLINE void swap_blocks(Vector rows[LANES], int size) {
    Mask sources = lane_numbers() + (((lane_numbers() & size) != 0) & (LANES - size));
    UNROLLED for (int row = 0; row < LANES; row++) {
        if (size >= LANES || row & size)
            continue;
        Vector upper = rows[row], lower = rows[row + size];
        rows[row] = shuffle(upper, lower, sources);
        rows[row + size] = shuffle(upper, lower, sources + size);
    }
}

ALWAYS_INLINE void transpose(Vector rows[LANES]) {
    swap_blocks(rows, 1);
    swap_blocks(rows, 2);
    swap_blocks(rows, 4);
    swap_blocks(rows, 8);
}

// 2^x for x within a half of 0.
ALWAYS_INLINE Vector small_power_of_two(Vector x) {
    Vector series = (0.00132647272f * x + 0.00967151281f) * x + 0.0555073374f;
    return ((series * x + 0.240222421f) * x + 0.693146978f) * x + 1;
}

// 2^x for x up to 127, within 2e-7 of it. Minus infinity gives 0, and NaN stays NaN.
ALWAYS_INLINE Vector power_of_two(Vector x) {
#if LANES == 16
    Vector fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT);
    return _mm512_scalef_ps(small_power_of_two(fraction), x - fraction);
#else
    // Adding this leaves round(x) + 127, the exponent field of 2^round(x), in the lowest bits.
    const float rounder = 0x1.8p23f + 127;
    x = maximum(splat(-127), x);
    Vector rounded = x + rounder;
    return small_power_of_two(x - (rounded - rounder)) * (Vector)((Bits)rounded << 23);
#endif
}

// As in backend/softcap.h, for a cap above 0. Near 0 the quotient would lose tanh's digits, so a
// series takes over.
ALWAYS_INLINE Vector softcap_lanes(Vector value, float cap) {
    Vector x = value * (1 / cap), square = x * x;
    Vector decay = power_of_two(maximum(x, -x) * (-2 * LOG2_E)), far = (1 - decay) / (1 + decay);
    Vector series = (62.0f / 2835 * square - 17.0f / 315) * square + 2.0f / 15;
    series = (series * square - 1.0f / 3) * square + 1;
    return choose(square < 0.0625f, value * series, choose(x < 0, -far, far) * cap);
}

ALWAYS_INLINE Vector softcap_slopes(Vector capped, float cap) {
    Vector share = capped * (1 / cap);
    return maximum(splat(0), 1 - share * share);
}

// The largest in each lane, of `rows` vectors that lie `stride` floats apart.
ALWAYS_INLINE Vector column_peaks(const float *first, int64_t rows, int64_t stride) {
    Vector even = load(first + (rows - 1) * stride), odd = even;
    for (int64_t row = 0; row + 1 < rows; row += 2) {
        even = maximum(even, load(first + row * stride));
        odd = maximum(odd, load(first + (row + 1) * stride));
    }
    return maximum(even, odd);
}

static inline void clear_floats(float *destination, int64_t count) {
    memset(destination, 0, count * sizeof(float));
}

static inline void add_floats(float *destination, const float *source, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        add_some(destination + i, load_some(source + i, count - i), count - i);
}

static inline void scale_floats(float *destination, const float *source, float scale,
                                int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        store_some(destination + i, load_some(source + i, count - i) * scale, count - i);
}

static inline void add_scaled_floats(float *destination, const float *source, float scale,
                                     int64_t count) {
    for (int64_t i = 0; i < count; i += LANES)
        add_some(destination + i, load_some(source + i, count - i) * scale, count - i);
}

static inline float dot(const float *a, const float *b, int64_t count) {
    Vector total = splat(0);
    for (int64_t i = 0; i < count; i += LANES)
        total += load_some(a + i, count - i) * load_some(b + i, count - i);
    return sum_lanes(total);
}

#endif
