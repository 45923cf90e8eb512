#include "train/state.h"

#include <stdlib.h>

#include "base/memory.h"
#include "model/initial_values.h"

static Tensor chunk_within(const Engine *engine, Tensor flat, const StateChunk *chunk) {
    int64_t offset = engine->model.table.rows[chunk->row].offset;
    return tensor_view(flat, offset + chunk->first, 1, chunk->count);
}

static Tensor chunk_tensor(const Engine *engine, const StateChunk *chunk) {
    const Tensor kinds[STATE_KIND_COUNT] = {
        [STATE_WEIGHTS] = engine->optimizer.master_weights,
        [STATE_FIRST_MOMENT] = engine->optimizer.first_moment,
        [STATE_SECOND_MOMENT] = engine->optimizer.second_moment,
    };
    return chunk_within(engine, kinds[chunk->kind], chunk);
}

static bool fetch_chunk(void *context, const StateChunk *chunk, Error *error) {
    const Engine *engine = context;
    backend_download(engine->backend, chunk->values, chunk_tensor(engine, chunk));
    return backend_synchronize(engine->backend, error);
}

static bool store_chunk(void *context, const StateChunk *chunk, Error *error) {
    const Engine *engine = context;
    backend_upload(engine->backend, chunk_tensor(engine, chunk), chunk->values);
    DType precision = engine->model.precision;
    void *rounded = NULL;
    if (chunk->kind == STATE_WEIGHTS && precision != DTYPE_F32) {
        rounded = memory_new(chunk->count, dtype_size(precision));
        dtype_narrow(precision, chunk->values, rounded, chunk->count);
        backend_upload(engine->backend, chunk_within(engine, engine->model.weights, chunk),
                       rounded);
    }
    bool ok = backend_synchronize(engine->backend, error);
    free(rounded);
    return ok;
}

bool state_initialize(Engine *engine, Error *error) {
    const Config *config = engine->config;
    StateChunk chunk = {.values = memory_new(TENSOR_CHUNK_ELEMENTS, sizeof(float))};
    bool ok = true;
    for (chunk.row = 0; ok && chunk.row < engine->model.table.count; chunk.row++) {
        const Parameter *parameter = &engine->model.table.rows[chunk.row];
        int64_t elements = parameter_elements(parameter);
        InitialValues source;
        ok = initial_values_open(&source, &config->model, config->training.seed, parameter, error);
        for (chunk.first = 0; ok && chunk.first < elements; chunk.first += chunk.count) {
            chunk.count = min_i64(TENSOR_CHUNK_ELEMENTS, elements - chunk.first);
            initial_values_read(&source, chunk.first, chunk.count, chunk.values);
            ok = store_chunk(engine, &chunk, error);
        }
        initial_values_close(&source);
    }
    free(chunk.values);
    return ok;
}

ModelState state_for_saving(Engine *engine) {
    return (ModelState){&engine->model.table, STATE_KIND_COUNT, fetch_chunk, engine};
}

ModelState state_for_loading(Engine *engine, bool with_optimizer) {
    return (ModelState){&engine->model.table, with_optimizer ? STATE_KIND_COUNT : 1, store_chunk,
                        engine};
}
