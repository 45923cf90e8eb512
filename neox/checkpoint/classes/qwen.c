// Qwen2 and 2.5, with a bias in QKV alone, and Qwen3, with a norm of each query and key.
#include "checkpoint/classes/llama.h"

static bool slides_from(const ModelConfig *model, int64_t block, int64_t first) {
    return model->sliding_window_width && block >= first;
}

static bool read_qwen(const json_t *json, ModelConfig *model, Error *error) {
    model->use_bias_in_mlp = false;
    return layers_json_read_qwen_types(json, slides_from, model, error) &&
           llama_read(json, model, error);
}

static void describe_qwen(const ModelConfig *model, json_t *json) {
    json_int_t first = layers_json_first(model, true);
    json_object_update_new(json, json_pack("{sb sI}", "use_sliding_window",
                                           first < model->num_layers, "max_window_layers", first));
    layers_json_describe_types(model, json);
    llama_describe(model, json);
}

static bool read_qwen2(const json_t *json, ModelConfig *model, Error *error) {
    model->use_bias_in_attn_linear = false;
    model->add_qkv_bias = true;
    return read_qwen(json, model, error);
}

const Architecture qwen2_class = {
    .class_name = "Qwen2ForCausalLM",
    .classifier_name = "Qwen2ForSequenceClassification",
    .model_type = "qwen2",
    .prefix = "model.",
    .modules = llama_modules,
    .fields =
        (const Field[]){
            LLAMA_SIZES("151936", "4096", "22016", "32", "32768"),
            LLAMA_HEADS("32", "32", "null"),
            LLAMA_SETTINGS("false", "1e-6"),
            LLAMA_GATE,
            {0},
        },
    .has_window = true,
    .read = read_qwen2,
    .describe = describe_qwen,
};

static bool read_qwen3(const json_t *json, ModelConfig *model, Error *error) {
    model->qk_norm = QK_NORM_KIND_PER_HEAD;
    return read_qwen(json, model, error);
}

const Architecture qwen3_class = {
    .class_name = "Qwen3ForCausalLM",
    .classifier_name = "Qwen3ForSequenceClassification",
    .model_type = "qwen3",
    .prefix = "model.",
    .modules = llama_modules,
    .fields =
        (const Field[]){
            LLAMA_SIZES("151936", "4096", "22016", "32", "32768"),
            LLAMA_HEADS("32", "32", "128"),
            LLAMA_SETTINGS("false", "1e-6"),
            LLAMA_GATE,
            LLAMA_ATTENTION_BIAS,
            {0},
        },
    .has_window = true,
    .read = read_qwen3,
    .describe = describe_qwen,
};
