// A copy of a rank's state in host memory, which can be saved while training goes on.
#ifndef NEOX_CHECKPOINT_SNAPSHOT_H
#define NEOX_CHECKPOINT_SNAPSHOT_H

#include "checkpoint/checkpoint.h"

// It must stay where it was created.
typedef struct {
    ModelState state; // gives the copy
    const ModelState *live;
    float *values;
    int64_t *offsets; // of each holding within one kind of state, and then of the next kind
} Snapshot;

int64_t snapshot_bytes(const ModelState *live);

// `live` must outlive it. The memory is really there when this returns.
bool snapshot_create(Snapshot *snapshot, const ModelState *live, Error *error);
void snapshot_free(Snapshot *snapshot); // harmless on {0} and after a failure

bool snapshot_take(Snapshot *snapshot, Error *error);

#endif
