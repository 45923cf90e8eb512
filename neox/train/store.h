// Where a rank's weights and gradients live, and how data parallelism keeps them in step.
//
// Each unit is divided into a share for each data rank. ZeRO's stage says what a rank keeps of the
// others' shares: at 0 everything; from 1 not the optimizer's state; from 2 not the gradients; and
// at 3 not the weights. What it does not keep passes through a few buffers, a unit at a time, while
// the layer next to it computes. A unit is also the bucket in which gradients are reduced.
//
// With hybrid sharding, that happens within each GROUP_SHARDS, and once a step the groups add up
// what they have kept.
#ifndef NEOX_TRAIN_STORE_H
#define NEOX_TRAIN_STORE_H

#include "model/model.h"

typedef struct StoredUnit StoredUnit;

typedef struct {
    Tensor memory;
    const StoredUnit *holder; // whose weights are in it, or whose gradients are being reduced
    Ticket ticket;
} Buffer;

// Odd and even layers take turns, so that one's buffer can be busy while the other's is in use.
enum {
    BUFFER_VOCABULARY = 2,
    BUFFER_COUNT
};

struct StoredUnit {
    const Unit *unit;
    Span share;     // which this data rank alone counts and saves
    Span updated;   // by this rank's optimizer: its group's share, or at stage 0 everything
    Variable whole; // as the model sees it
    Variable kept;  // the `updated` part, which is always there
    int buffer;
};

typedef struct {
    const Shards *shards;
    Model *model;
    int stage; // 0 if there is no rank to share with
    StoredUnit *units;
    Buffer weight_buffers[BUFFER_COUNT], gradient_buffers[BUFFER_COUNT];
    Ticket last_reduction;
    Tensor shared_gradient; // where the blocks add up the gradients of their copies of one table
} Store;

// The shards and the model must outlive it.
Store store_create(const Shards *shards, Model *model, int64_t zero_stage);
void store_free(Store *store);

// Takes its tensors from the plan, and binds the model to them.
void store_place(Store *store, MemoryPlan *plan);

// Around each of the model's steps. `next` is the step after, if it is known. Gradients are `final`
// in the batch's last micro-batch.
void store_before_step(Store *store, LayerStep step, const LayerStep *next);
void store_after_step(Store *store, LayerStep step, bool final);

// After the last backward pass: makes each unit's kept gradient that of the whole batch.
void store_complete_gradients(Store *store);

// After the kept weights have changed, and their gradients have been cleared: updates the rest.
void store_publish_weights(Store *store);

// Part of a unit, within a tensor that holds its `updated` elements.
Tensor store_view(const StoredUnit *unit, Tensor kept, Span part);

#endif
