// The masks that operations.h defines, a vector at a time.
#ifndef NEOX_BACKEND_CPU_KERNELS_DROPOUT_H
#define NEOX_BACKEND_CPU_KERNELS_DROPOUT_H

#include "backend/cpu/kernels/vector.h"
#include "backend/operations.h"
#include "base/random.h"

// The key of the row that each lane belongs to, in halves.
typedef struct {
    Bits low, high;
} RowKeys;

static inline uint64_t dropout_row_key(const Dropout *dropout, int64_t row) {
    return random_at(dropout->key,
                     *(const int64_t *)dropout->first_token.address + dropout->first_row + row);
}

// Every lane in one row.
static inline RowKeys dropout_along_row(const Dropout *dropout, int64_t row) {
    uint64_t key = dropout_row_key(dropout, row);
    return (RowKeys){(Bits){0} + (uint32_t)key, (Bits){0} + (uint32_t)(key >> 32)};
}

// A row to each lane.
static inline RowKeys dropout_across_rows(const Dropout *dropout, int64_t first_row) {
    RowKeys keys = {{0}, {0}};
    for (int lane = 0; lane < LANES; lane++) {
        uint64_t key = dropout_row_key(dropout, first_row + lane);
        keys.low[lane] = (uint32_t)key;
        keys.high[lane] = (uint32_t)(key >> 32);
    }
    return keys;
}

// What to multiply by: 0, or 1 / (1 - probability).
static inline Vector dropout_factors(float probability, RowKeys keys, Bits columns) {
    RANDOM_SCRAMBLE(columns, keys.low, keys.high);
    return choose(columns < random_threshold(probability), splat(0), splat(1 / (1 - probability)));
}

#endif
