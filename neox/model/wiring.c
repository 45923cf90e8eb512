#include "model/wiring.h"

#include "base/random.h"

// The places in a layer where dropout happens, each with masks of its own.
typedef enum {
    SITE_PROBABILITIES,
    SITE_ATTENTION_OUTPUT,
    SITE_LAYER_OUTPUT, // of the MLP, or of the embedding
} DropoutSite;

static Dropout dropout_at(const Model *model, const MicroBatch *batch, int64_t layer,
                          DropoutSite site) {
    const ModelConfig *config = model->config;
    double rate = site == SITE_PROBABILITIES ? config->attention_dropout : config->hidden_dropout;
    return (Dropout){batch->training ? rate : 0,
                     random_at(random_at(model->dropout_key, layer), site), batch->first_token};
}

// Without dropout, a branch's gradient is the stream's own.
static Variable branch_output(const Model *model, DropoutSite site) {
    const Passing *passing = &model->passing;
    Variable output =
        site == SITE_ATTENTION_OUTPUT
            ? (Variable){passing->attention_output, passing->attention_output_gradient}
            : (Variable){passing->mlp_output, passing->mlp_output_gradient};
    if (!tensor_present(output.gradient))
        output.gradient = passing->stream_gradient;
    return output;
}

static Branch branch_at(const Model *model, const MicroBatch *batch, int64_t layer,
                        DropoutSite site) {
    return (Branch){branch_output(model, site), dropout_at(model, batch, layer, site)};
}

// Completes the stream that the layer before has left, and normalizes it.
static AddNorm wire_entry(const Model *model, const MicroBatch *batch, int64_t layer,
                          ParameterRole gain, ParameterRole bias) {
    const Layer *self = &model->layers[layer];
    const Activations *before = &model->layers[layer - 1].kept;
    bool parallel = model->config->gpt_j_residual;
    AddNorm entry = {
        .residual = parallel ? before->input : before->middle, // the embedding has neither
        .branches = {branch_at(model, batch, layer - 1, SITE_LAYER_OUTPUT)},
        .sum = {self->kept.input, model->passing.stream_gradient},
        .norms = {{self->parameters[gain],
                   self->parameters[bias],
                   {self->kept.normed_input, model->passing.normed_input_gradient}}},
        .statistics = self->kept.input_statistics,
        .epsilon = model->config->layernorm_epsilon,
    };
    if (parallel && layer > 1)
        entry.branches[1] = branch_at(model, batch, layer - 1, SITE_ATTENTION_OUTPUT);
    return entry;
}

Embedding wire_embedding(const Model *model, const MicroBatch *batch) {
    const Variable *parameters = model->layers[0].parameters;
    return (Embedding){batch->ids, parameters[ROLE_WORD_EMBEDDINGS],
                       parameters[ROLE_POSITION_EMBEDDINGS],
                       branch_output(model, SITE_LAYER_OUTPUT), model->config->seq_length};
}

static void wire_attention(Block *block, const Model *model, const MicroBatch *batch,
                           int64_t layer) {
    const ModelConfig *config = model->config;
    const Variable *parameters = model->layers[layer].parameters;
    const Activations *kept = &model->layers[layer].kept;
    Variable packed = {kept->qkv, model->passing.qkv_gradient};
    Variable context = {kept->context, model->passing.context_gradient};
    Heads heads = {packed, config->num_attention_heads, model_head_size(config),
                   config->seq_length};

    block->qkv = (Linear){block->entry.norms[0].output, parameters[ROLE_QKV_WEIGHT],
                          parameters[ROLE_QKV_BIAS], packed};
    block->rotary = (Rotary){heads, model->rotary_table};
    block->attention = (Attention){heads, context, kept->log_sum_exp,
                                   dropout_at(model, batch, layer, SITE_PROBABILITIES)};
    block->dense = (Linear){context, parameters[ROLE_DENSE_WEIGHT], parameters[ROLE_DENSE_BIAS],
                            branch_output(model, SITE_ATTENTION_OUTPUT)};
}

static void wire_mlp(Block *block, const Model *model, Variable input, int64_t layer) {
    const Variable *parameters = model->layers[layer].parameters;
    const Activations *kept = &model->layers[layer].kept;
    Variable expanded = {kept->expanded, model->passing.expanded_gradient};
    Variable activated = {kept->activated, model->passing.expanded_gradient};

    block->expand = (Linear){input, parameters[ROLE_EXPAND_WEIGHT], .output = expanded};
    block->activation = (BiasActivation){model->config->bias_gelu_fusion ? NONLINEARITY_GELU_TANH
                                                                         : NONLINEARITY_GELU,
                                         expanded, parameters[ROLE_EXPAND_BIAS], activated};
    block->contract =
        (Linear){activated, parameters[ROLE_CONTRACT_WEIGHT], parameters[ROLE_CONTRACT_BIAS],
                 branch_output(model, SITE_LAYER_OUTPUT)};
}

Block wire_block(const Model *model, const MicroBatch *batch, int64_t layer) {
    const Layer *self = &model->layers[layer];
    Block block = {
        wire_entry(model, batch, layer, ROLE_ATTENTION_NORM_GAIN, ROLE_ATTENTION_NORM_BIAS)};
    wire_attention(&block, model, batch, layer);

    Norm mlp_norm = {self->parameters[ROLE_MLP_NORM_GAIN],
                     self->parameters[ROLE_MLP_NORM_BIAS],
                     {self->kept.mlp_input, model->passing.mlp_input_gradient}};
    if (model->config->gpt_j_residual)
        block.entry.norms[1] = mlp_norm;
    else
        block.middle = (AddNorm){
            .residual = self->kept.input,
            .branches = {branch_at(model, batch, layer, SITE_ATTENTION_OUTPUT)},
            .sum = {self->kept.middle, model->passing.stream_gradient},
            .norms = {mlp_norm},
            .statistics = self->kept.middle_statistics,
            .epsilon = block.entry.epsilon,
        };
    wire_mlp(&block, model, mlp_norm.output, layer);
    return block;
}

Head wire_head(const Model *model, const MicroBatch *batch) {
    int64_t layer = model->config->num_layers + 1;
    Head head = {wire_entry(model, batch, layer, ROLE_FINAL_NORM_GAIN, ROLE_FINAL_NORM_BIAS)};
    head.loss = (OutputLoss){head.entry.norms[0].output,
                             model->layers[layer].parameters[ROLE_OUTPUT_WEIGHT], batch->labels,
                             batch->loss_weight, batch->loss_sum};
    if (!batch->training)
        head.loss.input.gradient = (Tensor){0};
    return head;
}
