// GPT-2, whose Conv1D layers keep their matrices transposed, and GPT-J.
#include <math.h>

#include "checkpoint/classes/classes.h"

static bool read_gpt2(const json_t *json, ModelConfig *model, Error *error) {
    (void)json, (void)error;
    model->pos_emb = POSITION_KIND_LEARNED;
    return true;
}

// clang-format off
#define GPT_FIELDS(vocabulary, width, layers, heads, positions, tied)                              \
    {"vocab_size", FIELD_SIZE, AT(padded_vocab_size), vocabulary},                                 \
    {"n_embd", FIELD_SIZE, AT(hidden_size), width, "hidden_size"},                                 \
    {"n_inner", FIELD_SIZE, AT(ffn_hidden_size), "null"},                                          \
    {"n_layer", FIELD_SIZE, AT(num_layers), layers, "num_hidden_layers"},                          \
    {"n_head", FIELD_SIZE, AT(num_attention_heads), heads, "num_attention_heads"},                 \
    {"n_positions", FIELD_SIZE, AT(max_position_embeddings), positions,                            \
     "max_position_embeddings"},                                                                   \
    {"activation_function", FIELD_ACTIVATION, 0, "\"gelu_new\""},                                  \
    {"tie_word_embeddings", FIELD_NEGATED, AT(no_weight_tying), tied},                             \
    {"layer_norm_epsilon", FIELD_NUMBER, AT(layernorm_epsilon), "1e-5"},                           \
    {"attn_pdrop", FIELD_TRAINING, AT(attention_dropout)},                                         \
    {"embd_pdrop", FIELD_TRAINING, AT(hidden_dropout)},                                            \
    {"resid_pdrop", FIELD_TRAINING, AT(hidden_dropout)},                                           \
    {"initializer_range", FIELD_TRAINING, AT(init_method_std)}
// clang-format on

const Architecture gpt2_class = {
    .class_name = "GPT2LMHeadModel",
    .classifier_name = "GPT2ForSequenceClassification",
    .model_type = "gpt2",
    .prefix = "transformer.",
    .modules =
        (const ModuleName[]){
            {"word_embeddings", "wte"},
            {"position_embeddings", "wpe"},
            {"input_layernorm", "h.#.ln_1"},
            {"attention.query_key_value", "h.#.attn.c_attn", ROWS_STACKED, .form = FORM_TRANSPOSED},
            {"attention.dense", "h.#.attn.c_proj", .form = FORM_TRANSPOSED},
            {"post_attention_layernorm", "h.#.ln_2"},
            {"mlp.linear1", "h.#.mlp.c_fc", .form = FORM_TRANSPOSED},
            {"mlp.linear2", "h.#.mlp.c_proj", .form = FORM_TRANSPOSED},
            {"norm", "ln_f"},
            {"final_linear", "lm_head"},
            {0},
        },
    .fields =
        (const Field[]){
            GPT_FIELDS("50257", "768", "12", "12", "1024", "true"),
            {"scale_attn_weights", FIELD_FIXED, 0, "true"},
            {"scale_attn_by_inverse_layer_idx", FIELD_FIXED, 0, "false"},
            {"add_cross_attention", FIELD_FIXED, 0, "false"},
            {0},
        },
    .read = read_gpt2,
};

static bool read_gpt_j(const json_t *json, ModelConfig *model, Error *error) {
    model->pos_emb = POSITION_KIND_ROTARY;
    model->gpt_j_residual = model->gpt_j_tied = model->use_bias_in_final_linear = true;
    model->use_bias_in_attn_linear = false;
    int64_t channels;
    if (!config_json_size(json, "rotary_dim", 0, 64, &channels, error))
        return false;
    if (!model->head_dim) // which is reported later
        return true;
    model->rotary_pct = (double)channels / (double)model->head_dim;
    if (model_rotary_channels(model) < channels) // the share is rounded down when it is applied
        model->rotary_pct = nextafter(model->rotary_pct, 2);
    return true;
}

static void describe_gpt_j(const ModelConfig *model, json_t *json) {
    json_object_set_new(json, "rotary_dim", json_integer(model_rotary_channels(model)));
}

const Architecture gpt_j_class = {
    .class_name = "GPTJForCausalLM",
    .classifier_name = "GPTJForSequenceClassification",
    .model_type = "gptj",
    .prefix = "transformer.",
    .modules =
        (const ModuleName[]){
            {"word_embeddings", "wte"},
            {"input_layernorm", "h.#.ln_1"},
            {"attention.query_key_value", "h.#.attn.q_proj", ROWS_QUERY},
            {"attention.query_key_value", "h.#.attn.k_proj", ROWS_KEY},
            {"attention.query_key_value", "h.#.attn.v_proj", ROWS_VALUE},
            {"attention.dense", "h.#.attn.out_proj"},
            {"mlp.linear1", "h.#.mlp.fc_in"},
            {"mlp.linear2", "h.#.mlp.fc_out"},
            {"norm", "ln_f"},
            {"final_linear", "lm_head"},
            {0},
        },
    .fields = (const Field[]){GPT_FIELDS("50400", "4096", "28", "16", "2048", "false"), {0}},
    .pairs_are_adjacent = true,
    .read = read_gpt_j,
    .describe = describe_gpt_j,
};
