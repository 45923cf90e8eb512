// Passing once over memory that is not in cache.
//
// The processor's own prefetcher leaves one core a quarter short of the bandwidth that it can have.
// So a loop asks for what it will reach a little later, whether it is to read or to write it.
#ifndef NEOX_BACKEND_CPU_KERNELS_STREAM_H
#define NEOX_BACKEND_CPU_KERNELS_STREAM_H

#include "backend/cpu/kernels/kernels.h"
#include "backend/cpu/ranges.h"

enum {
    STREAM_AHEAD = 512 // floats
};

// load_some and store_some, not non-temporal ones. A prefetch past a tensor's end is harmless.
ALWAYS_INLINE Vector load_streaming(const float *source, int64_t count) {
    __builtin_prefetch(source + STREAM_AHEAD);
    return load_some(source, count);
}

ALWAYS_INLINE void store_streaming(float *destination, Vector value, int64_t count) {
    __builtin_prefetch(destination + STREAM_AHEAD, 1);
    store_some(destination, value, count);
}

ALWAYS_INLINE float dot_streaming(const float *a, const float *b, int64_t count) {
    Vector total = splat(0);
    for (int64_t i = 0; i < count; i += LANES)
        total += load_streaming(a + i, count - i) * load_streaming(b + i, count - i);
    return sum_lanes(total);
}

#endif
