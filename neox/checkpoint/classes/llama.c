// Llama, and Mistral, which has a sliding window and no biases.
#include "checkpoint/classes/llama.h"

#include "checkpoint/classes/rope_json.h"

const ModuleName llama_modules[] = {
    LLAMA_MODULES,
    LLAMA_PRE_NORMS,
    {0},
};

bool llama_read(const json_t *json, ModelConfig *model, Error *error) {
    model->norm = NORM_KIND_RMSNORM;
    return rope_json_read(json, "rope_theta", "partial_rotary_factor", model, error) &&
           (model->rotary_pct == 1 ||
            fail_input(error, "partial_rotary_factor is %g, but this class rotates every channel",
                       model->rotary_pct));
}

void llama_describe(const ModelConfig *model, json_t *json) {
    json_object_set_new(json, "rope_theta", json_real((double)model->rotary_emb_base));
    rope_json_describe_scaling(model, json);
}

static void describe_llama_itself(const ModelConfig *model, json_t *json) {
    llama_describe(model, json);
    if (model->hidden_size % model->num_attention_heads) // which LlamaConfig refuses
        json_object_del(json, "head_dim");
}

const Architecture llama_class = {
    .class_name = "LlamaForCausalLM",
    .classifier_name = "LlamaForSequenceClassification",
    .model_type = "llama",
    .prefix = "model.",
    .modules = llama_modules,
    .fields =
        (const Field[]){
            LLAMA_SIZES("32000", "4096", "11008", "32", "2048"),
            LLAMA_HEADS("32", "null", "null"),
            LLAMA_SETTINGS("false", "1e-6"),
            LLAMA_GATE,
            LLAMA_ATTENTION_BIAS,
            LLAMA_MLP_BIAS,
            {0},
        },
    .read = llama_read,
    .describe = describe_llama_itself,
};

static bool read_mistral(const json_t *json, ModelConfig *model, Error *error) {
    model->use_bias_in_attn_linear = model->use_bias_in_mlp = false;
    return layers_json_read_common_window(json, 4096, model, error) &&
           llama_read(json, model, error);
}

static void describe_mistral(const ModelConfig *model, json_t *json) {
    layers_json_describe_window(model, json);
    llama_describe(model, json);
}

const Architecture mistral_class = {
    .class_name = "MistralForCausalLM",
    .classifier_name = "MistralForSequenceClassification",
    .model_type = "mistral",
    .prefix = "model.",
    .modules = llama_modules,
    .fields =
        (const Field[]){
            LLAMA_SIZES("32000", "4096", "14336", "32", "131072"),
            LLAMA_HEADS("32", "8", "null"),
            LLAMA_SETTINGS("false", "1e-6"),
            LLAMA_GATE,
            {0},
        },
    .has_window = true,
    .read = read_mistral,
    .describe = describe_mistral,
};
