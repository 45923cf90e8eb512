#include "engine/fit.h"

#include <stdlib.h>

#include "backend/cpu/host_memory.h"
#include "comm/heartbeat.h"
#include "comm/job.h"

const char *fit_advise_adapters(const Config *config) {
    const ModelConfig *model = &config->model;
    bool could_pack = model->frozen_precision != FROZEN_PRECISION_NF4 &&
                      model_rows_are_whole_blocks(model, config->parallel.model_parallel_size);
    if (model->lora_r > 0 || (model->freeze.count > 0 && !config->checkpoint.finetune))
        return could_pack ? "hold the frozen weights in 4 bits, with frozen_precision: nf4" : NULL;
    if (!config->checkpoint.finetune)
        return NULL;
    return could_pack ? "train only LoRA's adapters, with lora: {r: 16}, and hold the base in 4 "
                        "bits, with frozen_precision: nf4"
                      : "train only LoRA's adapters, with lora: {r: 16}";
}

static void advise_on_state(const Engine *engine, Text *advice) {
    const Config *config = engine->config;
    text_printf(advice,
                "\n  the model itself is too large: lower num_layers (%s) or hidden_size (%s)",
                config_where(config, "num_layers"), config_where(config, "hidden_size"));
    if (fit_advise_adapters(config) && !engine->model.settings.forward_only)
        text_printf(advice, "\n  %s", fit_advise_adapters(config));
    if (engine->comm->groups[GROUP_DATA_CONTEXT].size > 1 && engine->zero.stage < 3)
        text_printf(advice, "\n  raise zero_optimization.stage from %d (%s), up to 3",
                    engine->zero.stage, config_where(config, "zero_optimization.stage"));
    if (engine->backend->is_gpu && !engine->optimizer.offloaded &&
        !engine->model.settings.forward_only)
        text_printf(advice, "\n  set zero_optimization.cpu_offload: true");
    text_printf(advice,
                "\n  share it among more %s, with model_parallel_size or pipe_parallel_size",
                engine->backend->is_gpu ? "GPUs" : "machines");
}

static void advise_on_activations(const Config *config, Text *advice) {
    const char *key = "train_micro_batch_size_per_gpu";
    int64_t samples = config->training.train_micro_batch_size_per_gpu;
    if (samples > 1)
        text_printf(
            advice,
            "\n  lower %s from %s (%s); with train_batch_size unchanged, the run is the same", key,
            label_count(samples).text, config_where(config, key));
    if (!config->model.checkpoint_activations)
        text_printf(advice, "\n  set checkpoint_activations: true");
    if (config->parallel.model_parallel_size > 1 && !config->parallel.sequence_parallel)
        text_printf(advice, "\n  set sequence_parallel: true");
    text_printf(advice, "\n  lower seq_length (%s)", config_where(config, "seq_length"));
    if (fit_advise_adapters(config))
        text_printf(advice, "\n  %s", fit_advise_adapters(config));
}

static void advise_on_cache(const Engine *engine, Text *advice) {
    int64_t slots = engine->model.settings.limits.slots;
    if (slots > 1)
        text_printf(advice, "\n  set inference_batch_size below %s; the results are the same",
                    label_count(slots).text);
    text_printf(advice, "\n  lower seq_length (%s)", config_where(engine->config, "seq_length"));
}

static bool fail_to_fit(const Engine *engine, int64_t available, Error *error) {
    const int64_t *bytes = engine->plan.bytes;
    Text advice = {0};
    if (bytes[MEMORY_WEIGHTS] + bytes[MEMORY_GRADIENTS] + bytes[MEMORY_OPTIMIZER] > available)
        advise_on_state(engine, &advice);
    else if (model_predicts(&engine->model.settings))
        advise_on_cache(engine, &advice);
    else
        advise_on_activations(engine->config, &advice);
    if (engine->zero.has_live_gradients)
        text_printf(&advice, "\n  set zero_optimization.max_live_gradients: 0");
    char *parts = memory_plan_describe(&engine->plan);
    const char *each = job()->size > 1 ? " on this rank" : "";
    error_set(error, ERROR_INPUT,
              "this run needs %s%s (%s), but %s is free (%s). To make it fit:%s\n"
              "`neox plan` with --gpus and --gpu-memory lists the layouts that would",
              label_bytes(engine->plan.total).text, each, parts, label_bytes(available).text,
              engine->backend->description, advice.data);
    free(parts);
    text_free(&advice);
    return false;
}

// A share and the buffers can be larger than the whole, where the vocabulary is most of the model.
bool fit_lacks_room_for_weights(Engine *engine, int64_t needs, int64_t available) {
    if (!engine->zero.has_live_weights || needs <= available - available / 10)
        return false;
    engine_set_live_weights(engine, false);
    int64_t released = engine->plan.total;
    engine_set_live_weights(engine, true);
    return released < engine->plan.total;
}

// The ranks on one machine share its memory, and are taken to need about the same.
bool fit_check(Engine *engine, Error *error) {
    Backend *backend = engine->backend;
    bool ok = comm_warm_up(engine->comm, error);
    int64_t available =
        ok ? backend_available_bytes(backend) / (backend->is_gpu ? 1 : job()->local_size) : 0;
    if (engine->zero.has_live_weights &&
        comm_any(engine->comm, fit_lacks_room_for_weights(engine, engine->plan.total, available)))
        engine_set_live_weights(engine, false);
    if (!ok || !backend_synchronize(backend, error)) // the dry run may have met a problem
        return false;
    heartbeat_note_memory(backend->is_gpu, available);
    if (engine->plan.total > available)
        return fail_to_fit(engine, available, error);
    int64_t on_host = host_memory_available() / job()->local_size;
    return engine->host_plan.total <= on_host ||
           fail_input(
               error,
               "%s: the offloaded optimizer needs %s of host memory for each rank, but %s is "
               "free; raise zero_optimization.stage, or use more machines",
               config_where(engine->config, "zero_optimization.cpu_offload"),
               label_bytes(engine->host_plan.total).text, label_bytes(on_host).text);
}
