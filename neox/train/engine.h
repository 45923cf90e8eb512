// The model and the optimizer on a back end: all of their memory, and the work of one global batch.
//
// Training and evaluation share the one loop over micro-batches that is here. Work is queued by
// engine_submit, and the host is free until engine_wait, the only wait in a step.
#ifndef NEOX_TRAIN_ENGINE_H
#define NEOX_TRAIN_ENGINE_H

#include "train/batch.h"
#include "train/optimizer.h"

// What turns a batch into a training step.
typedef struct {
    AdamStep adam;
    float loss_weight; // the loss scale, over the number of tokens counted
} StepSettings;

typedef struct {
    double loss_sum;
    double gradient_squares; // of the scaled gradient
} BatchSums;

typedef struct {
    const Config *config;
    Backend *backend;
    Model model;
    Optimizer optimizer;
    MemoryPlan plan;
    Tensor memory;

    // The device's copies of one micro-batch, of StepSettings and of BatchSums.
    Tensor ids, labels, first_token, settings, sums;
    struct Exchange *exchange; // the last two again, in staging memory
} Engine;

// Works out `plan`, and allocates nothing on the device. The config and the back end, which is in
// rehearsal, must outlive the engine.
void engine_create(Engine *engine, const Config *config, Backend *backend, DType precision);
void engine_free(Engine *engine); // harmless on {0}

// Allocates the plan, with every tensor zero; or says which keys would make it fit.
bool engine_allocate(Engine *engine, Error *error);

// With settings, a training step; with NULL, the loss alone. The batch must not change until
// engine_wait has returned.
void engine_submit(Engine *engine, const Batch *batch, const StepSettings *settings);
bool engine_wait(Engine *engine, BatchSums *sums, Error *error);

#endif
