// GPT-NeoX and Pythia.
#include "checkpoint/classes/classes.h"
#include "checkpoint/classes/rope_json.h"

// For a second name that only some versions of transformers read.
static bool check_repeats(const json_t *json, const char *name, double value, const char *wanted,
                          Error *error) {
    const json_t *repeat = json_object_get(json, name);
    return !json_is_number(repeat) || json_number_value(repeat) == value ||
           config_json_refuse(name, repeat, wanted, error);
}

static bool read_gpt_neox(const json_t *json, ModelConfig *model, Error *error) {
    model->rotary_pct = 0.25;
    if (!rope_json_read(json, "rotary_emb_base", "rotary_pct", model, error) ||
        !check_repeats(json, "head_dim", (double)model->head_dim,
                       "hidden_size / num_attention_heads", error))
        return false;
    return json_object_size(json_object_get(json, "rope_parameters")) ||
           (check_repeats(json, "rope_theta", (double)model->rotary_emb_base,
                          "one base; give rotary_emb_base the same", error) &&
            check_repeats(json, "partial_rotary_factor", model->rotary_pct,
                          "one share; give rotary_pct the same", error));
}

static void describe_gpt_neox(const ModelConfig *model, json_t *json) {
    json_object_set_new(json, "rotary_pct", json_real(model->rotary_pct));
    json_object_set_new(json, "rotary_emb_base", json_integer(model->rotary_emb_base));
    rope_json_describe_scaling(model, json);
}

const Architecture gpt_neox_class = {
    .class_name = "GPTNeoXForCausalLM",
    .classifier_name = "GPTNeoXForSequenceClassification",
    .model_type = "gpt_neox",
    .prefix = "gpt_neox.",
    .modules =
        (const ModuleName[]){
            {"word_embeddings", "embed_in"},
            {"input_layernorm", "layers.#.input_layernorm"},
            {"attention.query_key_value", "layers.#.attention.query_key_value"},
            {"attention.dense", "layers.#.attention.dense"},
            {"post_attention_layernorm", "layers.#.post_attention_layernorm"},
            {"mlp.linear1", "layers.#.mlp.dense_h_to_4h"},
            {"mlp.linear2", "layers.#.mlp.dense_4h_to_h"},
            {"norm", "final_layer_norm"},
            {"final_linear", "embed_out"},
            {0},
        },
    .fields =
        (const Field[]){
            {"vocab_size", FIELD_SIZE, AT(padded_vocab_size), "50432"},
            {"hidden_size", FIELD_SIZE, AT(hidden_size), "6144"},
            {"intermediate_size", FIELD_SIZE, AT(ffn_hidden_size), "24576"},
            {"num_hidden_layers", FIELD_SIZE, AT(num_layers), "44"},
            {"num_attention_heads", FIELD_SIZE, AT(num_attention_heads), "64"},
            {"max_position_embeddings", FIELD_SIZE, AT(max_position_embeddings), "2048"},
            {"hidden_act", FIELD_ACTIVATION, 0, "\"gelu\""},
            {"use_parallel_residual", FIELD_FLAG, AT(gpt_j_residual), "true"},
            {"tie_word_embeddings", FIELD_NEGATED, AT(no_weight_tying), "false"},
            {"attention_bias", FIELD_FLAG, AT(use_bias_in_attn_linear), "true"},
            {"layer_norm_eps", FIELD_NUMBER, AT(layernorm_epsilon), "1e-5"},
            {"attention_dropout", FIELD_TRAINING, AT(attention_dropout)},
            {"hidden_dropout", FIELD_TRAINING, AT(hidden_dropout)},
            {"initializer_range", FIELD_TRAINING, AT(init_method_std)},
            {0},
        },
    .read = read_gpt_neox,
    .describe = describe_gpt_neox,
};
