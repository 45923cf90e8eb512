// How each layer's operations connect. One description serves the forward and the backward pass.
//
// A layer does not add its branches to the residual stream. It leaves that to the first operation
// of the next layer, which must read the stream anyway to normalize it.
#ifndef NEOX_MODEL_WIRING_H
#define NEOX_MODEL_WIRING_H

#include "model/model.h"

typedef struct {
    AddNorm entry;
    Linear qkv;
    Rotary rotary; // without a table, if positions are not rotary
    Attention attention;
    Linear dense;
    AddNorm middle; // without a sum, in a parallel block
    Linear expand;
    BiasActivation activation;
    Linear contract;
} Block;

typedef struct {
    AddNorm entry;
    OutputLoss loss;
} Head;

Embedding wire_embedding(const Model *model, const MicroBatch *batch);
Block wire_block(const Model *model, const MicroBatch *batch, int64_t layer);
Head wire_head(const Model *model, const MicroBatch *batch);

#endif
