// The parameter table: one row for each trainable tensor of a model.
//
// It is a pure function of the config. Allocation, initialization, the optimizer, checkpoints and
// export all walk it, so none of them knows a layer's structure. Shapes are whole, never a shard's.
#ifndef NEOX_MODEL_PARAMETERS_H
#define NEOX_MODEL_PARAMETERS_H

#include <stdbool.h>
#include <stdint.h>

#include "base/span.h"
#include "config/config.h"

// What a tensor is for. The comments give its name; "layers.N." precedes those of a block.
typedef enum {
    ROLE_WORD_EMBEDDINGS,     // word_embeddings.weight [vocabulary, hidden]
    ROLE_POSITION_EMBEDDINGS, // position_embeddings.weight [positions, hidden]; if learned

    ROLE_ATTENTION_NORM_GAIN, // input_layernorm.weight [hidden]
    ROLE_ATTENTION_NORM_BIAS, // input_layernorm.bias [hidden]
    ROLE_QKV_WEIGHT,          // attention.query_key_value.weight [3 * hidden, hidden], by head
    ROLE_QKV_BIAS,            // attention.query_key_value.bias [3 * hidden]
    ROLE_DENSE_WEIGHT,        // attention.dense.weight [hidden, hidden]
    ROLE_DENSE_BIAS,          // attention.dense.bias [hidden]
    ROLE_MLP_NORM_GAIN,       // post_attention_layernorm.weight [hidden]
    ROLE_MLP_NORM_BIAS,       // post_attention_layernorm.bias [hidden]
    ROLE_EXPAND_WEIGHT,       // mlp.linear1.weight [ffn, hidden]
    ROLE_EXPAND_BIAS,         // mlp.linear1.bias [ffn]
    ROLE_CONTRACT_WEIGHT,     // mlp.linear2.weight [hidden, ffn]
    ROLE_CONTRACT_BIAS,       // mlp.linear2.bias [hidden]

    ROLE_FINAL_NORM_GAIN, // norm.weight [hidden]
    ROLE_FINAL_NORM_BIAS, // norm.bias [hidden]
    ROLE_OUTPUT_WEIGHT,   // final_linear.weight [vocabulary, hidden]; if untied

    ROLE_COUNT
} ParameterRole;

typedef enum {
    INITIALIZER_ZEROS,
    INITIALIZER_ONES,
    INITIALIZER_INPUT,  // init_method
    INITIALIZER_OUTPUT, // output_layer_init_method
} Initializer;

// How tensor parallelism divides a tensor among its ranks.
typedef enum {
    SPLIT_AXIS_NONE = -1,
    SPLIT_AXIS_FIRST = 0,
    SPLIT_AXIS_SECOND = 1,
} SplitAxis;

typedef struct {
    char name[80];
    ParameterRole role;
    int64_t layer;  // 0 is the embedding, 1 to num_layers are the blocks, and the head follows
    int dimensions; // 1 or 2
    int64_t shape[2];
    SplitAxis split_axis;
    Initializer initializer;
    bool decays;

} Parameter;

typedef struct {
    Parameter *rows; // by layer, then by role
    int64_t count;
    int64_t elements; // "the number of parameters"

} ParameterTable;

// `model` has its padded_vocab_size set.
ParameterTable parameter_table_create(const ModelConfig *model);
void parameter_table_free(ParameterTable *table);

int64_t parameter_elements(const Parameter *parameter);

bool role_belongs_to_norm(ParameterRole role);

// The axis that its slices are taken along.
static inline int parameter_axis(const Parameter *parameter) {
    return parameter->split_axis == SPLIT_AXIS_SECOND;
}

// Where a slice's elements from `first` on lie in the whole tensor: as many of them, up to `count`,
// as are neighbours there too.
Span parameter_run(const Parameter *parameter, Span slice, int64_t first, int64_t count);

#endif
