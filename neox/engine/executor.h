// Follows a rank's schedule through one batch. It serves training and evaluation alike, and is the
// only loop over micro-batches.
#ifndef NEOX_ENGINE_EXECUTOR_H
#define NEOX_ENGINE_EXECUTOR_H

#include "engine/balance.h"
#include "engine/batch.h"
#include "engine/objectives/objective.h"
#include "engine/schedule.h"
#include "engine/zero_gradients.h"

typedef struct Executor Executor;

// One pass through a chunk.
typedef struct {
    Executor *executor;
    Pass pass;
    InstructionKind kind;
    bool still_in_place, final;
} Work;

enum {
    MAX_PASS_LENGTHS = 8, // that batches are trimmed to
    PASS_KINDS = 5,       // evaluation without adapters and with, then training's three
};

struct Executor {
    ZeroState *zero;
    const Comm *comm;
    PipelineShape shape;
    Schedule schedules[2]; // evaluation's, then training's
    int *slot_counts;      // for each chunk, enough for both
    Ticket **transfers;    // by chunk and slot: the last that read or wrote its tensors
    const Objective *objective;
    Balance *balance;

    // The caller may set these.
    double *losses;             // staging memory, to have each micro-batch's loss_sum apart
    bool (*asks_to_stop)(void); // on every rank or none
    bool without_adapters;      // for evaluation

    Work work[MAX_PASS_LENGTHS][PASS_KINDS]; // at fixed addresses, for backend_repeat
};

// The ZeRO state and the balance need not be ready until the first run, and all must stay where
// they are. If the shape is that of training, the executor can evaluate too.
void executor_create(Executor *executor, const Comm *comm, PipelineShape shape, ZeroState *zero,
                     const Objective *objective, Balance *balance);
void executor_free(Executor *executor);

// Batches are trimmed to a multiple of this, or not at all.
static inline int64_t pass_length_step(const ModelConfig *config) {
    return round_up(divide_up(config->seq_length, MAX_PASS_LENGTHS), TRIMMED_LENGTH_UNIT);
}

// Each kind of pass, once through each chunk.
void executor_dry_run(Executor *executor);

// Collective: adds this rank's samples to the objective's loss_sum, and in training to the
// gradients. False on every rank if one has asked to stop, which leaves those sums meaningless.
// The batch may have fewer micro-batches than the shape that the executor was created with.
bool executor_run(Executor *executor, const Batch *batch, bool training);

#endif
