#include "train/engine.h"

#include <stddef.h>
#include <stdlib.h>

#include "base/memory.h"

struct Exchange {
    StepSettings settings;
    BatchSums sums;
};

// The device's copy of one member of a struct whose members all have the tensor's dtype.
#define MEMBER(tensor, Struct, member)                                                             \
    tensor_view(tensor, offsetof(Struct, member) / dtype_size((tensor).dtype), 1,                  \
                sizeof((Struct){0}.member) / dtype_size((tensor).dtype))

static void place(Engine *engine, MemoryPlan *plan) {
    const TrainingConfig *training = &engine->config->training;
    int64_t tokens = training->train_batch_size * engine->config->model.seq_length;
    model_place(&engine->model, plan);
    engine->optimizer = optimizer_place(&engine->model, plan);
    engine->ids = memory_plan_take(plan, MEMORY_ACTIVATIONS, DTYPE_I32, tokens, 1);
    engine->labels = memory_plan_take(plan, MEMORY_ACTIVATIONS, DTYPE_I32, tokens, 1);
    engine->first_tokens = memory_plan_take(plan, MEMORY_ACTIVATIONS, DTYPE_I64,
                                            training->gradient_accumulation_steps, 1);
    engine->settings = memory_plan_take(plan, MEMORY_OPTIMIZER, DTYPE_F32, 1,
                                        sizeof(StepSettings) / sizeof(float));
    engine->sums =
        memory_plan_take(plan, MEMORY_OPTIMIZER, DTYPE_F64, 1, sizeof(BatchSums) / sizeof(double));
}

static Tensor place_scratch(const Engine *engine, MemoryPlan *plan) {
    return memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_U8, 1, engine->backend->scratch_needed);
}

static void run_batch(const Engine *engine, int64_t micro_batches, bool training) {
    int64_t tokens = engine->ids.rows / engine->first_tokens.rows;
    backend_clear(engine->backend, engine->sums);
    for (int64_t i = 0; i < micro_batches; i++) {
        MicroBatch micro = {
            .ids = tensor_rows(engine->ids, i * tokens, tokens),
            .labels = tensor_rows(engine->labels, i * tokens, tokens),
            .first_token = tensor_rows(engine->first_tokens, i, 1),
            .loss_weight = MEMBER(engine->settings, StepSettings, loss_weight),
            .loss_sum = MEMBER(engine->sums, BatchSums, loss_sum),
            .training = training,
        };
        model_forward(&engine->model, &micro);
        if (training)
            model_backward(&engine->model, &micro);
    }
    if (training)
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
        .exchange = memory_new(1, sizeof *engine->exchange),
    };
    place(engine, &engine->plan);
    run_batch(engine, 1, true);
    run_batch(engine, 1, false);
    place_scratch(engine, &engine->plan);
}

void engine_free(Engine *engine) {
    backend_release(engine->backend, engine->memory);
    model_free(&engine->model);
    free(engine->exchange);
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
    if (engine->plan.total > available)
        return fail_to_fit(engine, available, error);
    if (!backend_allocate(backend, engine->plan.total, &engine->memory, error))
        return false;
    MemoryPlan plan = memory_plan_over(engine->memory);
    place(engine, &plan);
    backend_end_rehearsal(backend, place_scratch(engine, &plan));
    backend_clear(backend, engine->memory);
    return model_prepare(&engine->model, error);
}

void engine_submit(Engine *engine, const Batch *batch, const StepSettings *settings) {
    Backend *backend = engine->backend;
    backend_upload(backend, engine->ids, batch->ids);
    backend_upload(backend, engine->labels, batch->labels);
    backend_upload(backend, engine->first_tokens, batch->first_tokens);
    if (settings) {
        engine->exchange->settings = *settings;
        backend_upload(backend, engine->settings, &engine->exchange->settings);
    }
    run_batch(engine, batch->micro_batches, settings != NULL);
    backend_download(backend, &engine->exchange->sums, engine->sums);
}

bool engine_wait(Engine *engine, BatchSums *sums, Error *error) {
    bool ok = backend_synchronize(engine->backend, error);
    *sums = engine->exchange->sums;
    return ok;
}
