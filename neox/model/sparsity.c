#include "model/sparsity.h"

#include <string.h>

#include "base/random.h"

typedef struct {
    const ModelConfig *model;
    int64_t head, number;
    uint8_t *seen;
} Row;

static void mark(const Row *row, int64_t first, int64_t end) {
    for (int64_t block = max_i64(first, 0); block < min_i64(end, row->number + 1); block++)
        row->seen[block] = 1;
}

// The window is centred on the row, so only half of it lies behind.
static void mark_sliding(const Row *row, int64_t window, int64_t otherwise) {
    mark(row, row->number - (window ? window : otherwise) / 2, row->number + 1);
}

// Floyd's way to draw without repeats. It must come first, while nothing else is marked.
static void mark_random(const Row *row, int64_t otherwise) {
    int64_t count = row->model->num_random_blocks < 0 ? otherwise : row->model->num_random_blocks;
    uint64_t key = random_at(random_at(random_named(0, "sparsity"), row->head), row->number);
    for (int64_t last = max_i64(row->number + 1 - count, 0); last <= row->number; last++) {
        int64_t block = (int64_t)(random_at(key, last) % (uint64_t)(last + 1));
        row->seen[row->seen[block] ? last : block] = 1;
    }
}

// Returns whether the row is itself one of them.
static bool mark_listed_globals(const Row *row) {
    IntList starts = row->model->global_block_indices, ends = row->model->global_block_ends;
    bool is_global = false;
    for (int64_t i = 0; i < starts.count; i++) {
        int64_t end = ends.count ? ends.items[i] : starts.items[i] + 1;
        mark(row, starts.items[i], end);
        is_global |= row->number >= starts.items[i] && row->number < end;
    }
    return is_global;
}

static void mark_fixed(const Row *row) {
    int64_t window = model_fixed_window(row->model), globals = row->model->num_global_blocks;
    int64_t offset = window - (1 + row->head % row->model->num_global_patterns) * globals;
    mark(row, row->number / window * window, row->number + 1);
    for (int64_t first = offset; first <= row->number; first += window)
        mark(row, first, first + globals);
}

static void mark_own_window(const Row *row) {
    IntList sizes = row->model->local_window_blocks;
    int64_t first = 0;
    for (int64_t i = 0; first + sizes.items[i] <= row->number; i = min_i64(i + 1, sizes.count - 1))
        first += sizes.items[i];
    mark(row, first, row->number + 1);
}

void sparsity_mark_row(const ModelConfig *model, AttentionKind kind, int64_t head, int64_t row,
                       uint8_t *seen) {
    Row own = {model, head, row, memset(seen, 0, row + 1)};
    int64_t sliding = model->num_sliding_window_blocks;
    if (kind == ATTENTION_KIND_LOCAL) {
        mark_sliding(&own, model->num_local_blocks ? model->num_local_blocks : sliding, 4);
    } else if (kind == ATTENTION_KIND_SPARSE_FIXED) {
        mark_fixed(&own);
    } else if (kind == ATTENTION_KIND_SPARSE_VARIABLE) {
        mark_random(&own, 0);
        mark_own_window(&own);
        mark_listed_globals(&own);
    } else if (kind == ATTENTION_KIND_BIGBIRD) {
        mark_random(&own, 1);
        mark_sliding(&own, sliding, 3);
        mark(&own, 0, model->num_global_blocks);
    } else {
        mark_sliding(&own, sliding, 3);
        if (mark_listed_globals(&own))
            mark(&own, 0, row);
    }
}
