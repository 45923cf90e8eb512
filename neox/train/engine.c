#include "train/engine.h"

#include <stddef.h>
#include <stdlib.h>

#include "base/text.h"

struct Exchange {
    StepSettings settings;
    BatchSums sums;
};

// The device's copy of one member of a struct whose members all have the tensor's dtype.
#define MEMBER(tensor, Struct, member)                                                             \
    tensor_view(tensor, offsetof(Struct, member) / dtype_size((tensor).dtype), 1,                  \
                sizeof((Struct){0}.member) / dtype_size((tensor).dtype))

static void place(Engine *engine, MemoryPlan *plan) {
    int64_t tokens = engine->model.samples * engine->config->model.seq_length;
    model_place(&engine->model, plan);
    engine->optimizer = optimizer_place(&engine->model, plan);
    engine->ids = memory_plan_take(plan, MEMORY_ACTIVATIONS, DTYPE_I32, tokens, 1);
    engine->labels = memory_plan_take(plan, MEMORY_ACTIVATIONS, DTYPE_I32, tokens, 1);
    engine->first_token = memory_plan_take(plan, MEMORY_ACTIVATIONS, DTYPE_I64, 1, 1);
    engine->settings = memory_plan_take(plan, MEMORY_OPTIMIZER, DTYPE_F32, 1,
                                        sizeof(StepSettings) / sizeof(float));
    engine->sums =
        memory_plan_take(plan, MEMORY_OPTIMIZER, DTYPE_F64, 1, sizeof(BatchSums) / sizeof(double));
}

static Tensor place_scratch(const Engine *engine, MemoryPlan *plan) {
    return memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_U8, 1, engine->backend->scratch_needed);
}

static MicroBatch micro_batch(const Engine *engine, bool training) {
    return (MicroBatch){
        .ids = engine->ids,
        .labels = engine->labels,
        .first_token = engine->first_token,
        .loss_weight = MEMBER(engine->settings, StepSettings, loss_weight),
        .loss_sum = MEMBER(engine->sums, BatchSums, loss_sum),
        .training = training,
    };
}

// These three queue the same work every time, so a device may record them.

static void train_micro_batch(const void *context) {
    const Engine *engine = context;
    MicroBatch batch = micro_batch(engine, true);
    model_forward(&engine->model, &batch);
    model_backward(&engine->model, &batch);
}

static void evaluate_micro_batch(const void *context) {
    const Engine *engine = context;
    MicroBatch batch = micro_batch(engine, false);
    model_forward(&engine->model, &batch);
}

static void update_weights(const void *context) {
    const Engine *engine = context;
    optimizer_update(&engine->optimizer, &engine->config->optimizer, &engine->model,
                     MEMBER(engine->settings, StepSettings, adam),
                     MEMBER(engine->sums, BatchSums, gradient_squares));
}

void engine_create(Engine *engine, const Config *config, Backend *backend, DType precision) {
    *engine = (Engine){
        .config = config,
        .backend = backend,
        .model =
            model_create(&config->model, backend, precision,
                         config->training.train_micro_batch_size_per_gpu, config->training.seed),
        .plan = memory_plan_dry(),

    };
    place(engine, &engine->plan);
    train_micro_batch(engine);
    evaluate_micro_batch(engine);
    update_weights(engine);
    place_scratch(engine, &engine->plan);
}

void engine_free(Engine *engine) {
    backend_release(engine->backend, engine->memory);
    model_free(&engine->model);
    backend_release_staging(engine->backend, engine->exchange);
    *engine = (Engine){0};
}

static bool fail_to_fit(const Engine *engine, int64_t available, Error *error) {
    const Config *config = engine->config;
    const int64_t *bytes = engine->plan.bytes;
    const char *micro_key = "train_micro_batch_size_per_gpu";
    Text advice = {0};
    if (bytes[MEMORY_WEIGHTS] + bytes[MEMORY_GRADIENTS] + bytes[MEMORY_OPTIMIZER] > available) {
        text_printf(&advice,
                    "\n  the model itself is too large: lower num_layers (%s) or "
                    "hidden_size (%s)",
                    config_where(config, "num_layers"), config_where(config, "hidden_size"));
    } else {
        if (config->training.train_micro_batch_size_per_gpu > 1)
            text_printf(&advice,
                        "\n  lower %s from %s (%s); with train_batch_size unchanged, the run is "
                        "the same",
                        micro_key,
                        label_count(config->training.train_micro_batch_size_per_gpu).text,
                        config_where(config, micro_key));
        if (!config->model.checkpoint_activations)
            text_printf(&advice, "\n  set checkpoint_activations: true");
        text_printf(&advice, "\n  lower seq_length (%s)", config_where(config, "seq_length"));
    }
    char *parts = memory_plan_describe(&engine->plan);
    error_set(error, ERROR_INPUT, "this run needs %s (%s), but %s is free (%s). To make it fit:%s",
              label_bytes(engine->plan.total).text, parts, label_bytes(available).text,
              engine->backend->description, advice.data);
    free(parts);
    text_free(&advice);
    return false;
}

bool engine_allocate(Engine *engine, Error *error) {
    Backend *backend = engine->backend;
    int64_t available = backend_available_bytes(backend);
    if (!backend_synchronize(backend, error)) // the rehearsal may have met a problem
        return false;
    if (engine->plan.total > available)
        return fail_to_fit(engine, available, error);
    engine->exchange = backend_allocate_staging(backend, sizeof *engine->exchange, error);
    if (!engine->exchange || !backend_allocate(backend, engine->plan.total, &engine->memory, error))
        return false;
    MemoryPlan plan = memory_plan_over(engine->memory);
    place(engine, &plan);
    backend_end_rehearsal(backend, place_scratch(engine, &plan));
    backend_clear(backend, engine->memory);
    return model_prepare(&engine->model, error);
}

void engine_submit(Engine *engine, const Batch *batch, const StepSettings *settings) {
    Backend *backend = engine->backend;
    backend_clear(backend, engine->sums);
    if (settings) {
        engine->exchange->settings = *settings;
        backend_upload(backend, engine->settings, &engine->exchange->settings);
    }
    for (int64_t i = 0; i < batch->micro_batches; i++) {
        backend_upload(backend, engine->ids, batch->ids + i * engine->ids.rows);
        backend_upload(backend, engine->labels, batch->labels + i * engine->labels.rows);
        backend_upload(backend, engine->first_token, batch->first_tokens + i);
        backend_repeat(backend, settings ? train_micro_batch : evaluate_micro_batch, engine);
    }
    if (settings)
        backend_repeat(backend, update_weights, engine);
    backend_download(backend, &engine->exchange->sums, engine->sums);
}

bool engine_wait(Engine *engine, BatchSums *sums, Error *error) {
    bool ok = backend_synchronize(engine->backend, error);
    *sums = engine->exchange->sums;
    return ok;
}
