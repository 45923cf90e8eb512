// A task takes a group of one head's queries through all their keys. No sum runs across queries,
// so the groups may be cut to suit the number of threads, and it does not show in a result.
#include <float.h>
#include <math.h>

#include "backend/cpu/kernels/attention/prefetch.h"
#include "backend/cpu/kernels/attention/scores.h"

enum {
    MIN_GROUP = QUERIES / 2,
    GROUP_FLOATS = 32 * 1024, // in a copy of a group, if it can be helped
    HEADROOM = 8,             // how far a score may pass its query's peak, in units of log2
};

typedef struct {
    const Attention *operation;
    int64_t group_size;
    Scratch scratch;
} Work;

typedef struct {
    const Head *head;
    ScoreRules rules;
    Prefetcher prefetcher;
    Range queries;
    float *queries_by_channel;
    Matrix sums;   // [queries, size]: of the values so far, times their weights
    Matrix values; // [KEYS, size]
    Matrix scores; // a tile

    // A weight is 2^(score - peak), and `totals` are their sums so far.
    Vector peaks[MAX_GROUP / LANES], totals[MAX_GROUP / LANES];
    RowKeys row_keys[MAX_GROUP / LANES];
} Group;

static int64_t largest_group(const Heads *qkv) {
    int64_t size = MAX_GROUP;
    while (size > QUERIES && size * qkv->head_size > GROUP_FLOATS)
        size /= 2;
    return size;
}

static int64_t workspace_floats(const Heads *qkv) {
    int64_t queries = largest_group(qkv);
    return (2 * queries + KEYS) * copy_stride(qkv->head_size) + KEYS * QUERIES +
           scores_workspace_floats(queries, qkv->sequence_length);
}

static void open_group(Group *group, const Head *head, Range queries, float *workspace) {
    int64_t rows = round_up(queries.count, QUERIES), stride = copy_stride(head->size);
    group->head = head;
    group->queries = queries;
    group->queries_by_channel = carve(&workspace, rows, stride).data;
    group->sums = carve(&workspace, rows, stride);
    group->values = carve(&workspace, KEYS, stride);
    group->scores = carve(&workspace, KEYS, QUERIES);
    group->rules = scores_open(head, queries, range_between(0, queries.end), workspace);
    group->prefetcher = (Prefetcher){0};
    head_row_keys(head, queries, group->row_keys);
}

static void open_block(Group *group, int64_t index) {
    const Head *head = group->head;
    Range queries = piece_of(group->queries, index, QUERIES);
    int64_t first = index * QUERIES;
    head_copy_by_channel(head, by_channel_from(head, group->queries_by_channel, first),
                         from_row(head->values.query, queries.first), queries.count,
                         head->scale * LOG2_E);
    clear_rows(from_row(group->sums, first), queries.count);
    for (int64_t v = first / LANES; v * LANES < first + queries.count; v++) {
        group->peaks[v] = splat(-FLT_MAX); // finite, since a whole tile may be hidden from a query
        group->totals[v] = splat(0);
    }
    prefetch_rows(&group->prefetcher, FETCH_QUERIES, head->values.query,
                  piece_of(group->queries, index + 1, QUERIES), head->size);
}

// Raises those peaks of vector `v` that `highest` passes by more than HEADROOM, and shrinks what
// was summed under them. After a query's first tile, that is seldom.
static void raise_peaks(Group *group, int64_t v, Vector highest) {
    Vector peak = group->peaks[v];
    Mask passed = highest > peak + (float)HEADROOM;
    if (sum_lanes(choose(passed, splat(1), splat(0))) == 0)
        return;
    Vector shrink = choose(passed, power_of_two(peak - highest), splat(1));
    for (int lane = 0; lane < LANES; lane++)
        if (passed[lane] && group->totals[v][lane] != 0) {
            float *row = from_row(group->sums, v * LANES + lane).data;
            scale_floats(row, row, shrink[lane], group->head->size);
        }
    group->peaks[v] = choose(passed, highest, peak);
    group->totals[v] *= shrink;
}

// Turns the scores of vector `v` of the queries into weights after dropout.
ALWAYS_INLINE void weigh_column(Group *group, int64_t v, Range keys, float *scores,
                                float probability) {
    Vector peak = group->peaks[v], total = splat(0);
    for (int64_t key = keys.first; key < keys.end; key++, scores += QUERIES) {
        Vector weight = power_of_two(load(scores) - peak);
        total += weight;
        if (probability > 0)
            weight *= key_dropout(probability, &group->row_keys[v], key);
        store(scores, weight);
    }
    group->totals[v] += total;
}

// The peaks come first, so that no column's weights wait for them.
static void weigh_tile(Group *group, Tile tile) {
    float probability = group->head->dropout.probability, *scores = group->scores.data;
    int64_t first = (tile.queries.first - group->queries.first) / LANES;
    int64_t vectors = tile_width(tile) / LANES;
    for (int64_t v = 0; v < vectors; v++)
        raise_peaks(group, first + v, column_peaks(scores + v * LANES, tile.keys.count, QUERIES));
    for (int64_t v = 0; v < vectors; v++)
        if (probability > 0)
            weigh_column(group, first + v, tile.keys, scores + v * LANES, probability);
        else
            weigh_column(group, first + v, tile.keys, scores + v * LANES, 0);
}

static void attend_tile(Group *group, Tile tile) {
    const Head *head = group->head;
    int64_t query = tile.queries.first - group->queries.first;
    multiply_prefetching(&group->prefetcher,
                         &(Matmul){.result = group->scores,
                                   .left = from_row(head->values.key, tile.keys.first),
                                   .right = by_channel_from(head, group->queries_by_channel, query),
                                   .rows = tile.keys.count,
                                   .columns = tile_width(tile),
                                   .depth = head->size});
    scores_adjust(&group->rules, tile, group->scores.data);
    weigh_tile(group, tile);
    multiply_prefetching(&group->prefetcher,
                         &(Matmul){.result = from_row(group->sums, query),
                                   .left = transposed(group->scores),
                                   .right = from_row(group->values, tile.keys.first % KEYS),
                                   .rows = tile.queries.count,
                                   .columns = head->size,
                                   .depth = tile.keys.count,
                                   .accumulate = true});
}

static void finish_queries(const Group *group, Range queries) {
    const Head *head = group->head;
    for (int64_t query = queries.first; query < queries.end; query++) {
        int64_t i = query - group->queries.first;
        scale_floats(from_row(head->values.output, query).data, from_row(group->sums, i).data,
                     1 / group->totals[i / LANES][i % LANES], head->size);
    }
    for (int64_t query = queries.first; query < queries.end; query++) {
        int64_t i = query - group->queries.first;
        head->log_sum_exp[query] =
            group->peaks[i / LANES][i % LANES] / LOG2_E + logf(group->totals[i / LANES][i % LANES]);
    }
}

// Queries are opened at the first block of keys, and finished at the one that holds their own.
static void attend_keys(Group *group, Range keys) {
    const Head *head = group->head;
    Range finishing = range_between(max_i64(keys.first, group->queries.first), keys.end), queries;
    prefetch_rows(&group->prefetcher, FETCH_KEYS, head->values.key,
                  range_from(keys.end, KEYS, group->queries.end), 2 * head->size);
    prefetch_rows(&group->prefetcher, FETCH_OUTPUTS, head->values.output, finishing, head->size);
    bool copied = false;
    for (int64_t i = 0; (queries = piece_of(group->queries, i, QUERIES)).count > 0; i++) {
        if (keys.first == 0)
            open_block(group, i);
        for (Tile tile = {0}; scores_next_tile(&group->rules, queries, keys, &tile);) {
            if (!copied)
                head_copy_rows(head, group->values, head->values.value, keys);
            copied = true;
            attend_tile(group, tile);
        }
    }
    finish_queries(group, finishing);
}

// The last queries see the most keys, so their groups go first.
static void attend_group(const void *context, int64_t task, int thread) {
    const Work *work = context;
    int64_t heads = work->operation->log_sum_exp.rows;
    int64_t length = work->operation->qkv.sequence_length;
    Range queries =
        range_of((length - 1) / work->group_size - task / heads, work->group_size, length);
    Head head = head_open(work->operation, task % heads);
    Group group;
    open_group(&group, &head, queries, thread_workspace(work->scratch, thread));
    for (int64_t i = 0; i * KEYS < queries.end; i++)
        attend_keys(&group, range_of(i, KEYS, queries.end));
}

void KERNEL(attention_forward)(Backend *backend, const Attention *operation) {
    const Heads *qkv = &operation->qkv;
    int64_t heads = operation->log_sum_exp.rows, length = qkv->sequence_length;
    // The longest task, of size * length scores, should be within a thread's share of them all.
    int64_t size = largest_group(qkv), threads = ((CpuBackend *)backend)->threads;
    while (size > MIN_GROUP && size * threads > heads * length / 2)
        size /= 2;
    Work work = {operation, size, scratch_claim(backend, 0, workspace_floats(qkv))};
    run_tasks(backend, heads * divide_up(length, size), attend_group, &work);
}
