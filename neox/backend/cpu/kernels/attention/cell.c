#include "backend/cpu/kernels/attention/cell.h"

#include "backend/cpu/kernels/attention/block_matmul.h"
#include "backend/cpu/kernels/attention/scores.h"

// Four copies of a group, and its gradient, should stay in L2.
static int64_t group_size(int64_t head_size) {
    return head_size <= 64 ? 256 : 128;
}

int64_t cell_workspace_floats(int64_t head_size, int64_t span) {
    return (4 * group_size(head_size) + KEYS) * copy_stride(head_size) + 2 * KEYS * QUERIES +
           scores_workspace_floats(span, span);
}

void cell_worker_open(CellWorker *worker, const Head *head, float *workspace) {
    int64_t rows = group_size(head->size), stride = copy_stride(head->size);
    worker->head = head;
    worker->group = (Range){0};
    worker->prefetcher = (Prefetcher){0};
    worker->queries_by_channel = carve(&workspace, rows, stride).data;
    worker->incoming_by_channel = carve(&workspace, rows, stride).data;
    worker->queries = carve(&workspace, rows, stride);
    worker->incoming = carve(&workspace, rows, stride);
    worker->keys = carve(&workspace, KEYS, stride);
    worker->scores = carve(&workspace, KEYS, QUERIES);
    worker->score_gradients = carve(&workspace, KEYS, QUERIES);
    worker->rules_workspace = workspace;
}

// The scale goes into what the scores' gradients are made from, so that they need not be scaled.
static void copy_group(CellWorker *worker, Range group) {
    const Head *head = worker->head;
    Range all = range_between(0, group.count);
    worker->group = group;
    head_copy_rows(head, worker->queries, head->values.query, group);
    head_copy_by_channel(head, worker->queries_by_channel, worker->queries, all,
                         head->scale * LOG2_E);
    head_copy_rows(head, worker->incoming, head->gradients.output, group);
    head_copy_by_channel(head, worker->incoming_by_channel, worker->incoming, all, head->scale);
    head_row_keys(head, group, worker->row_keys);
    worker->log_sum_exps[(group.count - 1) / LANES] = splat(0); // for lanes past the last query
    worker->expected[(group.count - 1) / LANES] = splat(0);
    for (int64_t i = 0, query = group.first; i < group.count; i++, query++) {
        const float *output = from_row(head->values.output, query).data;
        worker->log_sum_exps[i / LANES][i % LANES] = head->log_sum_exp[query] * LOG2_E;
        worker->expected[i / LANES][i % LANES] =
            dot(output, from_row(worker->incoming, i).data, head->size) * head->scale;
    }
}

// Turns scores into probabilities after dropout, and their gradients into those of the scores.
ALWAYS_INLINE void differentiate_softmax(const CellWorker *worker, Tile tile, float probability,
                                         float cap) {
    for (int64_t i = 0; i < tile.queries.count; i += LANES) {
        int64_t v = (tile.queries.first - worker->group.first + i) / LANES;
        float *scores = worker->scores.data + i, *gradients = worker->score_gradients.data + i;
        Vector log_sum_exp = worker->log_sum_exps[v], expected = worker->expected[v];
        for (int64_t key = tile.keys.first; key < tile.keys.end; key++) {
            Vector score = load(scores), weight = power_of_two(score - log_sum_exp);
            Vector kept =
                probability > 0 ? key_dropout(probability, &worker->row_keys[v], key) : splat(1);
            Vector gradient = weight * (kept * load(gradients) - expected);
            store(scores, weight * kept);
            store(gradients, cap > 0 ? gradient * softcap_slopes(score, cap) : gradient);
            scores += QUERIES;
            gradients += QUERIES;
        }
    }
}

// result[keys, queries] = rows . by_channel
static void multiply_across(CellWorker *worker, Tile tile, Matrix result, Matrix rows,
                            const float *by_channel) {
    int64_t query = tile.queries.first - worker->group.first;
    multiply_blocks(&worker->prefetcher,
                    &(BlockMatmul){.result = result,
                                   .left = rows,
                                   .right = by_channel_from(worker->head, by_channel, query),
                                   .rows = tile.keys.count,
                                   .columns = tile_width(tile),
                                   .depth = worker->head->size});
}

// sums[rows, size] += weights[rows, depth] * terms[depth, size]
static void add_weighted(CellWorker *worker, Matrix sums, Matrix weights, Matrix terms,
                         int64_t rows, int64_t depth) {
    multiply_blocks(&worker->prefetcher, &(BlockMatmul){.result = sums,
                                                        .left = weights,
                                                        .right = terms,
                                                        .rows = rows,
                                                        .columns = worker->head->size,
                                                        .depth = depth,
                                                        .accumulate = true});
}

static void differentiate_tile(CellWorker *worker, const Cell *cell, const ScoreRules *rules,
                               Tile tile) {
    Matrix scores = worker->scores, gradients = worker->score_gradients;
    Matrix own_keys = from_row(worker->keys, tile.keys.first % KEYS);
    Matrix own_values = from_row(worker->head->values.value, tile.keys.first);
    multiply_across(worker, tile, scores, own_keys, worker->queries_by_channel);
    scores_adjust(rules, tile, scores.data);
    multiply_across(worker, tile, gradients, own_values, worker->incoming_by_channel);
    float probability = worker->head->dropout.probability, cap = worker->head->softcap;
    if (probability > 0 || cap > 0)
        differentiate_softmax(worker, tile, probability, cap);
    else
        differentiate_softmax(worker, tile, 0, 0);
    scores_note_gradients(rules, tile, gradients.data);

    Range queries = tile.queries, keys = tile.keys;
    int64_t query = queries.first - worker->group.first, key = keys.first - cell->keys.first;
    add_weighted(worker, from_row(cell->value_gradients, key), scores,
                 from_row(worker->incoming, query), keys.count, queries.count);
    add_weighted(worker, from_row(cell->key_gradients, key), gradients,
                 from_row(worker->queries, query), keys.count, queries.count);
    add_weighted(worker, from_row(cell->query_gradients, queries.first - cell->queries.first),
                 transposed(gradients), own_keys, queries.count, keys.count);
}

// Nothing is copied until a tile needs it, since the mask may hide them all.
static void differentiate_keys(CellWorker *worker, const Cell *cell, const ScoreRules *rules,
                               Range group, Range keys) {
    const Head *head = worker->head;
    Range next = range_of(keys.end < group.end ? keys.end / KEYS : 0, KEYS, group.end);
    prefetch_rows(&worker->prefetcher, FETCH_KEYS, head->values.key, next, 2 * head->size);
    bool copied = false;
    Range queries;
    for (int64_t i = 0; (queries = piece_of(group, i, QUERIES)).count > 0; i++)
        for (Tile tile = {0}; scores_next_tile(rules, queries, keys, &tile);) {
            if (worker->group.end != group.end)
                copy_group(worker, group);
            if (!copied)
                head_copy_rows(head, worker->keys, head->values.key, keys);
            copied = true;
            differentiate_tile(worker, cell, rules, tile);
        }
}

void cell_differentiate(CellWorker *worker, const Cell *cell) {
    const Head *head = worker->head;
    ScoreRules rules = scores_open(head, cell->queries, cell->keys, worker->rules_workspace);
    clear_rows(cell->query_gradients, cell->queries.count);
    clear_rows(cell->key_gradients, cell->keys.count);
    clear_rows(cell->value_gradients, cell->keys.count);
    Range group, keys;
    for (int64_t g = 0; (group = piece_of(cell->queries, g, group_size(head->size))).count > 0; g++)
        for (int64_t k = 0; (keys = piece_of(cell->keys, k, KEYS)).count > 0; k++)
            differentiate_keys(worker, cell, &rules, group, keys);
    scores_sum_buckets(&rules, 1 / head->scale, cell->table_gradients);
}
