// OPT, whose table of positions has two more rows than its config says.
#include "checkpoint/classes/classes.h"

enum {
    OPT_OFFSET = 2
};

static bool read_opt(const json_t *json, ModelConfig *model, Error *error) {
    model->pos_emb = POSITION_KIND_LEARNED;
    model->opt_pos_emb_offset = OPT_OFFSET;
    model->max_position_embeddings += OPT_OFFSET;
    model->use_bias_in_mlp = model->use_bias_in_attn_linear;
    if (json_is_false(json_object_get(json, "layer_norm_elementwise_affine")))
        model->norm = NORM_KIND_NON_PARAMETRIC_LAYERNORM;
    const json_t *removed = json_object_get(json, "_remove_final_layer_norm");
    return model->post_norm || !json_is_true(removed) ||
           config_json_refuse("_remove_final_layer_norm", removed, "false", error);
}

static void describe_opt(const ModelConfig *model, json_t *json) {
    json_int_t positions = max_i64(model->max_position_embeddings - OPT_OFFSET, 1);
    json_object_update_new(json, json_pack("{sI sb sb}", "max_position_embeddings", positions,
                                           "enable_bias",
                                           model->use_bias_in_attn_linear || model->use_bias_in_mlp,
                                           "layer_norm_elementwise_affine",
                                           model->norm != NORM_KIND_NON_PARAMETRIC_LAYERNORM));
}

const Architecture opt_class = {
    .class_name = "OPTForCausalLM",
    .classifier_name = "OPTForSequenceClassification",
    .model_type = "opt",
    .prefix = "model.",
    .modules =
        (const ModuleName[]){
            {"word_embeddings", "decoder.embed_tokens"},
            {"position_embeddings", "decoder.embed_positions"},
            {"project_in", "decoder.project_in"},
            {"input_layernorm", "decoder.layers.#.self_attn_layer_norm"},
            {"attention.query_key_value", "decoder.layers.#.self_attn.q_proj", ROWS_QUERY},
            {"attention.query_key_value", "decoder.layers.#.self_attn.k_proj", ROWS_KEY},
            {"attention.query_key_value", "decoder.layers.#.self_attn.v_proj", ROWS_VALUE},
            {"attention.dense", "decoder.layers.#.self_attn.out_proj"},
            {"post_attention_layernorm", "decoder.layers.#.final_layer_norm"},
            {"mlp.linear1", "decoder.layers.#.fc1"},
            {"mlp.linear2", "decoder.layers.#.fc2"},
            {"norm", "decoder.final_layer_norm"},
            {"project_out", "decoder.project_out"},
            {"final_linear", "lm_head"},
            {0},
        },
    .fields =
        (const Field[]){
            {"vocab_size", FIELD_SIZE, AT(padded_vocab_size), "50272"},
            {"hidden_size", FIELD_SIZE, AT(hidden_size), "768"},
            {"word_embed_proj_dim", FIELD_SIZE, AT(word_embed_proj_dim), "null"},
            {"ffn_dim", FIELD_SIZE, AT(ffn_hidden_size), "3072"},
            {"num_hidden_layers", FIELD_SIZE, AT(num_layers), "12"},
            {"num_attention_heads", FIELD_SIZE, AT(num_attention_heads), "12"},
            {"max_position_embeddings", FIELD_SIZE, AT(max_position_embeddings), "2048"},
            {"activation_function", FIELD_ACTIVATION, 0, "\"relu\""},
            {"do_layer_norm_before", FIELD_NEGATED, AT(post_norm), "true"},
            {"tie_word_embeddings", FIELD_NEGATED, AT(no_weight_tying), "true"},
            {"enable_bias", FIELD_FLAG, AT(use_bias_in_attn_linear), "true"},
            {"attention_dropout", FIELD_TRAINING, AT(attention_dropout)},
            {"dropout", FIELD_TRAINING, AT(hidden_dropout)},
            {"init_std", FIELD_TRAINING, AT(init_method_std)},
            {0},
        },
    .read = read_opt,
    .describe = describe_opt,
};
