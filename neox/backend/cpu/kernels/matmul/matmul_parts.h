// How a matmul is shared among threads.
//
// No sum spans two parts of the result, so here the cut may depend on the number of threads. Each
// gets one rectangle, since large ones repack least. A rectangle is made in rounds that shrink, so
// that a thread that falls behind can leave its last ones to others.
#ifndef NEOX_BACKEND_CPU_KERNELS_MATMUL_MATMUL_PARTS_H
#define NEOX_BACKEND_CPU_KERNELS_MATMUL_MATMUL_PARTS_H

#include "backend/cpu/kernels/matmul/large_matmul.h"

#define parts_cut KERNEL(parts_cut)
#define parts_get KERNEL(parts_get)

typedef struct {
    int64_t down, across; // rectangles
    int64_t rounds;
} MatmulParts;

// 1 to `threads` rectangles of a matmul that is not empty; one round if its thread `is_alone`.
MatmulParts parts_cut(const LargeMatmul *large, int64_t threads, bool is_alone);

// Returns false if that round of that rectangle has nothing to do.
bool parts_get(const LargeMatmul *large, MatmulParts parts, int64_t rectangle, int64_t round,
               Range *rows, Range *columns);

#endif
