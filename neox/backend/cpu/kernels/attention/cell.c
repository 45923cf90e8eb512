#include "backend/cpu/kernels/attention/cell.h"

#include "backend/cpu/kernels/attention/scores.h"

// Four copies of a group, and its gradient, should stay in L2.
static int64_t group_size(int64_t head_size) {
    return head_size <= 64 ? 256 : 128;
}

int64_t cell_workspace_floats(int64_t head_size, int64_t span) {
    return (4 * group_size(head_size) + KEYS) * copy_stride(head_size) + 2 * KEYS * QUERIES +
           scores_workspace_floats(span, span);
}

void cell_worker_open(CellWorker *worker, const Head *head, bool takes_all, float *workspace) {
    int64_t rows = group_size(head->size), stride = copy_stride(head->size);
    worker->head = head;
    worker->takes_all = takes_all;
    worker->copied = (Range){0};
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
static void copy_queries(CellWorker *worker, Range block) {
    const Head *head = worker->head;
    int64_t first = block.first - worker->copied.first;
    Matrix queries = from_row(worker->queries, first), incoming = from_row(worker->incoming, first);
    head_copy_rows(head, queries, head->values.query, block);
    head_copy_by_channel(head, by_channel_from(head, worker->queries_by_channel, first), queries,
                         block.count, head->scale * LOG2_E);
    head_copy_rows(head, incoming, head->gradients.output, block);
    head_copy_by_channel(head, by_channel_from(head, worker->incoming_by_channel, first), incoming,
                         block.count, head->scale);
    head_row_keys(head, block, worker->row_keys + first / LANES);
    for (int64_t i = 0; i < block.count; i += LANES) {
        int64_t v = (first + i) / LANES, count = min_i64(LANES, block.count - i);
        worker->log_sum_exps[v] = load_some(head->log_sum_exp + block.first + i, count) * LOG2_E;
        float expected[LANES];
        for (int64_t lane = 0; lane < count; lane++)
            expected[lane] = dot(from_row(head->values.output, block.first + i + lane).data,
                                 from_row(incoming, i + lane).data, head->size);
        worker->expected[v] = load_some(expected, count) * head->scale;
    }
}

// Copies the group's queries up to `end`, unless that is done, and asks for the block after them.
static void copy_queries_until(CellWorker *worker, const Cell *cell, Range group, int64_t end) {
    const Head *head = worker->head;
    int64_t limit = worker->takes_all ? head->operation->qkv.sequence_length : cell->queries.end;
    if (worker->copied.first != group.first)
        worker->copied = range_between(group.first, group.first);
    while (worker->copied.end < end) {
        Range block = range_from(worker->copied.end, QUERIES, limit);
        Range next = range_from(block.end, QUERIES, limit);
        copy_queries(worker, block);
        worker->copied = range_between(group.first, block.end);
        Prefetcher *prefetcher = &worker->prefetcher;
        prefetch_rows(prefetcher, FETCH_QUERIES, head->values.query, next, head->size);
        prefetch_rows(prefetcher, FETCH_INCOMING, head->gradients.output, next, head->size);
        prefetch_rows(prefetcher, FETCH_OUTPUTS, head->values.output, next, head->size);
    }
}

// Turns scores into probabilities after dropout, and their gradients into those of the scores.
ALWAYS_INLINE void differentiate_softmax(const CellWorker *worker, Tile tile, float probability,
                                         float cap) {
    for (int64_t i = 0; i < tile.queries.count; i += LANES) {
        int64_t v = (tile.queries.first - worker->copied.first + i) / LANES;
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
    int64_t query = tile.queries.first - worker->copied.first;
    multiply_prefetching(&worker->prefetcher,
                         &(Matmul){.result = result,
                                   .left = rows,
                                   .right = by_channel_from(worker->head, by_channel, query),
                                   .rows = tile.keys.count,
                                   .columns = tile_width(tile),
                                   .depth = worker->head->size});
}

// Partial sums begin as their first terms, which saves a pass to clear them. The mask may leave any
// of their rows without a term.
typedef struct {
    Matrix matrix;
    int64_t first; // the position of its first row
    int64_t begun; // the position up to which its rows hold sums
} Sums;

static void begin_until(Sums *sums, int64_t end) {
    if (end > sums->begun)
        clear_rows(from_row(sums->matrix, sums->begun - sums->first), end - sums->begun);
    sums->begun = max_i64(sums->begun, end);
}

// sums[rows] += weights[rows, depth] * terms[depth, size]
static void add_weighted(CellWorker *worker, Sums *sums, Range rows, Matrix weights, Matrix terms,
                         int64_t depth) {
    bool accumulate = rows.first < sums->begun;
    begin_until(sums, accumulate ? rows.end : rows.first);
    multiply_prefetching(&worker->prefetcher,
                         &(Matmul){.result = from_row(sums->matrix, rows.first - sums->first),
                                   .left = weights,
                                   .right = terms,
                                   .rows = rows.count,
                                   .columns = worker->head->size,
                                   .depth = depth,
                                   .accumulate = accumulate});
    sums->begun = max_i64(sums->begun, rows.end);
}

// A cell in the making.
typedef struct {
    const Cell *cell;
    ScoreRules rules;
    Sums queries, keys, values;
} Progress;

static void differentiate_tile(CellWorker *worker, Progress *progress, Tile tile) {
    Matrix scores = worker->scores, gradients = worker->score_gradients;
    Matrix keys = from_row(worker->keys, tile.keys.first % KEYS);
    Matrix values = from_row(worker->head->values.value, tile.keys.first);
    multiply_across(worker, tile, scores, keys, worker->queries_by_channel);
    scores_adjust(&progress->rules, tile, scores.data);
    multiply_across(worker, tile, gradients, values, worker->incoming_by_channel);
    float probability = worker->head->dropout.probability, cap = worker->head->softcap;
    if (probability > 0 || cap > 0)
        differentiate_softmax(worker, tile, probability, cap);
    else
        differentiate_softmax(worker, tile, 0, 0);
    scores_note_gradients(&progress->rules, tile, gradients.data);

    int64_t query = tile.queries.first - worker->copied.first;
    add_weighted(worker, &progress->values, tile.keys, scores, from_row(worker->incoming, query),
                 tile.queries.count);
    add_weighted(worker, &progress->keys, tile.keys, gradients, from_row(worker->queries, query),
                 tile.queries.count);
    add_weighted(worker, &progress->queries, tile.queries, transposed(gradients), keys,
                 tile.keys.count);
}

// Nothing is copied until a tile needs it, since the mask may hide them all.
static void differentiate_keys(CellWorker *worker, Progress *progress, Range group, Range keys) {
    const Head *head = worker->head;
    const Cell *cell = progress->cell;
    Range next = range_from(keys.end, KEYS, worker->takes_all ? group.end : cell->keys.end),
          queries;
    if (worker->takes_all && next.count <= 0)
        next = range_from(0, KEYS, group.end);
    prefetch_rows(&worker->prefetcher, FETCH_KEYS, head->values.key, next, 2 * head->size);
    bool copied = false;
    for (int64_t i = 0; (queries = piece_of(group, i, QUERIES)).count > 0; i++)
        for (Tile tile = {0}; scores_next_tile(&progress->rules, queries, keys, &tile);) {
            copy_queries_until(worker, cell, group, queries.end);
            if (!copied)
                head_copy_rows(head, worker->keys, head->values.key, keys);
            copied = true;
            differentiate_tile(worker, progress, tile);
        }
}

void cell_differentiate(CellWorker *worker, const Cell *cell) {
    const Head *head = worker->head;
    int64_t first_query = cell->queries.first, first_key = cell->keys.first;
    Progress progress = {.cell = cell,
                         .rules =
                             scores_open(head, cell->queries, cell->keys, worker->rules_workspace),
                         .queries = {cell->query_gradients, first_query, first_query},
                         .keys = {cell->key_gradients, first_key, first_key},
                         .values = {cell->value_gradients, first_key, first_key}};
    Range group, keys;
    for (int64_t g = 0; (group = piece_of(cell->queries, g, group_size(head->size))).count > 0; g++)
        for (int64_t k = 0; (keys = piece_of(cell->keys, k, KEYS)).count > 0; k++)
            differentiate_keys(worker, &progress, group, keys);
    begin_until(&progress.queries, cell->queries.end);
    begin_until(&progress.keys, cell->keys.end);
    begin_until(&progress.values, cell->keys.end);
    scores_sum_buckets(&progress.rules, 1 / head->scale, cell->table_gradients);
}
