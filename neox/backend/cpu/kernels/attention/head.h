// Causal attention works in tiles, in the manner of FlashAttention, and never holds more than one
// tile of scores. This is what its two passes share: where a head lies, and copies of its operands.
//
// Rows of the packed tensor lie far apart, and would evict one another from the cache. So a task
// copies a group of queries, which stays in L2, and takes the keys past it a block at a time.
#ifndef NEOX_BACKEND_CPU_KERNELS_ATTENTION_HEAD_H
#define NEOX_BACKEND_CPU_KERNELS_ATTENTION_HEAD_H

#include "backend/cpu/kernels/dropout.h"
#include "backend/cpu/kernels/matmul/matrix.h"

#define head_open KERNEL(head_open)
#define head_copy_rows KERNEL(head_copy_rows)
#define head_copy_by_channel KERNEL(head_copy_by_channel)
#define head_row_keys KERNEL(head_row_keys)

enum {
    QUERIES = 64, // in a block
    KEYS = 64,    // likewise
    MAX_GROUP = 512,
};

// Each is [length, size], within the caller's tensors.
typedef struct {
    Matrix query, key, value, output;
} HeadMatrices;

// One head of one sample.
typedef struct {
    const Attention *operation;
    int64_t index, first_token, size;
    float scale;
    float softcap; // in units of log2
    Dropout dropout;
    HeadMatrices values, gradients;
    float *log_sum_exp;
} Head;

// `number` counts heads across the samples, up to operation->log_sum_exp.rows.
Head head_open(const Attention *operation, int64_t number);

// The floats from one row of a copy to the next.
static inline int64_t copy_stride(int64_t head_size) {
    return round_up(head_size, LANES);
}

// Takes a matrix off the front of a workspace.
static inline Matrix carve(float **workspace, int64_t rows, int64_t columns) {
    Matrix matrix = row_major(*workspace, columns);
    *workspace += rows * columns;
    return matrix;
}

static inline Matrix from_row(Matrix matrix, int64_t row) {
    return corner(matrix, row, 0);
}

// Of a matrix that was carved.
static inline void clear_rows(Matrix matrix, int64_t rows) {
    clear_floats(matrix.data, rows * matrix.row_stride);
}

// Copies some rows of one of the head's matrices, padded to whole vectors.
void head_copy_rows(const Head *head, Matrix copy, Matrix source, Range rows);

// Copies up to a block of queries' rows, times `scale`, into [size, QUERIES].
void head_copy_by_channel(const Head *head, Matrix copy, Matrix source, int64_t rows, float scale);

// In a group of such copies, the rest of a block from the group's row `row` on.
static inline Matrix by_channel_from(const Head *head, const float *copy, int64_t row) {
    return row_major(copy + row / QUERIES * QUERIES * head->size + row % QUERIES, QUERIES);
}

// Dropout's keys for each vector of the queries, if there is dropout.
void head_row_keys(const Head *head, Range queries, RowKeys *row_keys);

// What dropout multiplies one key's weights by, for a vector of queries.
ALWAYS_INLINE Vector key_dropout(float probability, const RowKeys *row_keys, int64_t key) {
    return dropout_factors(probability, *row_keys, (Bits){0} + (uint32_t)key);
}

#endif
