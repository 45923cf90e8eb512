#include "checkpoint/architecture.h"

#include <inttypes.h>
#include <string.h>

#include "base/text.h"

char *architecture_tensor_name(const Architecture *architecture, const Parameter *parameter) {
    const char *name = architecture->names[parameter->role], *number = strchr(name, '#');
    if (!number)
        return string_format("%s", name);
    return string_format("%.*s%" PRId64 "%s", (int)(number - name), name, parameter->layer - 1,
                         number + 1);
}

static bool represent_gpt_neox(const ModelConfig *model, ModelConfig *held, Error *error) {
    if (model->pos_emb != POSITION_KIND_ROTARY)
        return fail_input(error, "pos_emb is %s, and GPTNeoXForCausalLM has only rotary positions",
                          position_kind_name(model->pos_emb));
    const struct {
        const char *key;
        bool in_the_way;
    } features[] = {
        {"norm", model->norm != NORM_KIND_LAYERNORM},
        {"activation", model->activation != ACTIVATION_KIND_GELU},
        {"num_kv_heads", model->num_kv_heads != model->num_attention_heads},
        {"head_dim", model_attention_width(model) != model->hidden_size},
        {"word_embed_proj_dim", model_projects_embedding(model)},
        {"rope_scaling", model->rope_type != ROPE_TYPE_DEFAULT},
        {"use_qk_layernorm", model->use_qk_layernorm},
        {"post_norm", model->post_norm},
        {"gpt_j_tied", model->gpt_j_residual && model->gpt_j_tied},
        {"sliding_window_width", model->sliding_window_width},
        {"use_bias_in_final_linear", model->use_bias_in_final_linear},
    };
    for (size_t i = 0; i < COUNT_OF(features); i++)
        if (features[i].in_the_way)
            return fail_input(error, "GPTNeoXForCausalLM cannot represent this model's %s",
                              features[i].key);
    *held = *model;
    held->use_bias_in_mlp = true;
    return true;
}

// transformers 5 reads these names from version 4 as well as its own.
static json_t *describe_gpt_neox(const ModelConfig *held) {
    const struct {
        const char *key;
        json_t *value;
    } members[] = {
        {"vocab_size", json_integer(held->padded_vocab_size)},
        {"hidden_size", json_integer(held->hidden_size)},
        {"intermediate_size", json_integer(held->ffn_hidden_size)},
        {"num_hidden_layers", json_integer(held->num_layers)},
        {"num_attention_heads", json_integer(held->num_attention_heads)},
        {"max_position_embeddings", json_integer(held->max_position_embeddings)},
        {"hidden_act", json_string(held->bias_gelu_fusion ? "gelu_pytorch_tanh" : "gelu")},
        {"rotary_pct", json_real(held->rotary_pct)},
        {"rotary_emb_base", json_integer(held->rotary_emb_base)},
        {"use_parallel_residual", json_boolean(held->gpt_j_residual)},
        {"tie_word_embeddings", json_boolean(!held->no_weight_tying)},
        {"attention_bias", json_boolean(held->use_bias_in_attn_linear)},
        {"attention_dropout", json_real(held->attention_dropout)},
        {"hidden_dropout", json_real(held->hidden_dropout)},
        {"layer_norm_eps", json_real(held->layernorm_epsilon)},
        {"initializer_range", json_real(held->init_method_std)},
    };
    json_t *json = json_object();
    for (size_t i = 0; i < COUNT_OF(members); i++)
        json_object_set_new(json, members[i].key, members[i].value);
    return json;
}

const Architecture gpt_neox_architecture = {
    .class_name = "GPTNeoXForCausalLM",
    .model_type = "gpt_neox",
    .names =
        {
            [ROLE_WORD_EMBEDDINGS] = "gpt_neox.embed_in.weight",
            [ROLE_ATTENTION_NORM_GAIN] = "gpt_neox.layers.#.input_layernorm.weight",
            [ROLE_ATTENTION_NORM_BIAS] = "gpt_neox.layers.#.input_layernorm.bias",
            [ROLE_QKV_WEIGHT] = "gpt_neox.layers.#.attention.query_key_value.weight",
            [ROLE_QKV_BIAS] = "gpt_neox.layers.#.attention.query_key_value.bias",
            [ROLE_DENSE_WEIGHT] = "gpt_neox.layers.#.attention.dense.weight",
            [ROLE_DENSE_BIAS] = "gpt_neox.layers.#.attention.dense.bias",
            [ROLE_MLP_NORM_GAIN] = "gpt_neox.layers.#.post_attention_layernorm.weight",
            [ROLE_MLP_NORM_BIAS] = "gpt_neox.layers.#.post_attention_layernorm.bias",
            [ROLE_EXPAND_WEIGHT] = "gpt_neox.layers.#.mlp.dense_h_to_4h.weight",
            [ROLE_EXPAND_BIAS] = "gpt_neox.layers.#.mlp.dense_h_to_4h.bias",
            [ROLE_CONTRACT_WEIGHT] = "gpt_neox.layers.#.mlp.dense_4h_to_h.weight",
            [ROLE_CONTRACT_BIAS] = "gpt_neox.layers.#.mlp.dense_4h_to_h.bias",
            [ROLE_FINAL_NORM_GAIN] = "gpt_neox.final_layer_norm.weight",
            [ROLE_FINAL_NORM_BIAS] = "gpt_neox.final_layer_norm.bias",
            [ROLE_OUTPUT_WEIGHT] = "embed_out.weight",
        },
    .represent = represent_gpt_neox,
    .describe = describe_gpt_neox,
};
