// Mixtures of experts: Mixtral, Qwen2-MoE, Qwen3-MoE and OLMoE. All are Llama's block, with a
// softmax router over experts that have no biases.
#include "base/memory.h"
#include "checkpoint/classes/llama.h"

enum {
    ZERO_EXPERT_WIDTH = 128 // of the shared expert that Qwen2-MoE must have, if the model has none
};

// clang-format off
#define EXPERT_MODULES(block, gate, up, down)                                                      \
    {"mlp.router", "layers.#." block ".gate"},                                                     \
    {"mlp.experts.linear1", "layers.#." block ".experts.@." up},                                   \
    {"mlp.experts.gate", "layers.#." block ".experts.@." gate},                                    \
    {"mlp.experts.linear2", "layers.#." block ".experts.@." down}

// The number of experts has two names. Version 5 may save `alias`, which it then goes by.
#define MOE_FIELDS(name, alias, experts, chosen)                                                   \
    {name, FIELD_SIZE, AT(moe_num_experts), experts, alias},                                       \
    {"num_experts_per_tok", FIELD_SIZE, AT(moe_top_k), chosen},                                    \
    LLAMA_GATE

#define MOE_WIDTH(name, width) {name, FIELD_SIZE, AT(moe_ffn_hidden_size), width}
#define MOE_NORMALIZES {"norm_topk_prob", FIELD_FLAG, AT(moe_norm_topk_prob), "false"}
// clang-format on

static const ModuleName mixtral_experts[] = {
    EXPERT_MODULES("block_sparse_moe", "w1", "w3", "w2"),
    {0},
};

static const ModuleName usual_experts[] = {
    EXPERT_MODULES("mlp", "gate_proj", "up_proj", "down_proj"),
    {0},
};

static const ModuleName fused_experts[] = {
    {"mlp.router", "layers.#.mlp.gate"},
    {"mlp.experts.gate", "layers.#.mlp.experts.gate_up_proj", ROWS_ALL, FORM_STACKED, HALF_FIRST},
    {"mlp.experts.linear1", "layers.#.mlp.experts.gate_up_proj", ROWS_ALL, FORM_STACKED,
     HALF_SECOND},
    {"mlp.experts.linear2", "layers.#.mlp.experts.down_proj", ROWS_ALL, FORM_STACKED},
    {0},
};

// transformers adds the balancing loss only if it is asked for the routers' logits.
static bool read_balancing_loss(const json_t *json, double usual, ModelConfig *model,
                                Error *error) {
    const json_t *is_added = json_object_get(json, "output_router_logits");
    const json_t *weight = json_object_get(json, "router_aux_loss_coef");
    if (is_added && !json_is_boolean(is_added))
        return config_json_refuse("output_router_logits", is_added, "true or false", error);
    if (weight && !(json_is_number(weight) && json_number_value(weight) >= 0))
        return config_json_refuse("router_aux_loss_coef", weight, "a number from 0", error);
    model->moe_loss_type = BALANCE_LOSS_TRANSFORMERS;
    if (json_is_true(is_added))
        model->moe_loss_coeff = weight ? json_number_value(weight) : usual;
    return true;
}

static bool read_moe(const json_t *json, double usual_loss_weight, ModelConfig *model,
                     Error *error) {
    model->use_bias_in_mlp = false;
    model->moe_router_type = ROUTER_TYPE_TOPK;
    if (model->moe_num_experts < 2)
        return fail_input(error, "num_experts must be 2 or more; for fewer, use a dense class");
    return read_balancing_loss(json, usual_loss_weight, model, error) &&
           llama_read(json, model, error);
}

// output_router_logits stays off, as in published models: with it, transformers fails to generate
// for a padded batch.
static void describe_moe(const ModelConfig *model, json_t *json) {
    if (model->moe_loss_type == BALANCE_LOSS_TRANSFORMERS && model->moe_loss_coeff > 0)
        json_object_set_new(json, "router_aux_loss_coef", json_real(model->moe_loss_coeff));
    llama_describe(model, json);
}

static bool read_mixtral(const json_t *json, ModelConfig *model, Error *error) {
    model->use_bias_in_attn_linear = false;
    model->moe_norm_topk_prob = true;
    model->rotary_emb_base = 1000000;
    return layers_json_read_common_window(json, 0, model, error) &&
           read_moe(json, 0.001, model, error);
}

static void describe_mixtral(const ModelConfig *model, json_t *json) {
    layers_json_describe_window(model, json);
    describe_moe(model, json);
}

// In this class and in OLMoE, intermediate_size is an expert's width. Its field comes after
// LLAMA_SIZES, whose own it replaces in an export.
const Architecture mixtral_class = {
    .class_name = "MixtralForCausalLM",
    .classifier_name = "MixtralForSequenceClassification",
    .model_type = "mixtral",
    .prefix = "model.",
    .modules = llama_modules,
    .fields =
        (const Field[]){
            LLAMA_SIZES("32000", "4096", "14336", "32", "131072"),
            LLAMA_HEADS("32", "8", "null"),
            LLAMA_SETTINGS("false", "1e-5"),
            MOE_FIELDS("num_local_experts", "num_experts", "8", "2"),
            MOE_WIDTH("intermediate_size", "14336"),
            {0},
        },
    .has_window = true,
    .experts = {mixtral_experts, fused_experts},
    .read = read_mixtral,
    .describe = describe_mixtral,
};

static bool read_sparse_layers(const json_t *json, ModelConfig *model, Error *error) {
    const json_t *dense = json_object_get(json, "mlp_only_layers");
    int64_t count = layers_json_count(model), step;
    if (!config_json_size(json, "decoder_sparse_step", 1, 1, &step, error))
        return false;
    int64_t *items = memory_new((size_t)count, sizeof *items);
    model->moe_sparse_layers = (IntList){items, count};
    for (int64_t block = 0; block < count; block++)
        items[block] = (block + 1) % step == 0;
    bool is_list = !dense || json_is_null(dense) || json_is_array(dense);
    for (size_t i = 0; i < json_array_size(dense); i++) {
        const json_t *item = json_array_get(dense, i);
        json_int_t block = json_integer_value(item);
        is_list &= json_is_integer(item);
        if (block >= 0 && block < count)
            items[block] = false;
    }
    return is_list ||
           config_json_refuse("mlp_only_layers", dense, "a list of layers' numbers", error);
}

static void describe_qwen_moe(const ModelConfig *model, json_t *json) {
    json_t *dense = json_array();
    for (int64_t block = 0; block < model->num_layers; block++)
        if (!model_is_sparse(model, block))
            json_array_append_new(dense, json_integer(block));
    bool slides = layers_json_first(model, true) < model->num_layers;
    json_object_update_new(json, json_pack("{si so sb}", "decoder_sparse_step", 1,
                                           "mlp_only_layers", dense, "use_sliding_window", slides));
    layers_json_describe_window(model, json);
    describe_moe(model, json);
}

static bool slides_if_even(const ModelConfig *model, int64_t block, int64_t end) {
    return model->sliding_window_width && block % 2 == 0 && block < end;
}

static bool read_qwen2_moe(const json_t *json, ModelConfig *model, Error *error) {
    model->use_bias_in_attn_linear = false;
    model->moe_shared_expert_gate = true;
    return layers_json_read_qwen_types(json, slides_if_even, model, error) &&
           read_sparse_layers(json, model, error) && read_moe(json, 0.001, model, error);
}

static void describe_qwen2_moe(const ModelConfig *model, json_t *json) {
    if (model->moe_shared_ffn_hidden_size == 0)
        json_object_set_new(json, "shared_expert_intermediate_size",
                            json_integer(ZERO_EXPERT_WIDTH));
    layers_json_describe_types(model, json);
    describe_qwen_moe(model, json);
}

const Architecture qwen2_moe_class = {
    .class_name = "Qwen2MoeForCausalLM",
    .classifier_name = "Qwen2MoeForSequenceClassification",
    .model_type = "qwen2_moe",
    .prefix = "model.",
    .modules =
        (const ModuleName[]){
            LLAMA_MODULES,
            LLAMA_PRE_NORMS,
            {"mlp.shared_expert.linear1", "layers.#.mlp.shared_expert.up_proj"},
            {"mlp.shared_expert.gate", "layers.#.mlp.shared_expert.gate_proj"},
            {"mlp.shared_expert.linear2", "layers.#.mlp.shared_expert.down_proj"},
            {"mlp.shared_expert_gate", "layers.#.mlp.shared_expert_gate"},
            {0},
        },
    .fields =
        (const Field[]){
            LLAMA_SIZES("151936", "2048", "5632", "24", "32768"),
            LLAMA_HEADS("16", "16", "null"),
            LLAMA_SETTINGS("false", "1e-6"),
            MOE_FIELDS("num_experts", NULL, "60", "4"),
            MOE_WIDTH("moe_intermediate_size", "1408"),
            MOE_NORMALIZES,
            {"shared_expert_intermediate_size", FIELD_SIZE, AT(moe_shared_ffn_hidden_size), "5632"},
            {"qkv_bias", FIELD_FLAG, AT(add_qkv_bias), "true"},
            {0},
        },
    .has_window = true,
    .experts = {usual_experts, fused_experts},
    .read = read_qwen2_moe,
    .describe = describe_qwen2_moe,
};

// Unlike the other Qwens, it gives its window to every layer.
static bool read_qwen3_moe(const json_t *json, ModelConfig *model, Error *error) {
    model->qk_norm = QK_NORM_KIND_PER_HEAD;
    return (!json_is_true(json_object_get(json, "use_sliding_window")) ||
            layers_json_read_common_window(json, 4096, model, error)) &&
           read_sparse_layers(json, model, error) && read_moe(json, 0.001, model, error);
}

const Architecture qwen3_moe_class = {
    .class_name = "Qwen3MoeForCausalLM",
    .classifier_name = "Qwen3MoeForSequenceClassification",
    .model_type = "qwen3_moe",
    .prefix = "model.",
    .modules = llama_modules,
    .fields =
        (const Field[]){
            LLAMA_SIZES("151936", "2048", "6144", "24", "32768"),
            LLAMA_HEADS("32", "4", "null"),
            LLAMA_SETTINGS("false", "1e-6"),
            LLAMA_ATTENTION_BIAS,
            MOE_FIELDS("num_experts", "num_local_experts", "128", "8"),
            MOE_WIDTH("moe_intermediate_size", "768"),
            MOE_NORMALIZES,
            {0},
        },
    .has_window = true,
    .experts = {usual_experts, fused_experts},
    .read = read_qwen3_moe,
    .describe = describe_qwen_moe,
};

static bool read_olmoe(const json_t *json, ModelConfig *model, Error *error) {
    model->qk_norm = QK_NORM_KIND_ACROSS_HEADS;
    return read_moe(json, 0.01, model, error);
}

// The class sizes its QK norms for heads that add up to hidden_size.
static void describe_olmoe(const ModelConfig *model, json_t *json) {
    json_object_del(json, "head_dim");
    describe_moe(model, json);
}

const Architecture olmoe_class = {
    .class_name = "OlmoeForCausalLM",
    .model_type = "olmoe",
    .prefix = "model.",
    .modules = llama_modules,
    .fields =
        (const Field[]){
            LLAMA_SIZES("50304", "2048", "2048", "16", "4096"),
            LLAMA_HEADS("16", "null", "null"),
            LLAMA_SETTINGS("false", "1e-5"),
            LLAMA_ATTENTION_BIAS,
            MOE_FIELDS("num_experts", "num_local_experts", "64", "8"),
            MOE_WIDTH("intermediate_size", "2048"),
            MOE_NORMALIZES,
            {"clip_qkv", FIELD_FIXED, 0, "null"},
            {0},
        },
    .experts = {usual_experts, fused_experts},
    .read = read_olmoe,
    .describe = describe_olmoe,
};
