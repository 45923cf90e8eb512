// Which tiles of a head's scores are needed, and how one is made: the matmul, the cap, the bias and
// the mask.
//
// A tile is [keys, queries], with a query to each vector lane, so that softmax runs down it with no
// reduction across lanes. Its rows are QUERIES floats apart. Scores are in units of log2.
#ifndef NEOX_BACKEND_CPU_KERNELS_ATTENTION_SCORES_H
#define NEOX_BACKEND_CPU_KERNELS_ATTENTION_SCORES_H

#include "backend/cpu/kernels/attention/head.h"

#define scores_open KERNEL(scores_open)
#define scores_next_tile KERNEL(scores_next_tile)
#define scores_adjust KERNEL(scores_adjust)
#define scores_note_gradients KERNEL(scores_note_gradients)
#define scores_sum_buckets KERNEL(scores_sum_buckets)

enum {
    DIAGONAL_STEP = 16 // keys in a tile on the diagonal, which leaves out the queries before them
};

typedef struct {
    Range queries, keys;
} Tile;

// A tile's last vector may reach past its queries. Those lanes hold scores of zero queries.
static inline int64_t tile_width(Tile tile) {
    return round_up(tile.queries.count, LANES);
}

// What a head adds to the score of a key that lies `distance` back, in natural units.
static inline float distance_bias(const DistanceBias *bias, int64_t head, int64_t distance) {
    const int32_t *buckets = (const int32_t *)bias->buckets.address;
    float total = 0;
    if (tensor_present(bias->table.value))
        total = row_of(bias->table.value, buckets[distance])[head] * bias->table_scale;
    if (tensor_present(bias->slopes))
        total -= floats(bias->slopes)[head] * bias->slope_scale * distance;
    return total;
}

// For some queries and keys of one head.
typedef struct {
    const Head *head;
    Range distances;             // from key to query, that their tiles can hold
    float *bias, *bias_gradient; // for each of those; NULL if there is no bias, or no table
} ScoreRules;

static inline int64_t scores_workspace_floats(int64_t queries, int64_t keys) {
    return 2 * round_up(queries + keys + LANES, LANES);
}

ScoreRules scores_open(const Head *head, Range queries, Range keys, float *workspace);

// Steps through the tiles in which `queries`, all of one block, see some of a block of `keys`.
// Start with a tile of {0}. The keys are cut alike for any part of the block of queries.
bool scores_next_tile(const ScoreRules *rules, Range queries, Range keys, Tile *tile);

// Caps the products or adds the bias, and sets what is hidden to minus infinity.
void scores_adjust(const ScoreRules *rules, Tile tile, float *scores);

// These gather the gradient of the bias's table: from each tile of the scores' gradient, and at the
// end into this head's column of `sums`, [buckets, heads], multiplied by `scale`.
void scores_note_gradients(const ScoreRules *rules, Tile tile, const float *gradients);
void scores_sum_buckets(const ScoreRules *rules, float scale, float *sums);

#endif
