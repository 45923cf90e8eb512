#include "train/store.h"

#include <stdlib.h>

#include "base/memory.h"

static const Comm *comm_of(const Store *store) {
    return store->model->settings.comm;
}

Store store_create(const Shards *shards, Model *model, int64_t zero_stage) {
    const Group *groups = model->settings.comm->groups;
    Group data = groups[GROUP_DATA], sharers = groups[GROUP_SHARDS], copies = groups[GROUP_COPIES];
    Store store = {shards, model, sharers.size > 1 ? (int)zero_stage : 0,
                   memory_new(shards->unit_count, sizeof(StoredUnit))};
    for (int64_t i = 0; i < shards->unit_count; i++) {
        const Unit *unit = &shards->units[i];
        store.units[i] = (StoredUnit){
            unit, span_share(unit->extent, sharers.rank * copies.size + copies.rank, data.size),
            store.stage > 0 ? span_share(unit->extent, sharers.rank, sharers.size)
                            : (Span){0, unit->extent},
            .buffer = unit->is_vocabulary ? BUFFER_VOCABULARY : unit->shards->layer % 2};
    }
    return store;
}

void store_free(Store *store) {
    free(store->units);
    *store = (Store){0};
}

Tensor store_view(const StoredUnit *unit, Tensor kept, Span part) {
    return tensor_view(kept, part.begin - unit->updated.begin, 1, span_length(part));
}

static void place_buffers(const Store *store, Buffer *buffers, MemoryPlan *plan, MemoryUse use,
                          DType dtype) {
    for (int buffer = 0; buffer < BUFFER_COUNT; buffer++) {
        int64_t extent = 0;
        for (int64_t i = 0; i < store->shards->unit_count; i++)
            if (store->units[i].buffer == buffer)
                extent = max_i64(extent, store->units[i].unit->extent);
        buffers[buffer] = (Buffer){memory_plan_take(plan, use, dtype, 1, extent)};
    }
}

// With `buffers`, the whole passes through one of them, and only the kept part has a place of its
// own.
static void place_unit(const StoredUnit *unit, const Buffer *buffers, MemoryPlan *plan,
                       MemoryUse use, DType dtype, Tensor *whole, Tensor *kept) {
    int64_t extent = unit->unit->extent, length = span_length(unit->updated);
    *whole = buffers ? tensor_view(buffers[unit->buffer].memory, 0, 1, extent)
                     : memory_plan_take(plan, use, dtype, 1, extent);
    *kept = buffers ? memory_plan_take(plan, use, dtype, 1, length)
                    : tensor_view(*whole, unit->updated.begin, 1, length);
}

void store_place(Store *store, MemoryPlan *plan) {
    DType precision = store->model->settings.precision;
    Buffer *weights = store->stage >= 3 ? store->weight_buffers : NULL;
    bool learns = !store->model->settings.forward_only;
    Buffer *gradients = learns && store->stage >= 2 ? store->gradient_buffers : NULL;
    if (weights)
        place_buffers(store, weights, plan, MEMORY_WEIGHTS, precision);
    if (gradients)
        place_buffers(store, gradients, plan, MEMORY_GRADIENTS, DTYPE_F32);
    for (StoredUnit *unit = store->units; unit < store->units + store->shards->unit_count; unit++) {
        place_unit(unit, weights, plan, MEMORY_WEIGHTS, precision, &unit->whole.value,
                   &unit->kept.value);
        if (learns)
            place_unit(unit, gradients, plan, MEMORY_GRADIENTS, DTYPE_F32, &unit->whole.gradient,
                       &unit->kept.gradient);
        model_bind(store->model, unit->unit, unit->whole);
    }
    const ModelConfig *config = store->model->settings.config;
    if (learns && config->pos_emb == POSITION_KIND_RPE)
        store->shared_gradient = memory_plan_take(
            plan, MEMORY_GRADIENTS, DTYPE_F32, config->rpe_num_buckets,
            config->num_attention_heads / comm_of(store)->groups[GROUP_TENSOR].size);
}

// At most two, followed by NULL.
typedef struct {
    const StoredUnit *of[3];
} UnitList;

static UnitList units_of(const Store *store, int64_t layer) {
    LayerUnits indices = store->shards->layers[layer];
    UnitList list = {{NULL}};
    int count = 0;
    if (indices.own >= 0)
        list.of[count++] = &store->units[indices.own];
    if (indices.vocabulary >= 0)
        list.of[count++] = &store->units[indices.vocabulary];
    return list;
}

// The embedding's gradient depends on none of its weights but a projection's.
static UnitList weights_for(const Store *store, const LayerStep *step) {
    if (step && step->action == LAYER_WEIGHT_GRADIENTS)
        return (UnitList){{NULL}};
    if (step && (step->layer > 0 || step->action != LAYER_BACKWARD))
        return units_of(store, step->layer);
    bool projects = step && model_projects_embedding(store->model->settings.config);
    return (UnitList){{projects ? &store->units[store->shards->layers[0].own] : NULL}};
}

static void start_gathering(Store *store, const StoredUnit *unit) {
    Buffer *buffer = &store->weight_buffers[unit->buffer];
    if (buffer->holder == unit)
        return;
    buffer->holder = unit;
    buffer->ticket = comm_start(comm_of(store), (Collective){ALL_GATHER, GROUP_SHARDS,
                                                             unit->whole.value, unit->kept.value});
}

static void gather_weights(Store *store, LayerStep step, const LayerStep *next) {
    UnitList now = weights_for(store, &step), later = weights_for(store, next);
    bool in_use[BUFFER_COUNT] = {false};
    for (int i = 0; now.of[i]; i++) {
        start_gathering(store, now.of[i]);
        in_use[now.of[i]->buffer] = true;
    }
    for (int i = 0; later.of[i]; i++)
        if (!in_use[later.of[i]->buffer])
            start_gathering(store, later.of[i]);
    for (int i = 0; now.of[i]; i++)
        comm_wait(comm_of(store), store->weight_buffers[now.of[i]->buffer].ticket);
}

// Adds a finished reduction to its unit's kept gradient, which frees the buffer.
static void drain(Store *store, Buffer *buffer) {
    const StoredUnit *unit = buffer->holder;
    if (!unit)
        return;
    const Comm *comm = comm_of(store);
    comm_wait(comm, buffer->ticket);
    Accumulate sum = {unit->kept.gradient, comm_share(comm, GROUP_SHARDS, unit->whole.gradient)};
    comm->backend->run->accumulate(comm->backend, &sum);
    buffer->holder = NULL;
}

static bool adds_to_gradients(LayerStep step) {
    return step.action == LAYER_BACKWARD || step.action == LAYER_WEIGHT_GRADIENTS;
}

void store_before_step(Store *store, LayerStep step, const LayerStep *next) {
    if (store->stage >= 3)
        gather_weights(store, step, next);
    UnitList units = units_of(store, step.layer);
    for (int i = 0; store->stage >= 2 && adds_to_gradients(step) && units.of[i]; i++) {
        drain(store, &store->gradient_buffers[units.of[i]->buffer]);
        backend_clear(comm_of(store)->backend, units.of[i]->whole.gradient);
    }
}

static void start_reducing(Store *store, const StoredUnit *unit) {
    CollectiveKind kind = store->stage == 0 ? ALL_REDUCE : REDUCE_SCATTER;
    store->last_reduction =
        comm_start(comm_of(store), (Collective){kind, GROUP_SHARDS, unit->whole.gradient});
    if (store->stage >= 2) {
        store->gradient_buffers[unit->buffer].holder = unit;
        store->gradient_buffers[unit->buffer].ticket = store->last_reduction;
    }
}

void store_after_step(Store *store, LayerStep step, bool final) {
    UnitList units = units_of(store, step.layer);
    final &= !model_step_defers(store->model, step);
    for (int i = 0; adds_to_gradients(step) && units.of[i]; i++) {
        bool embedding_is_to_come =
            step.layer > 0 && units.of[i] - store->units == store->shards->layers[0].vocabulary;
        if (store->stage >= 2 || (final && !embedding_is_to_come))
            start_reducing(store, units.of[i]);
    }
}

// Some gradients are partial on account of the other two kinds of parallelism.
static void complete_shard(const Store *store, const StoredUnit *unit, const Shard *shard) {
    const ModelSettings *settings = &store->model->settings;
    Tensor gradient =
        store_view(unit, unit->kept.gradient, span_overlap(shard->place, unit->updated));
    ParameterRole role = shard->parameter->role;
    if (gradient.columns == 0)
        return;
    if (role == ROLE_WORD_EMBEDDINGS && !settings->config->no_weight_tying)
        comm_run(settings->comm, (Collective){ALL_REDUCE, GROUP_ENDS, gradient});
    if (parameter_gradient_is_partial(shard->parameter, settings->sequence_parallel))
        comm_run(settings->comm, (Collective){ALL_REDUCE, GROUP_TENSOR, gradient});
}

// Adds the gradient of each copy of the shared table to the total, or replaces it with the total.
static void visit_shared_copies(const Store *store, bool collecting) {
    Backend *backend = comm_of(store)->backend;
    for (const StoredUnit *unit = store->units; unit < store->units + store->shards->unit_count;
         unit++) {
        const Shard *shard = &unit->unit->shards[unit->unit->count - 1];
        Span part = span_overlap(shard->place, unit->updated);
        if (shard->parameter->role != ROLE_DISTANCE_TABLE || span_length(part) == 0)
            continue;
        Tensor own = store_view(unit, unit->kept.gradient, part);
        Tensor total =
            tensor_view(store->shared_gradient, part.begin - shard->place.begin, 1, own.columns);
        if (!collecting)
            backend_clear(backend, own);
        backend->run->accumulate(backend, collecting ? &(Accumulate){total, own}
                                                     : &(Accumulate){own, total});
    }
}

static void complete_shared_table(const Store *store) {
    backend_clear(comm_of(store)->backend, store->shared_gradient);
    visit_shared_copies(store, true);
    comm_run(comm_of(store), (Collective){ALL_REDUCE, GROUP_PIPELINE, store->shared_gradient});
    visit_shared_copies(store, false);
}

void store_complete_gradients(Store *store) {
    comm_wait(comm_of(store), store->last_reduction);
    for (int buffer = 0; buffer < BUFFER_COUNT; buffer++)
        drain(store, &store->gradient_buffers[buffer]);
    for (const StoredUnit *unit = store->units; unit < store->units + store->shards->unit_count;
         unit++) {
        comm_run(comm_of(store), (Collective){ALL_REDUCE, GROUP_COPIES, unit->kept.gradient});
        for (int i = 0; i < unit->unit->count; i++)
            complete_shard(store, unit, &unit->unit->shards[i]);
    }
    if (tensor_present(store->shared_gradient))
        complete_shared_table(store);
}

void store_publish_weights(Store *store) {
    for (int buffer = 0; buffer < BUFFER_COUNT; buffer++)
        store->weight_buffers[buffer].holder = NULL;
    for (const StoredUnit *unit = store->units; unit < store->units + store->shards->unit_count;
         unit++) {
        if (store->stage == 1 || store->stage == 2)
            comm_run(comm_of(store), (Collective){ALL_GATHER, GROUP_SHARDS, unit->whole.value});
        if (store->stage == 1)
            backend_clear(comm_of(store)->backend, unit->whole.gradient);
    }
}
