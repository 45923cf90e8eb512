// How each layer's operations connect. One description serves the forward and the backward pass.
//
// A layer does not add its branches to the residual stream. It leaves that to the first operation
// of the next layer, which must read the stream anyway to normalize it.
#ifndef NEOX_MODEL_WIRING_H
#define NEOX_MODEL_WIRING_H

#include "model/model.h"

// A model that does not project its embedding has only `words`, which then adds the positions too.
//
// Tokens that continue cached sequences are not at positions 0, 1, 2 and so on. A `lookup` first
// gives each its row of a table, and those rows then stand in for the table. It has no output where
// there is no need of it.
typedef struct {
    Embedding words;
    Linear projection;
    Embedding positions;
    Embedding lookup;
} Entrance;

typedef struct {
    AddNorm entry;
    Linear qkv;
    HeadNorm qk_norm; // without an output, if there is none
    Rotary rotary;    // without a table, if positions are not rotary
    Attention attention;
    Embedding lookup;       // for the rotary table
    CachedAttention cached; // replaces `attention`, if it has a cache
    Linear dense;
    AddNorm middle; // without a sum, in a parallel block
    Linear expand;
    BiasActivation activation;
    Linear contract;
    AddNorm closing; // without a sum, unless the block is post-norm
} Block;

typedef struct {
    AddNorm entry;
    Linear projection; // without a weight, if there is none
    OutputLoss loss;
    Embedding choice; // in a model that predicts, these two replace the loss
    Linear logits;
} Head;

Entrance wire_entrance(const Model *model, const Pass *pass);
Head wire_head(const Model *model, const Pass *pass);

// If it `has_input`, the branches of the layer before have been added already.
Block wire_block(const Model *model, const Pass *pass, int64_t layer, bool has_input);

// Adds a layer's branches into `sum` after all, as the last layer of a chunk must.
AddNorm wire_exit(const Model *model, const Pass *pass, int64_t layer, Tensor sum);

#endif
