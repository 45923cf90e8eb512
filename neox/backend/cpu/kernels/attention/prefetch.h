// At short lengths, much of the time would go to waiting for the rows of the caller's tensors. So a
// task notes which it will want next, and its matmuls fetch them as they go.
#ifndef NEOX_BACKEND_CPU_KERNELS_ATTENTION_PREFETCH_H
#define NEOX_BACKEND_CPU_KERNELS_ATTENTION_PREFETCH_H

#include "backend/cpu/kernels/matmul/matmul.h"

enum {
    PRODUCTS_PER_FETCH = 64 // multiply-adds for each float that is fetched, at the least
};

// The most urgent first.
typedef enum {
    FETCH_QUERIES,
    FETCH_INCOMING, // the output's gradient
    FETCH_OUTPUTS,
    FETCH_KEYS, // with their values
    FETCH_KEY_GRADIENTS,
    FETCH_QUERY_GRADIENTS,
    FETCH_KINDS,
} FetchKind;

// {0} wants nothing.
typedef struct {
    Lookahead wanted[FETCH_KINDS];
} Prefetcher;

// These take the place of any earlier rows of their kind.
static inline void prefetch_rows(Prefetcher *prefetcher, FetchKind kind, Matrix matrix, Range rows,
                                 int64_t columns) {
    if (rows.count > 0)
        prefetcher->wanted[kind] = look_at(corner(matrix, rows.first, 0), rows.count, columns);
}

// Has the matmul fetch as many of the most urgent rows as it has time for.
static inline void multiply_prefetching(Prefetcher *prefetcher, Matmul *matmul) {
    Lookahead *wanted = prefetcher->wanted, *end = wanted + FETCH_KINDS;
    while (wanted < end && wanted->runs == 0)
        wanted++;
    if (wanted < end) {
        int64_t budget = matmul->rows * matmul->columns * matmul->depth / PRODUCTS_PER_FETCH;
        matmul->ahead = *wanted;
        matmul->ahead.runs = min_i64(wanted->runs, budget / wanted->length);
        wanted->runs -= matmul->ahead.runs;
        wanted->run += matmul->ahead.runs * wanted->stride;
    }
    multiply(matmul);
}

#endif
