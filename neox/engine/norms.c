#include "engine/norms.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

// `squares` has a run for each kind of state, one for the gradient, and then one number for the
// sum.
enum {
    OF_GRADIENT = STATE_KIND_COUNT,
    OF_GRADIENT_SUM,
};

enum {
    COPIED_ROW = 4096 // elements: a copy shares out its work by rows
};

static const Comm *comm_of(const Norms *norms) {
    return zero_comm(norms->optimizer->zero);
}

static int64_t index_of(const Norms *norms, int what, int64_t row) {
    return what * norms->table->count + row;
}

// The elements of a trained tensor that this rank alone counts.
typedef struct {
    int64_t bucket;
    int next_shard;
    int64_t row; // of the parameter table
    Span part;   // of the bucket; never empty
} Share;

// Start from {0}. False after the last.
static bool next_share(const Norms *norms, Share *share) {
    const ZeroState *zero = norms->optimizer->zero;
    for (; share->bucket < zero->shards->bucket_count; share->bucket++, share->next_shard = 0) {
        const ZeroBucket *bucket = &zero->buckets[share->bucket];
        while (!bucket->bucket->is_frozen && share->next_shard < bucket->bucket->count) {
            const Shard *shard = &bucket->bucket->shards[share->next_shard++];
            share->row = shard->parameter - norms->table->rows;
            share->part = span_overlap(shard->place, bucket->share);
            if (!shard->is_copy && span_length(share->part) > 0)
                return true;
        }
    }
    return false;
}

Norms norms_place(const LoggingConfig *keys, const ParameterTable *table,
                  const Optimizer *optimizer, MemoryPlan *device, MemoryPlan *host) {
    if (!keys->log_param_norm && !keys->log_grad_norm && !keys->log_optimizer_states &&
        !keys->log_gradient_noise_scale)
        return (Norms){0};
    Norms norms = {keys, table, optimizer};
    int64_t count = index_of(&norms, OF_GRADIENT_SUM, 1), elements = 0;
    norms.squares = memory_plan_take(device, MEMORY_SCRATCH, DTYPE_F64, 1, count);
    norms.downloaded =
        (double *)memory_plan_take(host, MEMORY_SCRATCH, DTYPE_F64, 1, count).address;
    norms.frozen =
        (double *)memory_plan_take(host, MEMORY_SCRATCH, DTYPE_F64, 1, table->count).address;
    for (Share share = {0}; keys->log_gradient_noise_scale && next_share(&norms, &share);)
        elements += span_length(share.part);
    if (elements > 0)
        norms.gradient_sum = memory_plan_take(device, MEMORY_GRADIENTS, DTYPE_F32, 1, elements);
    return norms;
}

static bool add_frozen_squares(const Norms *norms, const ModelState *state, StateChunk chunk,
                               Error *error) {
    const Holding *holding = &state->holdings[chunk.holding];
    for (chunk.first = holding->range.begin; chunk.first < holding->range.end;
         chunk.first += chunk.count) {
        chunk.count = min_i64(TENSOR_CHUNK_ELEMENTS, holding->range.end - chunk.first);
        if (!state->transfer(state->context, &chunk, error))
            return false;
        double squares = 0;
        for (int64_t i = 0; i < chunk.count; i++)
            squares += (double)chunk.values[i] * chunk.values[i];
        norms->frozen[holding->row] += squares;
    }
    return true;
}

bool norms_measure_frozen(const Norms *norms, const ModelState *state, Error *error) {
    if (!norms_are_measured(norms) || !norms->keys->log_param_norm)
        return true;
    StateChunk chunk = {.holding = state->holding_count - state->frozen_count,
                        .values = memory_new(TENSOR_CHUNK_ELEMENTS, sizeof(float))};
    bool ok = true;
    for (; ok && chunk.holding < state->holding_count; chunk.holding++)
        ok = add_frozen_squares(norms, state, chunk, error);
    free(chunk.values);
    const Comm *comm = comm_of(norms);
    Tensor squares = tensor_view(norms->squares, 0, 1, norms->table->count);
    backend_upload(comm->backend, squares, norms->frozen);
    comm_run(comm, (Collective){ALL_REDUCE, GROUP_WORLD, squares});
    backend_download(comm->backend, norms->frozen, squares);
    return comm_synchronize(comm, error) && ok;
}

static void add_squares(const Norms *norms, int what, int64_t row, Tensor values) {
    Backend *backend = comm_of(norms)->backend;
    Tensor total = tensor_view(norms->squares, index_of(norms, what, row), 1, 1);
    backend->run->sum_squares(backend, &(SumSquares){values, total});
}

static void add_to_sum(const Norms *norms, int64_t offset, Tensor gradient) {
    Backend *backend = comm_of(norms)->backend;
    for (int64_t done = 0; done < gradient.columns;) {
        int64_t columns = min_i64(COPIED_ROW, gradient.columns - done);
        int64_t rows = (gradient.columns - done) / columns;
        Copy copy = {.destination = {tensor_view(norms->gradient_sum, offset + done, rows, columns),
                                     .row_stride = columns},
                     .source = {tensor_view(gradient, done, rows, columns), .row_stride = columns},
                     .blocks = 1,
                     .rows = rows,
                     .columns = columns,
                     .scale = norms->gradient_scale,
                     .accumulates = true};
        backend->run->copy(backend, &copy);
        done += rows * columns;
    }
}

void norms_before_update(const Norms *norms) {
    if (!norms_are_measured(norms))
        return;
    backend_clear(comm_of(norms)->backend, norms->squares);
    bool sums = tensor_present(norms->gradient_sum);
    int64_t offset = 0;
    for (Share share = {0}; next_share(norms, &share); offset += span_length(share.part)) {
        const ZeroBucket *bucket = &norms->optimizer->zero->buckets[share.bucket];
        Tensor gradient = zero_view(bucket, bucket->kept.gradient, share.part);
        if (norms->keys->log_grad_norm)
            add_squares(norms, OF_GRADIENT, share.row, gradient);
        if (sums)
            add_to_sum(norms, offset, gradient);
    }
    if (sums)
        add_squares(norms, OF_GRADIENT_SUM, 0, norms->gradient_sum);
}

// Offloaded state comes back through the optimizer's own pieces, which the update is done with.
static void add_state_squares(const Norms *norms, const Share *share, StateKind kind) {
    const Optimizer *optimizer = norms->optimizer;
    const Bucket *bucket = optimizer->zero->buckets[share->bucket].bucket;
    Tensor state =
        optimizer_state(optimizer, &bucket->shards[share->next_shard - 1], kind, share->part);
    if (!tensor_present(state))
        return;
    if (!optimizer_keeps_on_host(optimizer, kind)) {
        add_squares(norms, kind, share->row, state);
        return;
    }
    Tensor workspace = optimizer->pieces[kind];
    for (int64_t done = 0; done < state.columns; done += workspace.columns) {
        Tensor piece =
            tensor_view(workspace, 0, 1, min_i64(workspace.columns, state.columns - done));
        backend_upload(comm_of(norms)->backend, piece, (const float *)state.address + done);
        add_squares(norms, kind, share->row, piece);
    }
}

void norms_after_update(const Norms *norms) {
    if (!norms_are_measured(norms))
        return;
    const LoggingConfig *keys = norms->keys;
    for (Share share = {0}; next_share(norms, &share);)
        for (int kind = 0; kind < optimizer_state_kinds(norms->optimizer->config); kind++)
            if (kind == STATE_WEIGHTS ? keys->log_param_norm : keys->log_optimizer_states)
                add_state_squares(norms, &share, kind);
    comm_run(comm_of(norms), (Collective){ALL_REDUCE, GROUP_WORLD, norms->squares});
    backend_download(comm_of(norms)->backend, norms->downloaded, norms->squares);
}

double norms_of_gradient(const Norms *norms, int64_t row) {
    return sqrt(norms->downloaded[index_of(norms, OF_GRADIENT, row)]) * norms->gradient_scale;
}

double norms_of_state(const Norms *norms, int64_t row, StateKind kind) {
    return sqrt(norms->table->rows[row].is_frozen ? norms->frozen[row]
                                                  : norms->downloaded[index_of(norms, kind, row)]);
}

double norms_of_gradient_sum(const Norms *norms) {
    return sqrt(norms->downloaded[index_of(norms, OF_GRADIENT_SUM, 0)]);
}

void norms_clear_gradient_sum(const Norms *norms) {
    if (tensor_present(norms->gradient_sum))
        backend_clear(comm_of(norms)->backend, norms->gradient_sum);
}
