// The part of pretrained.h that reads weights: from the model's own files or its base's, and with
// its adapters beside them or merged in.
#include <stdlib.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "checkpoint/adapters/peft.h"
#include "checkpoint/convert/growth.h"
#include "checkpoint/pretrained.h"

static StoredWeights stored_weights(Pretrained *model);

static bool is_from_base(const Pretrained *model, const Parameter *parameter) {
    return model->import ? model->base && !parameter_is_adapter(parameter)
                         : !checkpoint_holds(&model->checkpoint, parameter);
}

static bool read_checkpoint(Checkpoint *checkpoint, const Parameter *parameter, Span rows,
                            Span columns, float *values, Error *error) {
    StoredTensor *tensor = manifest_find(&checkpoint->manifest, parameter->name);
    int64_t stride = parameter_row_width(parameter);
    int64_t width = span_length(columns), together = width == stride ? span_length(rows) : 1;
    for (int64_t row = rows.begin; row < rows.end; row += together)
        if (!checkpoint_read(checkpoint, tensor, row * stride + columns.begin, together * width,
                             values + (row - rows.begin) * width, error))
            return false;
    return true;
}

static bool read_unmerged(Pretrained *model, const Parameter *parameter, Span rows, Span columns,
                          float *values, Error *error) {
    if (is_from_base(model, parameter)) {
        StoredWeights base = stored_weights(model->base);
        return growth_read(&base, parameter_table_find(base.table, parameter->name), rows, columns,
                           values, error);
    }
    if (!model->import)
        return read_checkpoint(&model->checkpoint, parameter, rows, columns, values, error);
    if (model->base)
        return peft_read(model, parameter, rows, columns, values, error);
    const Assembly *assembly = &model->import->assembly;
    return assembly_read(assembly, parameter_table_find(&assembly->table, parameter->name), rows,
                         columns, values, error);
}

// The adapters were trained over the base's matrix as frozen_precision held it.
static bool read_as_frozen(Pretrained *model, const Parameter *weight, Span rows, Span columns,
                           float *values, Error *error) {
    FrozenPrecision precision = model->config.model.frozen_precision;
    if (precision == FROZEN_PRECISION_FP32)
        return read_unmerged(model, weight, rows, columns, values, error);
    DType dtype = precision == FROZEN_PRECISION_NF4 ? DTYPE_NF4 : DTYPE_BF16;
    int64_t block = dtype == DTYPE_NF4 ? NF4_BLOCK : 1;
    Span wide = {columns.begin / block * block, round_up(columns.end, block)};
    int64_t count = span_length(rows) * span_length(wide);
    float *read = memory_new((size_t)count, sizeof *read);
    void *narrow = memory_new((size_t)dtype_bytes(dtype, count), 1);
    bool ok = read_unmerged(model, weight, rows, wide, read, error);
    dtype_narrow(dtype, read, narrow, count);
    dtype_widen(dtype, narrow, read, count);
    for (int64_t row = 0; row < span_length(rows); row++)
        memcpy(values + row * span_length(columns),
               read + row * span_length(wide) + columns.begin - wide.begin,
               (size_t)span_length(columns) * sizeof *values);
    free(narrow);
    free(read);
    return ok;
}

// Adds scale * b A to a row, where `b` is [rank] and A is [rank, width]. `sums` is scratch.
static void add_adapter_row(float *row, float *sums, int64_t width, const float *b, const float *a,
                            int64_t rank, float scale) {
    memset(sums, 0, (size_t)width * sizeof *sums);
    for (int64_t k = 0; k < rank; k++)
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            sums[i] += b[k] * a[k * width + i];
    for (int64_t i = 0; i < width; i++)
        row[i] += scale * sums[i];
}

static bool merge(Pretrained *model, const Adapter *adapter, Span rows, Span columns, float *values,
                  Error *error) {
    const ModelConfig *config = &model->config.model;
    Span used = {INT64_MAX, 0}, ranks = {0, config->lora_r};
    for (int64_t row = rows.begin; row < rows.end; row++) {
        int64_t at = adapter_row(config, adapter, row);
        if (at >= 0)
            used = (Span){min_i64(used.begin, at), at + 1};
    }
    if (used.end == 0)
        return true;
    int64_t width = span_length(columns), rank = config->lora_r;
    float *a = memory_new((size_t)((rank + 1) * width), sizeof *a), *sums = a + rank * width;
    float *b = memory_new((size_t)(span_length(used) * rank), sizeof *b);
    bool ok = read_unmerged(model, adapter->a, ranks, columns, a, error) &&
              read_unmerged(model, adapter->b, used, ranks, b, error);
    for (int64_t row = rows.begin; ok && row < rows.end; row++) {
        int64_t at = adapter_row(config, adapter, row);
        if (at >= 0)
            add_adapter_row(values + (row - rows.begin) * width, sums, width,
                            b + (at - used.begin) * rank, a, rank,
                            (float)(config->lora_alpha / (double)rank));
    }
    free(a);
    free(b);
    return ok;
}

bool pretrained_read(Pretrained *model, const ParameterTable *table, int64_t index, Span rows,
                     Span columns, float *values, Error *error) {
    const Parameter *parameter = &table->rows[index];
    bool is_in_block = parameter->layer > 0 && parameter->layer <= model->config.model.num_layers;
    if (!model->merges || !parameter->is_projection || !is_in_block)
        return read_unmerged(model, parameter, rows, columns, values, error);
    Adapter adapters[MAX_WEIGHT_ADAPTERS];
    int count = adapters_of_weight(&model->unmerged, parameter, adapters);
    bool ok = read_as_frozen(model, parameter, rows, columns, values, error);
    for (int i = 0; ok && i < count; i++)
        ok = merge(model, &adapters[i], rows, columns, values, error);
    return ok;
}

static bool read_stored(void *context, int64_t index, Span rows, Span columns, float *values,
                        Error *error) {
    Pretrained *model = context;
    return pretrained_read(model, &model->table, index, rows, columns, values, error);
}

// Reads the whole rows that a chunk lies in, and picks it out of them.
static bool fill_chunk(Pretrained *model, const ModelState *state, const StateChunk *chunk,
                       Error *error) {
    Holding holding = state->holdings[chunk->holding];
    const Parameter *parameter = &state->parameters->rows[holding.row];
    int64_t width = parameter_row_width(parameter), last = chunk->first + chunk->count - 1;
    Span rows = {parameter_run(parameter, holding.slice, chunk->first, 1).begin / width,
                 parameter_run(parameter, holding.slice, last, 1).begin / width + 1};
    float *read = memory_resize(NULL, (size_t)(span_length(rows) * width), sizeof *read);
    bool ok =
        pretrained_read(model, state->parameters, holding.row, rows, (Span){0, width}, read, error);
    for (int64_t done = 0; ok && done < chunk->count;) {
        Span run =
            parameter_run(parameter, holding.slice, chunk->first + done, chunk->count - done);
        memcpy(chunk->values + done, read + run.begin - rows.begin * width,
               (size_t)span_length(run) * sizeof *read);
        done += span_length(run);
    }
    free(read);
    return ok;
}

// All of the weights if `wants_all`, or else the adapters.
static bool load_by_rows(Pretrained *model, const ModelState *state, bool wants_all, Error *error) {
    StateChunk chunk = {.values = memory_new(TENSOR_CHUNK_ELEMENTS, sizeof(float))};
    bool ok = true;
    for (; ok && chunk.holding < state->holding_count; chunk.holding++) {
        Holding holding = state->holdings[chunk.holding];
        if (!wants_all && !parameter_is_adapter(&state->parameters->rows[holding.row]))
            continue;
        for (chunk.first = holding.range.begin; ok && chunk.first < holding.range.end;
             chunk.first += chunk.count) {
            chunk.count = min_i64(TENSOR_CHUNK_ELEMENTS, holding.range.end - chunk.first);
            ok = fill_chunk(model, state, &chunk, error) &&
                 state->transfer(state->context, &chunk, error);
        }
    }
    free(chunk.values);
    return ok;
}

static bool load_stored(void *context, const ModelState *state, Error *error) {
    Pretrained *model = context;
    if (model->merges)
        return load_by_rows(model, state, true, error);
    ModelState weights = *state;
    weights.kind_count = 1;
    if (model->base && !pretrained_load(model->base, &weights, error))
        return false;
    if (!model->import)
        return checkpoint_load(&model->checkpoint, state, error);
    return model->base ? load_by_rows(model, state, false, error)
                       : import_load(model->import, state, error);
}

static StoredWeights stored_weights(Pretrained *model) {
    return (StoredWeights){
        .table = &model->table, .load = load_stored, .read = read_stored, .context = model};
}

bool pretrained_load(Pretrained *model, const ModelState *state, Error *error) {
    StoredWeights stored = stored_weights(model);
    bool is_same_table =
        !model->grown_from && !model->lacks_score && model->table.count == state->parameters->count;
    return is_same_table ? load_stored(model, state, error) : growth_load(&stored, state, error);
}
