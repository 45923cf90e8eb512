// One rank's model and optimizer on a back end: all of their memory, and the work of one batch.
//
// Work is queued by engine_submit, and the host is free until engine_wait, the only wait in a step.
#ifndef NEOX_ENGINE_ENGINE_H
#define NEOX_ENGINE_ENGINE_H

#include "engine/balance.h"
#include "engine/executor.h"
#include "engine/norms.h"
#include "engine/optimizer.h"

// What turns a batch into a training step.
typedef struct {
    UpdateStep update;
    float loss_weight; // the loss scale, over engine_loss_count
} StepSettings;

// Over all the ranks.
typedef struct {
    double loss_sum;
    double gradient_squares; // of the scaled gradient
} BatchSums;

// Its parts point to one another, so it must stay where it was created.
typedef struct {
    const Config *config;
    const Comm *comm;
    Backend *backend;
    ParameterTable table;
    Shards shards;
    Model model;
    ZeroState zero;
    Objective objective;
    Balance balance;
    Optimizer optimizer;
    Norms norms;
    Executor executor;

    MemoryPlan plan, host_plan;
    Tensor memory, host_memory; // the second is staging memory
    Tensor settings, sums;      // the device's copies of StepSettings and BatchSums
    Tensor square_bins;         // with layout_invariant, as in BinSquares
    struct Exchange *exchange;  // the host's
    bool has_given_up;          // the last batch
} Engine;

// Works out the plans, and allocates nothing on the device. The config and `comm`, whose back end
// is in a dry run, must outlive the engine.
void engine_create(Engine *engine, const Config *config, const Comm *comm, DType precision);
void engine_free(Engine *engine); // harmless on {0}

// Plans again, before engine_allocate. Every rank must end up with the same choice.
void engine_set_live_weights(Engine *engine, bool are_live);

// Like engine_create, with weights alone: no gradients, and no optimizer. With limits of {0} it
// measures the loss of batches. Otherwise it predicts, in passes that the caller sizes and gives to
// the executor.
void engine_create_forward(Engine *engine, const Config *config, const Comm *comm, DType precision,
                           PredictionLimits limits);

// The size that a pass of so many tokens must be padded to. A GPU's libraries plan for each size.
int64_t engine_pass_tokens(const Engine *engine, int64_t tokens);

// The length, of the few that it is prepared for, to trim a batch of whole sequences to.
int64_t engine_pass_length(const Engine *engine, int64_t longest);

// What the loss of those batches is the mean over.
static inline double engine_loss_count(const Engine *engine, Consumed consumed) {
    return (double)max_i64(
        objective_judges_sequences(&engine->objective) ? consumed.samples : consumed.tokens, 1);
}

// Allocates the plans, with every tensor zero.
bool engine_allocate(Engine *engine, Error *error);

// Collective: what a training step does after its passes. For the cost model; engine_submit does
// it.
void engine_update(Engine *engine);

// Collective. With settings, a training step; with NULL, the loss alone. The batch must not change
// until engine_wait has returned. That fails with ERROR_STOPPED if the executor gave the batch up:
// no weight or moment has then changed, and the engine is good only for saving them.
void engine_submit(Engine *engine, const Batch *batch, const StepSettings *settings);
bool engine_wait(Engine *engine, BatchSums *sums, Error *error);

#endif
