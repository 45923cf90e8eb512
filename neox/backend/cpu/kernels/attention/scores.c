#include "backend/cpu/kernels/attention/scores.h"

#include <math.h>

#include "backend/heads.h"

// Those of the distances that a key can lie back.
static Range real_distances(const ScoreRules *rules) {
    return range_between(
        max_i64(rules->distances.first, 0),
        min_i64(rules->distances.end, rules->head->operation->qkv.sequence_length));
}

ScoreRules scores_open(const Head *head, Range queries, Range keys, float *workspace) {
    const DistanceBias *bias = &head->operation->bias;
    ScoreRules rules = {head,
                        range_between(queries.first - keys.end, queries.end + LANES - keys.first)};
    if (!tensor_present(bias->table.value) && !tensor_present(bias->slopes))
        return rules;
    clear_floats(workspace, 2 * rules.distances.count);
    rules.bias = workspace;
    if (tensor_present(bias->table.gradient))
        rules.bias_gradient = workspace + rules.distances.count;
    Range real = real_distances(&rules);
    for (int64_t distance = real.first; distance < real.end; distance++)
        rules.bias[distance - rules.distances.first] =
            distance_bias(bias, head->index, distance) * LOG2_E;
    return rules;
}

static int64_t first_key(const Head *head, int64_t query) {
    return mask_first_key(&head->operation->mask, head->first_token + query, query);
}

static int64_t next_block(const AttentionMask *mask, int64_t position) {
    return (position / mask->block_size + 1) * mask->block_size;
}

static bool any_query_sees(const Head *head, Range queries, int64_t key) {
    const AttentionMask *mask = &head->operation->mask;
    for (int64_t query = max_i64(queries.first, key); query < queries.end;
         query = next_block(mask, query))
        if (mask_layout_row(mask, head->index, query)[key / mask->block_size])
            return true;
    return false;
}

// The first run of keys from `first` up to `limit` that some of a block of queries see.
static Range next_keys(const Head *head, Range block, int64_t first, int64_t limit) {
    const AttentionMask *mask = &head->operation->mask;
    bool sparse = tensor_present(mask->layout);
    first = max_i64(first, first_key(head, block.first));
    while (sparse && first < limit && !any_query_sees(head, block, first))
        first = next_block(mask, first);
    limit = min_i64(limit, max_i64(block.first, round_up(first + 1, DIAGONAL_STEP)));
    int64_t end = sparse ? first : limit;
    while (end < limit && any_query_sees(head, block, end))
        end = min_i64(next_block(mask, end), limit);
    return range_between(first, end);
}

bool scores_next_tile(const ScoreRules *rules, Range queries, Range keys, Tile *tile) {
    const Head *head = rules->head;
    Range block = range_of(queries.first / QUERIES, QUERIES, head->operation->qkv.sequence_length);
    tile->keys =
        next_keys(head, block, max_i64(keys.first, tile->keys.end), min_i64(keys.end, queries.end));
    int64_t earliest = tile->keys.first / DIAGONAL_STEP * DIAGONAL_STEP;
    tile->queries = range_between(max_i64(queries.first, earliest), queries.end);
    return tile->keys.count > 0;
}

// Sets lanes `first` up to `end` of one key's row to minus infinity.
static void hide(float *row, int64_t first, int64_t end) {
    for (int64_t i = first / LANES * LANES; i < end; i += LANES) {
        Mask lanes = lane_numbers() + (int32_t)i;
        Mask hidden = (lanes >= (int32_t)first) & (lanes < (int32_t)end);
        store(row + i, choose(hidden, splat(-INFINITY), load(row + i)));
    }
}

// Where a key's row begins in a tile.
static int64_t row_offset(Tile tile, int64_t key) {
    return (key - tile.keys.first) * QUERIES;
}

// And where the distances of that row begin, in the bias or its gradient.
static int64_t distance_offset(const ScoreRules *rules, Tile tile, int64_t key) {
    return tile.queries.first - key - rules->distances.first;
}

// A key that is too far back for one query is so for all the later ones.
static void hide_far_keys(const Head *head, Tile tile, float *scores) {
    int64_t end = min_i64(tile.keys.end, first_key(head, tile.queries.end - 1));
    for (int64_t key = tile.keys.first, query = tile.queries.first; key < end; key++) {
        while (first_key(head, query) <= key)
            query++;
        hide(scores + row_offset(tile, key), query - tile.queries.first, tile.queries.count);
    }
}

static void hide_blocks(const Head *head, Tile tile, float *scores) {
    const AttentionMask *mask = &head->operation->mask;
    Range queries = tile.queries;
    for (int64_t query = queries.first, end; query < queries.end; query = end) {
        const uint8_t *seen = mask_layout_row(mask, head->index, query);
        end = min_i64(next_block(mask, query), queries.end);
        for (int64_t key = tile.keys.first; key < tile.keys.end; key++)
            if (!seen[key / mask->block_size])
                hide(scores + row_offset(tile, key), query - queries.first, end - queries.first);
    }
}

void scores_adjust(const ScoreRules *rules, Tile tile, float *scores) {
    const Head *head = rules->head;
    Range keys = tile.keys;
    int64_t width = tile_width(tile);
    float cap = head->softcap;
    for (int64_t key = keys.first; cap > 0 && key < keys.end; key++)
        for (float *row = scores + row_offset(tile, key), *at = row; at < row + width; at += LANES)
            store(at, softcap_lanes(load(at), cap));
    for (int64_t key = keys.first; rules->bias && key < keys.end; key++)
        add_floats(scores + row_offset(tile, key), rules->bias + distance_offset(rules, tile, key),
                   width);
    for (int64_t key = max_i64(keys.first, tile.queries.first + 1); key < keys.end; key++)
        hide(scores + row_offset(tile, key), 0, key - tile.queries.first);
    hide_far_keys(head, tile, scores);
    if (tensor_present(head->operation->mask.layout))
        hide_blocks(head, tile, scores);
}

void scores_note_gradients(const ScoreRules *rules, Tile tile, const float *gradients) {
    for (int64_t key = tile.keys.first; rules->bias_gradient && key < tile.keys.end; key++)
        add_floats(rules->bias_gradient + distance_offset(rules, tile, key),
                   gradients + row_offset(tile, key), tile.queries.count);
}

void scores_sum_buckets(const ScoreRules *rules, float scale, float *sums) {
    const DistanceBias *bias = &rules->head->operation->bias;
    Tensor table = bias->table.value;
    const int32_t *buckets = (const int32_t *)bias->buckets.address;
    Range real = real_distances(rules);
    int64_t distance = real.first;
    for (int64_t bucket = 0; rules->bias_gradient && bucket < table.rows; bucket++) {
        double total = 0;
        for (; distance < real.end && buckets[distance] == bucket; distance++)
            total += rules->bias_gradient[distance - rules->distances.first];
        sums[bucket * table.columns + rules->head->index] = total * scale * bias->table_scale;
    }
}
