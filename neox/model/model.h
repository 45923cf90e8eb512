// The GPT-NeoX transformer: its tensors, and its forward and backward pass over one micro-batch.
//
// Layer 0 is the embedding, layers 1 to num_layers are the blocks, and the last layer is the head.
// A Model owns no device memory: model_place takes its tensors from the caller's plan.
#ifndef NEOX_MODEL_MODEL_H
#define NEOX_MODEL_MODEL_H

#include "backend/backend.h"
#include "backend/memory_plan.h"
#include "model/parameters.h"

// What a layer's backward pass needs from its forward pass. The head has only the first three.
typedef struct {
    Tensor input, input_statistics; // the residual stream on entry
    Tensor normed_input, qkv, log_sum_exp, context;
    Tensor middle, middle_statistics; // the stream after attention, in a sequential block
    Tensor mlp_input, expanded, activated;
} Activations;

typedef struct {
    Variable parameters[ROLE_COUNT]; // by role; those that the layer lacks are {0}
    Activations kept;
} Layer;

// Tensors that are used up at once, so that one of each serves every layer.
typedef struct {
    Tensor attention_output, mlp_output; // the embedding borrows the second
    Tensor stream_gradient;
    Tensor attention_output_gradient, mlp_output_gradient; // with hidden_dropout only
    Tensor normed_input_gradient, mlp_input_gradient;
    Tensor qkv_gradient, context_gradient, expanded_gradient;
} Passing;

typedef struct {
    const ModelConfig *config;
    Backend *backend;
    DType precision;
    int64_t samples; // in a micro-batch
    uint64_t dropout_key;

    ParameterTable table;
    Tensor weights, gradients; // [1, table.extent]; the gradients are f32
    Layer *layers;
    Passing passing;
    Tensor rotary_table;
} Model;

typedef struct {
    Tensor ids, labels; // i32 [tokens, 1]
    Tensor first_token; // as in Dropout
    Tensor loss_weight; // as in OutputLoss
    Tensor loss_sum;
    bool training; // dropout is on, and model_backward will follow
} MicroBatch;

// The config and the back end must outlive the model.
Model model_create(const ModelConfig *config, Backend *backend, DType precision, int64_t samples,
                   int64_t seed);
void model_free(Model *model);

void model_place(Model *model, MemoryPlan *plan);

// Fills in the tables that never change, once the tensors are real. The weights are the caller's.
bool model_prepare(const Model *model, Error *error);

// A parameter's part of a flat tensor such as `weights`, in the parameter's own shape.
Tensor model_slice(Tensor flat, const Parameter *parameter);

// How many blocks keep their activations at one time. The others' are recomputed, a chunk at a
// time.
static inline int64_t model_chunk_layers(const ModelConfig *config) {
    return config->checkpoint_activations
               ? min_i64(config->checkpoint_num_layers, config->num_layers)
               : config->num_layers;
}

// Adds the summed loss to batch->loss_sum.
void model_forward(const Model *model, const MicroBatch *batch);

// Adds to the gradients those of loss_weight times the summed loss.
void model_backward(const Model *model, const MicroBatch *batch);

#endif
