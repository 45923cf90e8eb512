#include "engine/zero.h"

#include <stdlib.h>

#include "base/memory.h"
#include "engine/device.h"

enum {
    TENSOR_TERMS_PIECE = 1 << 16
};

static ZeroBucket bucket_create(const ZeroState *zero, const Bucket *bucket, int stage) {
    const Group *groups = zero_comm(zero)->groups;
    GroupKind group = bucket_group(bucket->kind);
    bool is_dense = group != GROUP_EXPERT_DATA;
    bool is_odd = bucket->kind != BUCKET_VOCABULARY && bucket->shards->layer % 2;
    ZeroBucket result = {.bucket = bucket,
                         .sharers = is_dense ? GROUP_SHARDS : group,
                         .replicas = is_dense ? GROUP_REPLICAS : GROUP_SELF,
                         .updated = {0, bucket->extent},
                         .buffer = 2 * (int)bucket->kind + is_odd};
    Group sharers = groups[result.sharers];
    result.stage = sharers.size > 1 ? stage : 0;
    result.share = zero_share_of(zero, &result, groups[group].rank);
    if (result.stage >= (bucket->is_frozen ? 3 : 1))
        result.updated = span_share(bucket->extent, sharers.rank, sharers.size);
    return result;
}

// A micro-batch reads every weight twice, so no weight is reused at a greater distance than that.
static bool may_keep_weights(const ParallelConfig *parallel, const ParameterTable *table) {
    return table->elements <= parallel->max_live_parameters &&
           2 * table->elements <= parallel->max_reuse_distance;
}

ZeroState zero_create(Model *model, const ParameterTable *table, const Config *config) {
    const ParallelConfig *parallel = &config->parallel;
    const Shards *shards = model->settings.shards;
    const Group *groups = model->settings.comm->groups;
    bool learns = !model->settings.forward_only;
    bool reduces = learns && groups[GROUP_DATA_CONTEXT].size > 1;
    bool accumulates = reduces && config->training.gradient_accumulation_steps > 1;
    // Without gradients and an optimizer, the lower stages divide only what is not there.
    int stage = learns || parallel->zero_stage == 3 ? (int)parallel->zero_stage : 0;
    ZeroState zero = {
        .shards = shards,
        .model = model,
        .stage = groups[GROUP_SHARDS].size > 1 ? stage : 0,
        .is_ordered = learns && parallel->layout_invariant,
        .has_live_gradients = accumulates && stage >= 2 && !parallel->layout_invariant &&
                              table->trainable_elements <= parallel->max_live_gradients,
        .has_live_weights = accumulates && stage == 3 && may_keep_weights(parallel, table),
        .reduction_dtype =
            reduces ? dtype_of_precision(parallel->communication_data_type) : DTYPE_F32,
        .buckets = memory_new(shards->bucket_count, sizeof(ZeroBucket))};
    for (int64_t i = 0; i < shards->bucket_count; i++)
        zero.buckets[i] = bucket_create(&zero, &shards->buckets[i], stage);
    return zero;
}

void zero_free(ZeroState *zero) {
    free(zero->buckets);
    *zero = (ZeroState){0};
}

// Packing never makes a weight wider, nor turns one kind of 16 bits into another.
static DType weights_dtype(const ModelSettings *settings, BucketKind kind) {
    bool is_packed = kind == BUCKET_PACKED || kind == BUCKET_EXPERTS_PACKED;
    if (is_packed && settings->config->frozen_precision == FROZEN_PRECISION_NF4)
        return DTYPE_NF4;
    return is_packed && settings->precision == DTYPE_F32 ? DTYPE_BF16 : settings->precision;
}

static bool buffers_weights(const ZeroState *zero, const ZeroBucket *bucket) {
    return bucket->stage >= 3 && !zero->has_live_weights;
}

static void place_buffer(ZeroState *zero, int index, MemoryPlan *plan) {
    ZeroBuffer *buffer = &zero->buffers[index];
    const ZeroBucket *user = NULL; // they all have one stage
    int64_t extent = 0, trained = 0;
    for (int64_t i = 0; i < zero->shards->bucket_count; i++) {
        const ZeroBucket *bucket = &zero->buckets[i];
        if (bucket->buffer != index)
            continue;
        user = bucket;
        extent = max_i64(extent, bucket->bucket->extent);
        trained = max_i64(trained, zero_has_gradient(zero, bucket) ? bucket->bucket->extent : 0);
    }
    if (!user)
        return;
    BucketKind kind = user->bucket->kind;
    *buffer = (ZeroBuffer){0};
    if (buffers_weights(zero, user))
        buffer->weights = memory_plan_take(plan, MEMORY_WEIGHTS,
                                           weights_dtype(&zero->model->settings, kind), 1, extent);
    if (zero_buffers_gradient(zero, user))
        buffer->gradient = memory_plan_take(plan, MEMORY_GRADIENTS, DTYPE_F32, 1, trained);
    if (zero->reduction_dtype != DTYPE_F32)
        buffer->narrow =
            memory_plan_take(plan, MEMORY_GRADIENTS, zero->reduction_dtype, 1, trained);
    int ranks = zero_comm(zero)->groups[bucket_group(kind)].size;
    if (zero->is_ordered && ranks > 1)
        buffer->incoming =
            memory_plan_take(plan, MEMORY_GRADIENTS, DTYPE_F32, ranks - 1, trained / ranks);
}

// If there is a `buffer`, the whole passes through it, and only the kept part has a place of its
// own.
static void place_bucket(const ZeroBucket *bucket, Tensor buffer, MemoryPlan *plan, MemoryUse use,
                         DType dtype, Tensor *whole, Tensor *kept) {
    int64_t extent = bucket->bucket->extent, length = span_length(bucket->updated);
    if (tensor_present(buffer)) {
        *whole = tensor_view(buffer, 0, 1, extent);
        *kept = memory_plan_take(plan, use, dtype, 1, length);
    } else {
        *whole = memory_plan_take(plan, use, dtype, 1, extent);
        *kept = tensor_view(*whole, bucket->updated.begin, 1, length);
    }
}

// For the gradients of tensors that several layers use, or that the tensor ranks each have a term
// of.
static void place_partial_sums(ZeroState *zero, MemoryPlan *plan) {
    const Shards *shards = zero->shards;
    int64_t blocks = zero->model->settings.config->num_layers;
    int ranks = zero_comm(zero)->groups[GROUP_TENSOR].size;
    const Parameter *shared = shards->shared;
    if (shared && !shared->is_frozen) {
        int ways = shared->split_axis == SPLIT_AXIS_NONE ? 1 : ranks;
        zero->shared_gradient =
            memory_plan_take(plan, MEMORY_GRADIENTS, DTYPE_F32, zero->is_ordered ? blocks : 1,
                             parameter_elements(shared) / ways);
    }
    if (!zero->is_ordered)
        return;
    int64_t words = shards->layers[0].of[BUCKET_VOCABULARY];
    if (words >= 0 && words == shards->layers[blocks + 1].of[BUCKET_VOCABULARY] &&
        zero_has_gradient(zero, &zero->buckets[words]))
        zero->head_gradient = memory_plan_take(plan, MEMORY_GRADIENTS, DTYPE_F32, 1,
                                               span_length(zero->buckets[words].share));
    if (ranks > 2)
        zero->tensor_terms =
            memory_plan_take(plan, MEMORY_GRADIENTS, DTYPE_F32, ranks, TENSOR_TERMS_PIECE);
}

void zero_place(ZeroState *zero, MemoryPlan *plan) {
    for (int index = 0; index < BUFFER_COUNT; index++)
        place_buffer(zero, index, plan);
    for (int64_t i = 0; i < zero->shards->bucket_count; i++) {
        ZeroBucket *bucket = &zero->buckets[i];
        const ZeroBuffer *buffer = &zero->buffers[bucket->buffer];
        place_bucket(bucket, buffer->weights, plan, MEMORY_WEIGHTS,
                     weights_dtype(&zero->model->settings, bucket->bucket->kind),
                     &bucket->whole.value, &bucket->kept.value);
        if (zero_has_gradient(zero, bucket))
            place_bucket(bucket, buffer->gradient, plan, MEMORY_GRADIENTS, DTYPE_F32,
                         &bucket->whole.gradient, &bucket->kept.gradient);
        model_bind(zero->model, bucket->bucket, bucket->whole);
    }
    if (!zero->model->settings.forward_only)
        place_partial_sums(zero, plan);
}

// Followed by NULL.
typedef struct {
    ZeroBucket *of[BUCKET_KINDS + 1];
} BucketList;

// Those that a step reads and that are divided.
static BucketList weights_for(const ZeroState *zero, const LayerStep *step) {
    LayerBuckets indices = step ? model_step_weights(zero->model, *step) : NO_BUCKETS;
    BucketList list = {{NULL}};
    for (int kind = 0, count = 0; kind < BUCKET_KINDS; kind++) {
        ZeroBucket *bucket = indices.of[kind] < 0 ? NULL : &zero->buckets[indices.of[kind]];
        if (bucket && span_length(bucket->updated) < bucket->bucket->extent)
            list.of[count++] = bucket;
    }
    return list;
}

// Transports know nothing of NF4, and a gather only moves bits.
static Tensor as_words(Tensor tensor) {
    return tensor.dtype == DTYPE_NF4
               ? (Tensor){tensor.address, DTYPE_F32, 1, tensor_bytes(tensor) / 4}
               : tensor;
}

static void start_gathering(ZeroState *zero, ZeroBucket *bucket) {
    if (bucket->is_gathered)
        return;
    ZeroBuffer *buffer = &zero->buffers[bucket->buffer];
    if (buffers_weights(zero, bucket) && buffer->has_weights)
        buffer->has_weights->is_gathered = false;
    buffer->has_weights = bucket;
    bucket->is_gathered = true;
    bucket->gathering = comm_start(zero_comm(zero), (Collective){ALL_GATHER, bucket->sharers,
                                                                 as_words(bucket->whole.value),
                                                                 as_words(bucket->kept.value)});
}

void zero_gather_weights(ZeroState *zero, LayerStep step, const LayerStep *next) {
    BucketList now = weights_for(zero, &step), later = weights_for(zero, next);
    bool in_use[BUFFER_COUNT] = {false};
    for (int i = 0; now.of[i]; i++) {
        start_gathering(zero, now.of[i]);
        in_use[now.of[i]->buffer] = buffers_weights(zero, now.of[i]);
    }
    for (int i = 0; later.of[i]; i++)
        if (!in_use[later.of[i]->buffer])
            start_gathering(zero, later.of[i]);
    for (int i = 0; now.of[i]; i++) {
        comm_wait(zero_comm(zero), now.of[i]->gathering);
        now.of[i]->gathering = 0;
    }
}

void zero_publish_weights(ZeroState *zero) {
    for (ZeroBucket *bucket = zero->buckets; bucket < zero->buckets + zero->shards->bucket_count;
         bucket++) {
        bucket->is_gathered = false;
        if (bucket->stage >= 1 && zero_has_gradient(zero, bucket) &&
            !zero_buffers_gradient(zero, bucket))
            backend_clear(zero_comm(zero)->backend, bucket->whole.gradient);
    }
}
