// At short lengths, much of the time would go to waiting for the rows of the caller's tensors. So a
// task notes which it will want next, and its matmuls fetch them, a row at a time, as they go.
#ifndef NEOX_BACKEND_CPU_KERNELS_ATTENTION_PREFETCH_H
#define NEOX_BACKEND_CPU_KERNELS_ATTENTION_PREFETCH_H

#include "backend/cpu/kernels/lookahead.h"
#include "backend/cpu/kernels/matmul/matrix.h"

// The most urgent first.
typedef enum {
    FETCH_QUERIES,
    FETCH_KEYS, // with their values
    FETCH_KEY_GRADIENTS,
    FETCH_RESULTS, // the output, or the queries' gradient
    FETCH_LATER_QUERIES,
    FETCH_LATER_INCOMING,
    FETCH_LATER_OUTPUTS,
    FETCH_KINDS,
} FetchKind;

// {0} wants nothing.
typedef struct {
    unsigned pending; // a bit for each kind that has rows left
    Lookahead wanted[FETCH_KINDS];
} Prefetcher;

// These take the place of any earlier rows of their kind.
static inline void prefetch_rows(Prefetcher *prefetcher, FetchKind kind, Matrix matrix, Range rows,
                                 int64_t columns) {
    if (rows.count <= 0)
        return;
    prefetcher->pending |= 1u << kind;
    prefetcher->wanted[kind] = (Lookahead){.run = corner(matrix, rows.first, 0).data,
                                           .stride = matrix.row_stride,
                                           .length = columns,
                                           .runs = rows.count};
}

ALWAYS_INLINE void fetch_next_row(Prefetcher *prefetcher) {
    if (prefetcher->pending == 0)
        return;
    Lookahead *rows = &prefetcher->wanted[__builtin_ctz(prefetcher->pending)];
    for (int64_t i = 0; i < rows->length; i += LINE)
        __builtin_prefetch(rows->run + i, 0, 2);
    if (--rows->runs > 0)
        rows->run += rows->stride;
    else
        prefetcher->pending &= prefetcher->pending - 1;
}

#endif
