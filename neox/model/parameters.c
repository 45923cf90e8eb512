#include "model/parameters.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"

typedef struct {
    ParameterTable table;
    int64_t layer;
    char prefix[32];
} Builder;

static void add(Builder *builder, const char *name, Parameter row) {
    ParameterTable *table = &builder->table;
    snprintf(row.name, sizeof row.name, "%s%s", builder->prefix, name);
    row.layer = builder->layer;

    table->rows[table->count++] = row;
    table->elements += parameter_elements(&row);
}

// Matrices decay; biases and the gains of norms do not.
static void add_matrix(Builder *builder, ParameterRole role, const char *name, int64_t rows,
                       int64_t columns, SplitAxis axis, Initializer initializer) {
    add(builder, name,
        (Parameter){.role = role,
                    .dimensions = 2,
                    .shape = {rows, columns},
                    .split_axis = axis,
                    .initializer = initializer,
                    .decays = true});
}

static void add_vector(Builder *builder, ParameterRole role, const char *name, int64_t size,
                       SplitAxis axis, Initializer initializer) {
    add(builder, name,
        (Parameter){.role = role,
                    .dimensions = 1,
                    .shape = {size},
                    .split_axis = axis,
                    .initializer = initializer});
}

// clang-format off
static void add_embedding(Builder *b, const ModelConfig *model) {
    add_matrix(b, ROLE_WORD_EMBEDDINGS, "word_embeddings.weight",
               model->padded_vocab_size, model->hidden_size, SPLIT_AXIS_FIRST, INITIALIZER_INPUT);
    if (model->pos_emb == POSITION_KIND_LEARNED)
        add_matrix(b, ROLE_POSITION_EMBEDDINGS, "position_embeddings.weight",
                   model->max_position_embeddings, model->hidden_size, SPLIT_AXIS_NONE,
                   INITIALIZER_INPUT);
}

static void add_block(Builder *b, const ModelConfig *model) {
    int64_t hidden = model->hidden_size, ffn = model->ffn_hidden_size;
    add_vector(b, ROLE_ATTENTION_NORM_GAIN, "input_layernorm.weight",
               hidden, SPLIT_AXIS_NONE, INITIALIZER_ONES);
    add_vector(b, ROLE_ATTENTION_NORM_BIAS, "input_layernorm.bias",
               hidden, SPLIT_AXIS_NONE, INITIALIZER_ZEROS);
    add_matrix(b, ROLE_QKV_WEIGHT, "attention.query_key_value.weight",
               3 * hidden, hidden, SPLIT_AXIS_FIRST, INITIALIZER_INPUT);
    if (model->use_bias_in_attn_linear)
        add_vector(b, ROLE_QKV_BIAS, "attention.query_key_value.bias",
                   3 * hidden, SPLIT_AXIS_FIRST, INITIALIZER_ZEROS);
    add_matrix(b, ROLE_DENSE_WEIGHT, "attention.dense.weight",
               hidden, hidden, SPLIT_AXIS_SECOND, INITIALIZER_OUTPUT);
    if (model->use_bias_in_attn_linear)
        add_vector(b, ROLE_DENSE_BIAS, "attention.dense.bias",
                   hidden, SPLIT_AXIS_NONE, INITIALIZER_ZEROS);

    add_vector(b, ROLE_MLP_NORM_GAIN, "post_attention_layernorm.weight",
               hidden, SPLIT_AXIS_NONE, INITIALIZER_ONES);
    add_vector(b, ROLE_MLP_NORM_BIAS, "post_attention_layernorm.bias",
               hidden, SPLIT_AXIS_NONE, INITIALIZER_ZEROS);
    add_matrix(b, ROLE_EXPAND_WEIGHT, "mlp.linear1.weight",
               ffn, hidden, SPLIT_AXIS_FIRST, INITIALIZER_INPUT);
    if (model->use_bias_in_mlp)
        add_vector(b, ROLE_EXPAND_BIAS, "mlp.linear1.bias",
                   ffn, SPLIT_AXIS_FIRST, INITIALIZER_ZEROS);
    add_matrix(b, ROLE_CONTRACT_WEIGHT, "mlp.linear2.weight",
               hidden, ffn, SPLIT_AXIS_SECOND, INITIALIZER_OUTPUT);
    if (model->use_bias_in_mlp)
        add_vector(b, ROLE_CONTRACT_BIAS, "mlp.linear2.bias",
                   hidden, SPLIT_AXIS_NONE, INITIALIZER_ZEROS);
}

static void add_head(Builder *b, const ModelConfig *model) {
    add_vector(b, ROLE_FINAL_NORM_GAIN, "norm.weight",
               model->hidden_size, SPLIT_AXIS_NONE, INITIALIZER_ONES);
    add_vector(b, ROLE_FINAL_NORM_BIAS, "norm.bias",
               model->hidden_size, SPLIT_AXIS_NONE, INITIALIZER_ZEROS);
    if (model->no_weight_tying)
        add_matrix(b, ROLE_OUTPUT_WEIGHT, "final_linear.weight", model->padded_vocab_size,
                   model->hidden_size, SPLIT_AXIS_FIRST, INITIALIZER_INPUT);
}
// clang-format on

ParameterTable parameter_table_create(const ModelConfig *model) {
    Builder builder = {.table.rows =
                           memory_new((model->num_layers + 1) * ROLE_COUNT, sizeof(Parameter))};
    add_embedding(&builder, model);
    for (builder.layer = 1; builder.layer <= model->num_layers; builder.layer++) {
        snprintf(builder.prefix, sizeof builder.prefix, "layers.%" PRId64 ".", builder.layer - 1);
        add_block(&builder, model);
    }
    builder.prefix[0] = '\0';
    add_head(&builder, model);
    return builder.table;
}

void parameter_table_free(ParameterTable *table) {
    free(table->rows);
    *table = (ParameterTable){0};
}

int64_t parameter_elements(const Parameter *parameter) {
    return parameter->shape[0] * (parameter->dimensions == 2 ? parameter->shape[1] : 1);
}

bool role_belongs_to_norm(ParameterRole role) {
    return role == ROLE_ATTENTION_NORM_GAIN || role == ROLE_ATTENTION_NORM_BIAS ||
           role == ROLE_MLP_NORM_GAIN || role == ROLE_MLP_NORM_BIAS ||
           role == ROLE_FINAL_NORM_GAIN || role == ROLE_FINAL_NORM_BIAS;
}

Span parameter_run(const Parameter *parameter, Span slice, int64_t first, int64_t count) {
    int64_t columns = parameter_elements(parameter) / parameter->shape[0],
            width = span_length(slice);
    if (parameter_axis(parameter) == 0 || width == columns) {
        int64_t begin = slice.begin * columns + first;
        return (Span){begin, begin + count};
    }
    int64_t begin = first / width * columns + slice.begin + first % width;
    return (Span){begin, begin + min_i64(count, width - first % width)};
}
