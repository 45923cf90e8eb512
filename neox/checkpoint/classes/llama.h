// What the classes that descend from Llama have in common.
#ifndef NEOX_CHECKPOINT_CLASSES_LLAMA_H
#define NEOX_CHECKPOINT_CLASSES_LLAMA_H

#include "checkpoint/classes/classes.h"
#include "checkpoint/classes/layers_json.h"

// clang-format off

// All but the norms within a block. Those of queries and keys are there if the model has them.
#define LLAMA_MODULES                                                                              \
    {"word_embeddings", "embed_tokens"},                                                           \
    {"attention.query_key_value", "layers.#.self_attn.q_proj", ROWS_QUERY},                        \
    {"attention.query_key_value", "layers.#.self_attn.k_proj", ROWS_KEY},                          \
    {"attention.query_key_value", "layers.#.self_attn.v_proj", ROWS_VALUE},                        \
    {"attention.q_norm", "layers.#.self_attn.q_norm"},                                             \
    {"attention.k_norm", "layers.#.self_attn.k_norm"},                                             \
    {"attention.dense", "layers.#.self_attn.o_proj"},                                              \
    {"mlp.linear1", "layers.#.mlp.up_proj"},                                                       \
    {"mlp.gate", "layers.#.mlp.gate_proj"},                                                        \
    {"mlp.linear2", "layers.#.mlp.down_proj"},                                                     \
    {"norm", "norm"},                                                                              \
    {"final_linear", "lm_head"}

// A norm before each sublayer.
#define LLAMA_PRE_NORMS                                                                            \
    {"input_layernorm", "layers.#.input_layernorm"},                                               \
    {"post_attention_layernorm", "layers.#.post_attention_layernorm"}

#define LLAMA_SIZES(vocabulary, width, mlp_width, layers, positions)                               \
    {"vocab_size", FIELD_SIZE, AT(padded_vocab_size), vocabulary},                                 \
    {"hidden_size", FIELD_SIZE, AT(hidden_size), width},                                           \
    {"intermediate_size", FIELD_SIZE, AT(ffn_hidden_size), mlp_width},                             \
    {"num_hidden_layers", FIELD_SIZE, AT(num_layers), layers},                                     \
    {"max_position_embeddings", FIELD_SIZE, AT(max_position_embeddings), positions}

#define LLAMA_HEADS(heads, key_heads, channels)                                                    \
    {"num_attention_heads", FIELD_SIZE, AT(num_attention_heads), heads},                           \
    {"num_key_value_heads", FIELD_SIZE, AT(num_kv_heads), key_heads},                              \
    {"head_dim", FIELD_SIZE, AT(head_dim), channels}

#define LLAMA_SETTINGS(tied, epsilon)                                                              \
    {"tie_word_embeddings", FIELD_NEGATED, AT(no_weight_tying), tied},                             \
    {"rms_norm_eps", FIELD_NUMBER, AT(rms_norm_epsilon), epsilon},                                 \
    {"attention_dropout", FIELD_TRAINING, AT(attention_dropout)},                                  \
    {"initializer_range", FIELD_TRAINING, AT(init_method_std)}

#define LLAMA_GATE {"hidden_act", FIELD_GATE, 0, "\"silu\""}
#define LLAMA_ATTENTION_BIAS {"attention_bias", FIELD_FLAG, AT(use_bias_in_attn_linear), "false"}
#define LLAMA_MLP_BIAS {"mlp_bias", FIELD_FLAG, AT(use_bias_in_mlp), "false"}

// clang-format on

extern const ModuleName llama_modules[]; // LLAMA_MODULES and LLAMA_PRE_NORMS

// RMSNorm, and rotary positions in every channel.
bool llama_read(const json_t *json, ModelConfig *model, Error *error);
void llama_describe(const ModelConfig *model, json_t *json);

#endif
