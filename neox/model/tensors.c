// Which tensors a model has.
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "model/model.h"

Model model_create(const ModelConfig *config, Backend *backend, DType precision, int64_t samples,
                   int64_t seed) {
    return (Model){
        .config = config,
        .backend = backend,
        .precision = precision,
        .samples = samples,
        .dropout_key = random_named(seed, "dropout"),
        .table = parameter_table_create(config),
        .layers = memory_new(config->num_layers + 2, sizeof(Layer)),
    };
}

void model_free(Model *model) {
    parameter_table_free(&model->table);
    free(model->layers);
    *model = (Model){0};
}

Tensor model_slice(Tensor flat, const Parameter *parameter) {
    int64_t rows = parameter->dimensions == 2 ? parameter->shape[0] : 1;
    return tensor_view(flat, parameter->offset, rows, parameter_elements(parameter) / rows);
}

static void place_parameters(Model *model, MemoryPlan *plan) {
    const ParameterTable *table = &model->table;
    model->weights = memory_plan_take(plan, MEMORY_WEIGHTS, model->precision, 1, table->extent);
    model->gradients = memory_plan_take(plan, MEMORY_GRADIENTS, DTYPE_F32, 1, table->extent);
    for (const Parameter *row = table->rows; row < table->rows + table->count; row++)
        model->layers[row->layer].parameters[row->role] =
            (Variable){model_slice(model->weights, row), model_slice(model->gradients, row)};
    if (!model->config->no_weight_tying)
        model->layers[model->config->num_layers + 1].parameters[ROLE_OUTPUT_WEIGHT] =
            model->layers[0].parameters[ROLE_WORD_EMBEDDINGS];
}

static Tensor per_token(const Model *model, MemoryPlan *plan, DType dtype, int64_t columns) {
    int64_t tokens = model->samples * model->config->seq_length;
    return memory_plan_take(plan, MEMORY_ACTIVATIONS, dtype, tokens, columns);
}

static Tensor activation(const Model *model, MemoryPlan *plan, int64_t columns) {
    return per_token(model, plan, model->precision, columns);
}

static Tensor hidden_activation(const Model *model, MemoryPlan *plan) {
    return activation(model, plan, model->config->hidden_size);
}

// The first norm's tensors, which are all that the head keeps.
static Activations place_entry(const Model *model, MemoryPlan *plan) {
    Activations kept = {hidden_activation(model, plan)};
    kept.input_statistics = per_token(model, plan, DTYPE_F32, 2);
    kept.normed_input = hidden_activation(model, plan);
    return kept;
}

static Activations place_block(const Model *model, MemoryPlan *plan) {
    const ModelConfig *config = model->config;
    Activations kept = place_entry(model, plan);
    kept.qkv = activation(model, plan, 3 * config->hidden_size);
    kept.log_sum_exp =
        memory_plan_take(plan, MEMORY_ACTIVATIONS, DTYPE_F32,
                         model->samples * config->num_attention_heads, config->seq_length);
    kept.context = hidden_activation(model, plan);
    if (!config->gpt_j_residual) {
        kept.middle = hidden_activation(model, plan);
        kept.middle_statistics = per_token(model, plan, DTYPE_F32, 2);
    }
    kept.mlp_input = hidden_activation(model, plan);
    kept.expanded = activation(model, plan, config->ffn_hidden_size);
    kept.activated = activation(model, plan, config->ffn_hidden_size);
    return kept;
}

// Later chunks reuse the first one's tensors, but for the input that they are recomputed from.
static void place_layers(Model *model, MemoryPlan *plan) {
    int64_t blocks = model->config->num_layers, chunk = model_chunk_layers(model->config);
    for (int64_t block = 0; block < blocks; block++) {
        Activations *kept = &model->layers[block + 1].kept;
        *kept = block < chunk ? place_block(model, plan) : model->layers[block % chunk + 1].kept;
        if (block >= chunk && block % chunk == 0)
            kept->input = hidden_activation(model, plan);
    }
    model->layers[blocks + 1].kept = place_entry(model, plan);
}

static void place_passing(Model *model, MemoryPlan *plan) {
    Passing *passing = &model->passing;
    passing->attention_output = hidden_activation(model, plan);
    passing->mlp_output = hidden_activation(model, plan);
    passing->stream_gradient = hidden_activation(model, plan);
    if (model->config->hidden_dropout > 0) {
        passing->attention_output_gradient = hidden_activation(model, plan);
        passing->mlp_output_gradient = hidden_activation(model, plan);
    }
    passing->normed_input_gradient = hidden_activation(model, plan);
    passing->mlp_input_gradient = hidden_activation(model, plan);
    passing->qkv_gradient = activation(model, plan, 3 * model->config->hidden_size);
    passing->context_gradient = hidden_activation(model, plan);
    passing->expanded_gradient = activation(model, plan, model->config->ffn_hidden_size);
}

void model_place(Model *model, MemoryPlan *plan) {
    place_parameters(model, plan);
    place_layers(model, plan);
    place_passing(model, plan);
    int64_t channels = model_rotary_channels(model->config);
    if (channels > 0)
        model->rotary_table = memory_plan_take(plan, MEMORY_ACTIVATIONS, DTYPE_F32,
                                               model->config->seq_length, channels);
}

bool model_prepare(const Model *model, Error *error) {
    Tensor table = model->rotary_table;
    if (!tensor_present(table))
        return true;
    float *values = memory_new_large(tensor_elements(table), sizeof(float), "rotary angles", error);
    if (!values)
        return false;
    int64_t pairs = table.columns / 2;
    for (int64_t j = 0; j < pairs; j++) {
        // In fp32 on purpose: published weights were trained with angles rounded like this.
        float frequency = 1 / powf(model->config->rotary_emb_base, (float)j / pairs);
        for (int64_t position = 0; position < table.rows; position++) {
            float *cosine = values + position * table.columns + j;
            sincosf(position * frequency, cosine + pairs, cosine);
        }
    }
    backend_upload(model->backend, table, values);
    bool ok = backend_synchronize(model->backend, error);
    free(values);
    return ok;
}
