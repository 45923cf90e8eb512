// A cell is the part of a head's backward pass that lies between a span of its queries and a span
// of its keys. It makes partial sums of their gradients, which backward.c adds up.
#ifndef NEOX_BACKEND_CPU_KERNELS_ATTENTION_CELL_H
#define NEOX_BACKEND_CPU_KERNELS_ATTENTION_CELL_H

#include "backend/cpu/kernels/attention/head.h"
#include "backend/cpu/kernels/attention/prefetch.h"

#define cell_workspace_floats KERNEL(cell_workspace_floats)
#define cell_worker_open KERNEL(cell_worker_open)
#define cell_differentiate KERNEL(cell_differentiate)

typedef struct {
    Range queries, keys;                                    // which begin at whole blocks
    Matrix query_gradients, key_gradients, value_gradients; // [span, size], for the partial sums
    float *table_gradients; // [buckets, heads], of which this head's column is written
} Cell;

// What a thread keeps from one cell of a head to the next.
typedef struct {
    const Head *head;
    Prefetcher prefetcher;
    bool takes_all; // of the head's cells, row by row; if not, it takes one
    Range copied;   // the queries that it has copies of: the first blocks of a group
    float *queries_by_channel, *incoming_by_channel;
    Matrix queries, incoming; // [group, size]; `incoming` is the output's gradient
    Matrix keys;              // [KEYS, size]
    Matrix scores, score_gradients;
    float *rules_workspace;
    Vector log_sum_exps[MAX_GROUP / LANES]; // in units of log2
    Vector expected[MAX_GROUP / LANES];     // output . incoming * scale
    RowKeys row_keys[MAX_GROUP / LANES];
} CellWorker;

int64_t cell_workspace_floats(int64_t head_size, int64_t span);
void cell_worker_open(CellWorker *worker, const Head *head, bool takes_all, float *workspace);

// Writes the cell's partial sums.
void cell_differentiate(CellWorker *worker, const Cell *cell);

#endif
