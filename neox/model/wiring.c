#include "model/wiring.h"

#include "base/random.h"

// The places in a layer where dropout happens, each with masks of its own.
typedef enum {
    SITE_PROBABILITIES,
    SITE_ATTENTION_OUTPUT,
    SITE_LAYER_OUTPUT, // of the MLP, or of the embedding
} DropoutSite;

static Group tensor_group(const Model *model) {
    return model->settings.comm->groups[GROUP_TENSOR];
}

static const Activations *kept_by(const Pass *pass, int64_t layer) {
    return &pass->slot->kept[layer - pass->chunk->layers.begin];
}

static Variable own_rows(const Model *model, Variable variable) {
    return (Variable){model_own_rows(&model->settings, variable.value),
                      model_own_rows(&model->settings, variable.gradient)};
}

// What is added to a sum over the tensor group must be added once. Its gradient is the same on all.
static Variable added_once(const Model *model, Variable parameter) {
    if (tensor_group(model).rank > 0)
        parameter.value = (Tensor){0};
    return parameter;
}

static Dropout dropout_at(const Model *model, const Pass *pass, int64_t layer, DropoutSite site) {
    const ModelConfig *config = model->settings.config;
    double rate = site == SITE_PROBABILITIES ? config->attention_dropout : config->hidden_dropout;
    uint64_t key = random_at(random_at(random_named(model->settings.seed, "dropout"), layer), site);
    return (Dropout){pass->training ? rate : 0, key, pass->slot->first_token};
}

// Without dropout, a branch's gradient is the stream's own.
static Variable branch_output(const Model *model, const Pass *pass, DropoutSite site) {
    const Passing *passing = &model->passing;
    Variable output =
        site == SITE_ATTENTION_OUTPUT
            ? (Variable){passing->attention_output, passing->attention_output_gradient}
            : (Variable){passing->mlp_output, passing->mlp_output_gradient};
    if (!tensor_present(output.gradient))
        output.gradient = pass->slot->stream_gradient;
    return output;
}

static Branch branch_at(const Model *model, const Pass *pass, int64_t layer, DropoutSite site) {
    Branch branch = {own_rows(model, branch_output(model, pass, site)),
                     dropout_at(model, pass, layer, site)};
    if (model->settings.sequence_parallel)
        branch.dropout.first_row = tensor_group(model).rank * branch.input.value.rows;
    return branch;
}

AddNorm wire_exit(const Model *model, const Pass *pass, int64_t layer, Tensor sum) {
    const Activations *kept = kept_by(pass, layer);
    bool parallel = model->settings.config->gpt_j_residual;
    AddNorm exit = {
        .residual = parallel ? kept->input : kept->middle, // the embedding has neither
        .branches = {branch_at(model, pass, layer, SITE_LAYER_OUTPUT)},
        .sum = {sum, pass->slot->gradient},
    };
    if (parallel && layer > 0)
        exit.branches[1] = branch_at(model, pass, layer, SITE_ATTENTION_OUTPUT);
    return exit;
}

static Norm norm_into(const Model *model, int64_t layer, ParameterRole gain, ParameterRole bias,
                      Variable output) {
    return (Norm){model->parameters[layer][gain], model->parameters[layer][bias],
                  own_rows(model, output)};
}

// Completes the stream that the layer before has left, unless it is there already, and normalizes
// it.
static AddNorm wire_entry(const Model *model, const Pass *pass, int64_t layer, bool has_input,
                          Norm norm) {
    const Activations *kept = kept_by(pass, layer);
    AddNorm entry = has_input || layer == pass->chunk->layers.begin
                        ? (AddNorm){kept->input, .sum = {kept->input, pass->slot->gradient}}
                        : wire_exit(model, pass, layer - 1, kept->input);
    entry.norms[0] = norm;
    entry.statistics = kept->input_statistics;
    entry.epsilon = model->settings.config->layernorm_epsilon;
    return entry;
}

static int64_t first_id(const Model *model) {
    Group tensor = tensor_group(model);
    return span_share(model->settings.config->padded_vocab_size, tensor.rank, tensor.size).begin;
}

Embedding wire_embedding(const Model *model, const Pass *pass) {
    const Variable *parameters = model->parameters[0];
    return (Embedding){pass->slot->ids,
                       parameters[ROLE_WORD_EMBEDDINGS],
                       added_once(model, parameters[ROLE_POSITION_EMBEDDINGS]),
                       branch_output(model, pass, SITE_LAYER_OUTPUT),
                       model->settings.config->seq_length,
                       first_id(model)};
}

static void wire_attention(Block *block, const Model *model, const Pass *pass, int64_t layer,
                           Variable input) {
    const ModelConfig *config = model->settings.config;
    const Variable *parameters = model->parameters[layer];
    const Activations *kept = kept_by(pass, layer);
    Variable packed = {kept->qkv, model->passing.qkv_gradient};
    Variable context = {kept->context, model->passing.context_gradient};
    Heads heads = {packed, config->num_attention_heads / tensor_group(model).size,
                   model_head_size(config), config->seq_length};

    block->qkv = (Linear){input, parameters[ROLE_QKV_WEIGHT], parameters[ROLE_QKV_BIAS], packed};
    block->rotary = (Rotary){heads, model->rotary_table};
    block->attention = (Attention){heads, context, kept->log_sum_exp,
                                   dropout_at(model, pass, layer, SITE_PROBABILITIES),
                                   tensor_group(model).rank * heads.heads};
    block->dense = (Linear){context, parameters[ROLE_DENSE_WEIGHT],
                            added_once(model, parameters[ROLE_DENSE_BIAS]),
                            branch_output(model, pass, SITE_ATTENTION_OUTPUT)};
}

static void wire_mlp(Block *block, const Model *model, const Pass *pass, int64_t layer,
                     Variable input) {
    const Variable *parameters = model->parameters[layer];
    const Activations *kept = kept_by(pass, layer);
    Variable expanded = {kept->expanded, model->passing.expanded_gradient};
    Variable activated = {kept->activated, model->passing.expanded_gradient};

    block->expand = (Linear){input, parameters[ROLE_EXPAND_WEIGHT], .output = expanded};
    block->activation = (BiasActivation){
        model->settings.config->bias_gelu_fusion ? NONLINEARITY_GELU_TANH : NONLINEARITY_GELU,
        expanded, parameters[ROLE_EXPAND_BIAS], activated};
    block->contract = (Linear){activated, parameters[ROLE_CONTRACT_WEIGHT],
                               added_once(model, parameters[ROLE_CONTRACT_BIAS]),
                               branch_output(model, pass, SITE_LAYER_OUTPUT)};
}

Block wire_block(const Model *model, const Pass *pass, int64_t layer, bool has_input) {
    const Activations *kept = kept_by(pass, layer);
    Variable attention_input = {kept->normed_input, model->passing.normed_input_gradient};
    Variable mlp_input = {kept->mlp_input, model->passing.mlp_input_gradient};
    Norm attention_norm = norm_into(model, layer, ROLE_ATTENTION_NORM_GAIN,
                                    ROLE_ATTENTION_NORM_BIAS, attention_input);
    Norm mlp_norm = norm_into(model, layer, ROLE_MLP_NORM_GAIN, ROLE_MLP_NORM_BIAS, mlp_input);

    Block block = {wire_entry(model, pass, layer, has_input, attention_norm)};
    wire_attention(&block, model, pass, layer, attention_input);
    if (model->settings.config->gpt_j_residual)
        block.entry.norms[1] = mlp_norm;
    else
        block.middle = (AddNorm){
            .residual = kept->input,
            .branches = {branch_at(model, pass, layer, SITE_ATTENTION_OUTPUT)},
            .sum = {kept->middle, pass->slot->gradient},
            .norms = {mlp_norm},
            .statistics = kept->middle_statistics,
            .epsilon = block.entry.epsilon,
        };
    wire_mlp(&block, model, pass, layer, mlp_input);
    return block;
}

static void gather_summaries(const void *comm, Tensor summaries) {
    comm_run(comm, (Collective){ALL_GATHER, GROUP_TENSOR, summaries});
}

Head wire_head(const Model *model, const Pass *pass) {
    const ModelConfig *config = model->settings.config;
    int64_t layer = config->num_layers + 1;
    Variable input = {kept_by(pass, layer)->normed_input, model->passing.normed_input_gradient};
    Head head = {
        wire_entry(model, pass, layer, false,
                   norm_into(model, layer, ROLE_FINAL_NORM_GAIN, ROLE_FINAL_NORM_BIAS, input)),
        {input, model->parameters[layer][ROLE_OUTPUT_WEIGHT], pass->slot->labels, pass->loss_weight,
         pass->loss_sum},
    };
    Group tensor = tensor_group(model);
    if (tensor.size > 1)
        head.loss.split = (VocabularySplit){
            config->padded_vocab_size, first_id(model),     tensor.rank, tensor.size,
            gather_summaries,          model->settings.comm};
    if (!pass->training)
        head.loss.input.gradient = (Tensor){0};
    return head;
}
