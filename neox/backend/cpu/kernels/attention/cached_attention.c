// A query at a time: each has keys of its own, so there is no matmul to make of them.
//
// A query's keys are taken in segments, by their positions alone, and the segments' summaries are
// then merged. Where there are fewer queries than threads, each segment is a task.
#include <float.h>
#include <math.h>

#include "backend/cpu/kernels/attention/scores.h"
#include "backend/cpu/ranges.h"
#include "backend/heads.h"
#include "backend/softcap.h"

enum {
    SEGMENT = 256,
    MAX_TOKENS_PER_TASK = 8,
    VALUE_VECTORS = 4, // of a head's output, summed in registers
};

static int32_t integer_at(Tensor tensor, int64_t index) {
    return ((const int32_t *)tensor.address)[index];
}

static void remember_rows(const void *context, Range rows, int thread) {
    (void)thread;
    const CachedAttention *operation = context;
    const Heads *qkv = &operation->qkv;
    for (int64_t token = rows.first; token < rows.end; token++) {
        int64_t slot = integer_at(operation->slots, token);
        for (int64_t key = 0; slot >= 0 && key < qkv->key_heads; key++)
            memcpy(row_of(operation->cache,
                          cache_row(qkv, slot, key) + integer_at(operation->positions, token)),
                   row_of(qkv->packed.value, token) + key_column(qkv, key),
                   2 * qkv->head_size * sizeof(float));
    }
}

// One head of one token.
typedef struct {
    const CachedAttention *operation;
    int64_t token, head, position;
    Range keys;          // that it may see; none, for padding
    const float *cached; // its slot's keys and values
} Query;

// Of one segment. A weight is 2^(score - peak).
typedef struct {
    float peak, total; // the largest score, in units of log2, and the sum of the weights
    float sums[];      // of the values, times their weights
} Summary;

static int64_t summary_floats(const Heads *qkv) {
    return round_up(sizeof(Summary) / sizeof(float) + qkv->head_size, LANES);
}

static Summary *summary_of(const Query *query, float *summaries, int64_t segment) {
    return (Summary *)(summaries + segment * summary_floats(&query->operation->qkv));
}

static Query query_of(const CachedAttention *operation, int64_t token, int64_t head) {
    const Heads *qkv = &operation->qkv;
    int64_t slot = integer_at(operation->slots, token);
    int64_t position = integer_at(operation->positions, token);
    int64_t first_row = cache_row(qkv, max_i64(slot, 0), head / heads_per_key(qkv));
    Query query = {.operation = operation,
                   .token = token,
                   .head = head,
                   .position = position,
                   .cached = row_of(operation->cache, first_row)};
    if (slot >= 0)
        query.keys = range_between(mask_first_key(&operation->mask, token, position), position + 1);
    return query;
}

static Range segments_of(const Query *query) {
    return range_between(query->keys.first / SEGMENT, divide_up(query->keys.end, SEGMENT));
}

// Fills in the scores, in units of log2, and returns the largest.
static float score_keys(const Query *query, Range keys, float *scores) {
    const CachedAttention *operation = query->operation;
    const Heads *qkv = &operation->qkv;
    const AttentionMask *mask = &operation->mask;
    const float *channels =
        row_of(qkv->packed.value, query->token) + query_column(qkv, query->head);
    const uint8_t *seen =
        tensor_present(mask->layout) ? mask_layout_row(mask, query->head, query->position) : NULL;
    float scale = scoring_scale(operation->scoring, qkv->head_size);
    float peak = -FLT_MAX; // finite, since a whole segment may be hidden
    for (int64_t key = keys.first; key < keys.end; key++) {
        float score = -INFINITY;
        if (!seen || seen[key / mask->block_size]) {
            float product = dot(channels, query->cached + key * 2 * qkv->head_size, qkv->head_size);
            float bias = distance_bias(&operation->bias, query->head, query->position - key);
            float cap = operation->scoring.softcap;
            score = cap > 0 ? softcap(product * scale, cap) : product * scale + bias;
        }
        scores[key - keys.first] = score *= LOG2_E;
        peak = score > peak ? score : peak;
    }
    return peak;
}

// Turns scores into weights, and returns their sum.
static float weigh_keys(float *scores, int64_t count, float peak) {
    Vector total = splat(0);
    for (int64_t i = 0; i < count; i += LANES) {
        Vector weights = power_of_two(load_some(scores + i, count - i) - peak);
        store_some(scores + i, weights, count - i);
        total += first_lanes(weights, count - i);
    }
    return sum_lanes(total);
}

static void mix_values(const Query *query, Range keys, const float *weights, float *output) {
    int64_t size = query->operation->qkv.head_size;
    for (int64_t first = 0; first < size; first += VALUE_VECTORS * LANES) {
        Vector sums[VALUE_VECTORS] = {{0}};
        for (int64_t key = keys.first; key < keys.end; key++) {
            const float *value = query->cached + (2 * key + 1) * size + first;
            float weight = weights[key - keys.first];
            if (weight == 0)
                continue;
            UNROLLED for (int v = 0; v < VALUE_VECTORS; v++) {
                if (first + v * LANES < size)
                    sums[v] += weight * load_some(value + v * LANES, size - first - v * LANES);
            }
        }
        UNROLLED for (int v = 0; v < VALUE_VECTORS; v++) {
            if (first + v * LANES < size)
                store_some(output + first + v * LANES, sums[v], size - first - v * LANES);
        }
    }
}

static void summarize(const Query *query, int64_t segment, float *summaries) {
    Range keys = range_between(max_i64(segment * SEGMENT, query->keys.first),
                               min_i64((segment + 1) * SEGMENT, query->keys.end));
    Summary *summary = summary_of(query, summaries, segment);
    float weights[SEGMENT];
    summary->peak = score_keys(query, keys, weights);
    summary->total = weigh_keys(weights, keys.count, summary->peak);
    mix_values(query, keys, weights, summary->sums);
}

static void merge(const Query *query, float *summaries) {
    int64_t size = query->operation->qkv.head_size;
    float *output = row_of(query->operation->output, query->token) + query->head * size;
    Range segments = segments_of(query);
    float peak = -FLT_MAX, total = 0;
    for (int64_t segment = segments.first; segment < segments.end; segment++)
        peak = fmaxf(peak, summary_of(query, summaries, segment)->peak);
    clear_floats(output, size);
    for (int64_t segment = segments.first; segment < segments.end; segment++) {
        const Summary *summary = summary_of(query, summaries, segment);
        float shrink = power_of_two(splat(summary->peak - peak))[0];
        total += summary->total * shrink;
        add_scaled_floats(output, summary->sums, shrink, size);
    }
    if (segments.count > 0)
        scale_floats(output, output, 1 / total, size);
}

typedef struct {
    const CachedAttention *operation;
    int64_t queries, tokens_per_task;
    Scratch scratch; // a workspace holds one query's summaries
} Work;

static void attend(const void *context, int64_t task, int thread) {
    const Work *work = context;
    const CachedAttention *operation = work->operation;
    int64_t heads = operation->qkv.heads;
    Range tokens = range_of(task / heads, work->tokens_per_task, operation->output.rows);
    float *summaries = thread_workspace(work->scratch, thread);
    for (int64_t token = tokens.first; token < tokens.end; token++) {
        Query query = query_of(operation, token, task % heads);
        Range segments = segments_of(&query);
        for (int64_t segment = segments.first; segment < segments.end; segment++)
            summarize(&query, segment, summaries);
        merge(&query, summaries);
    }
}

// With fewer queries than threads, each borrows the workspace that has its number.
static void summarize_segment(const void *context, int64_t task, int thread) {
    (void)thread;
    const Work *work = context;
    int64_t heads = work->operation->qkv.heads, number = task % work->queries;
    Query query = query_of(work->operation, number / heads, number % heads);
    Range segments = segments_of(&query);
    int64_t segment = segments.first + task / work->queries;
    if (segment < segments.end)
        summarize(&query, segment, thread_workspace(work->scratch, (int)number));
}

static void merge_segments(const void *context, int64_t task, int thread) {
    (void)thread;
    const Work *work = context;
    int64_t heads = work->operation->qkv.heads;
    Query query = query_of(work->operation, task / heads, task % heads);
    merge(&query, thread_workspace(work->scratch, (int)task));
}

static int64_t most_segments(const CachedAttention *operation) {
    int64_t most = 0;
    for (int64_t token = 0; token < operation->output.rows; token++) {
        Query query = query_of(operation, token, 0);
        most = max_i64(most, segments_of(&query).count);
    }
    return most;
}

void KERNEL(cached_attention)(Backend *backend, const CachedAttention *operation) {
    const Heads *qkv = &operation->qkv;
    int64_t threads = ((CpuBackend *)backend)->threads, tokens = operation->output.rows;
    int64_t workspace_floats = divide_up(qkv->sequence_length, SEGMENT) * summary_floats(qkv);
    Work work = {operation, tokens * qkv->heads,
                 .scratch = scratch_claim(backend, 0, workspace_floats)};
    run_ranges(backend, rows_of(operation->output), remember_rows, operation);
    int64_t segments = work.queries < threads && !backend->dry_run ? most_segments(operation) : 1;
    if (segments > 1) {
        run_tasks(backend, work.queries * segments, summarize_segment, &work);
        run_tasks(backend, work.queries, merge_segments, &work);
    } else {
        work.tokens_per_task = min_i64(divide_up(work.queries, 8 * threads), MAX_TOKENS_PER_TASK);
        run_tasks(backend, divide_up(tokens, work.tokens_per_task) * qkv->heads, attend, &work);
    }
}
