// The ZeRO state: where a rank's weights and gradients live, and how data parallelism keeps them in
// step.
//
// Each bucket is divided into a share for each data rank. ZeRO's stage says what a rank keeps of
// the others' shares: at 0 everything; from 1 not the optimizer's state; from 2 not the gradients;
// and at 3 not the weights. What it does not keep passes through a few buffers, a bucket at a time.
// From stage 1, a bucket's weights are all-gathered while the layer before it computes, and at
// every stage its gradient is reduced while the next one does.
//
// Passing through a buffer costs a collective for every micro-batch. A rank may instead keep the
// whole gradients, or the whole weights, *live* through a step, and then moves them once.
//
// A frozen bucket has no gradient and no optimizer state, and so is divided only at stage 3.
//
// With hybrid sharding, that happens within each GROUP_SHARDS, and once a step the groups
// all-reduce what they have kept. Under expert parallelism, the experts' buckets are divided among
// the ranks that have the same experts.
#ifndef NEOX_ENGINE_ZERO_H
#define NEOX_ENGINE_ZERO_H

#include "model/model.h"

typedef struct {
    const Bucket *bucket;
    GroupKind sharers;  // the ranks that divide it
    GroupKind replicas; // and those that have the same part of it
    int stage;          // 0 if there is no rank to share with
    Span share;         // which this data rank alone counts and saves
    Span updated;   // by this rank: its group's share, or everything if the bucket is not divided
    Variable whole; // as the model sees it
    Variable kept;  // the `updated` part, which is always there
    int buffer;
    bool is_gathered; // whole.value is up to date, or will be once `gathering` is done
    Ticket gathering;
} ZeroBucket;

// What buckets take turns in. It has only the tensors that the stage calls for.
typedef struct {
    Tensor weights, gradient;
    Tensor narrow;   // the gradient in 16 bits, if that is how it travels
    Tensor incoming; // for an ordered sum, each rank's term of this one's share
    ZeroBucket *has_weights;
    const ZeroBucket *is_reducing;
    bool is_tied_head; // what is being reduced is the head's term of the embedding's gradient
    Ticket reduction;
} ZeroBuffer;

// For each kind of bucket, odd and even layers take turns, so that one's buffer can be busy while
// the other's is in use. The vocabulary's are too large for that, and have one.
enum {
    BUFFER_COUNT = 2 * BUCKET_KINDS
};

typedef struct {
    const Shards *shards;
    Model *model;
    int stage;               // of all but the experts' buckets
    bool is_ordered;         // see zero_gradients.h
    bool has_live_gradients; // which changes the order of their sums, so the config alone decides
    bool has_live_weights;   // which changes no bit; it may change, before another zero_place
    DType reduction_dtype;   // f32 if there is none
    ZeroBucket *buckets;
    ZeroBuffer buffers[BUFFER_COUNT];
    Tensor shared_gradient; // where the blocks add up the gradients of their copies of one tensor
    // For ordered sums: a tied head's part of its share, and a row for each tensor rank's term.
    Tensor head_gradient, tensor_terms;
} ZeroState;

// The model must outlive it.
ZeroState zero_create(Model *model, const ParameterTable *table, const Config *config);
void zero_free(ZeroState *zero);

// Takes its tensors from the plan, and binds the model to them.
void zero_place(ZeroState *zero, MemoryPlan *plan);

// Before each of the model's steps. `next` is the step after, if it is known.
void zero_gather_weights(ZeroState *zero, LayerStep step, const LayerStep *next);

// After the kept weights have changed, and their gradients have been cleared. The rest of the
// weights follow when a layer next needs them.
void zero_publish_weights(ZeroState *zero);

// Part of a bucket, within a tensor that holds its `updated` elements.
static inline Tensor zero_view(const ZeroBucket *bucket, Tensor kept, Span part) {
    return tensor_view(kept, part.begin - bucket->updated.begin, 1, span_length(part));
}

static inline const Comm *zero_comm(const ZeroState *zero) {
    return zero->model->settings.comm;
}

static inline bool zero_has_gradient(const ZeroState *zero, const ZeroBucket *bucket) {
    return !zero->model->settings.forward_only && !bucket->bucket->is_frozen;
}

// Whether each micro-batch's gradient is made in a buffer, and then added to the kept one.
static inline bool zero_buffers_gradient(const ZeroState *zero, const ZeroBucket *bucket) {
    return (bucket->stage >= 2 && !zero->has_live_gradients) || zero->is_ordered;
}

// The share of the rank that is number `member` in the bucket's group.
static inline Span zero_share_of(const ZeroState *zero, const ZeroBucket *bucket, int member) {
    const Group *groups = zero_comm(zero)->groups;
    int sharers = groups[bucket->sharers].size, replicas = groups[bucket->replicas].size;
    return span_share(bucket->bucket->extent, member % sharers * replicas + member / sharers,
                      (int64_t)sharers * replicas);
}

#endif
