// Phi-3 and Phi-4, which keep QKV in one tensor, and the gate with the up projection.
#include <string.h>

#include "checkpoint/classes/llama.h"
#include "checkpoint/classes/rope_json.h"

#define ORIGINAL_LENGTH "original_max_position_embeddings"

// The class always has an original length of its own, and two older names for longrope.
static json_t *usual_spelling(const json_t *json) {
    json_t *usual = json_deep_copy(json), *rope = (json_t *)rope_json_settings(usual);
    if (!json_object_get(usual, ORIGINAL_LENGTH))
        json_object_set_new(usual, ORIGINAL_LENGTH, json_integer(4096));
    if (strcmp(rope_json_type(rope), "su") == 0 || strcmp(rope_json_type(rope), "yarn") == 0)
        json_object_set_new(rope, "rope_type", json_string("longrope"));
    return usual;
}

static bool read_phi3(const json_t *json, ModelConfig *model, Error *error) {
    model->hf_model_type = HF_MODEL_TYPE_PHI3;
    model->norm = NORM_KIND_RMSNORM;
    model->use_bias_in_attn_linear = model->use_bias_in_mlp = false;
    json_t *usual = usual_spelling(json);
    bool ok = layers_json_read_window(json, 0, model, error) &&
              rope_json_read(usual, "rope_theta", "partial_rotary_factor", model, error);
    json_decref(usual);
    return ok && (model->rope_type == ROPE_TYPE_DEFAULT || model->rope_type == ROPE_TYPE_LONGROPE ||
                  fail_input(error, "rope_type is %s, but this class has only default and longrope",
                             rope_type_name(model->rope_type)));
}

// Version 4 wants `type` and the two lists in rope_scaling, and nothing else.
static void respell_longrope(const ModelConfig *model, json_t *rope) {
    json_object_set(rope, "type", json_object_get(rope, "rope_type"));
    json_object_del(rope, "rope_type");
    json_object_del(rope, ORIGINAL_LENGTH);
    if (model->rope_factor ==
        (double)model->max_position_embeddings / (double)model->rope_original_length)
        json_object_del(rope, "factor");
}

static void describe_phi3(const ModelConfig *model, json_t *json) {
    layers_json_describe_window(model, json);
    llama_describe(model, json);
    bool is_longrope = model->rope_type == ROPE_TYPE_LONGROPE;
    if (is_longrope)
        respell_longrope(model, json_object_get(json, "rope_scaling"));
    json_int_t original =
        is_longrope ? model->rope_original_length : model->max_position_embeddings;
    // The default pad_token_id may lie beyond the vocabulary.
    json_object_update_new(json, json_pack("{sf sI sn}", "partial_rotary_factor", model->rotary_pct,
                                           ORIGINAL_LENGTH, original, "pad_token_id"));
}

const Architecture phi3_class = {
    .class_name = "Phi3ForCausalLM",
    .classifier_name = "Phi3ForSequenceClassification",
    .model_type = "phi3",
    .prefix = "model.",
    .modules =
        (const ModuleName[]){
            {"word_embeddings", "embed_tokens"},
            LLAMA_PRE_NORMS,
            {"attention.query_key_value", "layers.#.self_attn.qkv_proj", ROWS_STACKED},
            {"attention.dense", "layers.#.self_attn.o_proj"},
            {"mlp.gate", "layers.#.mlp.gate_up_proj", .half = HALF_FIRST},
            {"mlp.linear1", "layers.#.mlp.gate_up_proj", .half = HALF_SECOND},
            {"mlp.linear2", "layers.#.mlp.down_proj"},
            {"norm", "norm"},
            {"final_linear", "lm_head"},
            {0},
        },
    .fields =
        (const Field[]){
            LLAMA_SIZES("32064", "3072", "8192", "32", "4096"),
            LLAMA_HEADS("32", "null", "null"),
            LLAMA_SETTINGS("false", "1e-5"),
            LLAMA_GATE,
            {"resid_pdrop", FIELD_TRAINING, AT(hidden_dropout)},
            {0},
        },
    .has_window = true,
    .read = read_phi3,
    .describe = describe_phi3,
};
