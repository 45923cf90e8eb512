#include "plan/plan.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "config/growth.h"
#include "config/layout.h"
#include "engine/device.h"
#include "engine/fit.h"

enum {
    PRINTED_LAYOUTS = 5
};

static const char *const use_names[MEMORY_USE_COUNT] = {"weights", "gradients", "optimizer",
                                                        "activations", "scratch"};
static const char *const traffic_names[TRAFFIC_COUNT] = {"data", "tensor", "pipeline", "context",
                                                         "expert"};

static int64_t step_tokens(const Config *config) {
    return config->training.train_batch_size * model_sample_sequences(&config->model) *
           config->model.seq_length;
}

static double run_samples(const TrainingConfig *training) {
    if (!training->rampup_batch_size.count)
        return (double)training->train_iters * (double)training->train_batch_size;
    return (double)ramp_samples_in(ramp_of(training), 0, training->train_iters);
}

// How many whole steps the run amounts to.
static double full_steps(const Config *config) {
    return run_samples(&config->training) / (double)config->training.train_batch_size;
}

static double run_tokens(const Config *config) {
    return run_samples(&config->training) * (double)model_sample_sequences(&config->model) *
           (double)config->model.seq_length;
}

// 0 if it is not known.
static double epochs_of(const Plan *plan) {
    double samples = run_samples(&plan->config->training);
    return plan->data.tokens ? samples / plan->data.samples_per_epoch : 0;
}

static double total_sent(const Forecast *forecast) {
    double total = 0;
    for (Traffic kind = 0; kind < TRAFFIC_COUNT; kind++)
        total += forecast->bytes_sent[kind];
    return total;
}

static double gpu_hours(const Config *config, const Forecast *forecast) {
    return full_steps(config) * forecast->seconds / 3600 * (double)config->parallel.global_num_gpus;
}

// As in the run's own log: the model's FLOPs, over the peak in 16 bits or in fp32.
static double utilization(const Plan *plan, const Config *config, const Forecast *forecast) {
    double peak =
        1e12 * (double)config->parallel.global_num_gpus *
        gpu_type_teraflops(plan->cluster.gpu, dtype_of_precision(config->precision.precision));
    return plan->model.flops_per_token * (double)step_tokens(config) / forecast->seconds / peak;
}

static double relative_speed(const Plan *plan, const Candidate *candidate) {
    return plan->layouts.items[0].forecast.seconds / candidate->forecast.seconds;
}

static bool cpu_rounds_matmuls(Precision wanted) {
    Error ignored;
    Backend *cpu = cpu_backend_create(NULL, &ignored);
    bool rounds = cpu && device_rounds_matmuls(cpu, wanted);
    backend_destroy(cpu);
    return rounds;
}

static const char *precision_of(const Plan *plan) {
    Precision wanted = plan->config->precision.precision;
    if (!plan->cluster.is_gpu)
        return precision_name(cpu_rounds_matmuls(wanted) ? wanted : PRECISION_FP32);
    bool lacks_it = wanted == PRECISION_FP8 && !cluster_gpu(&plan->cluster, wanted)->fp8;
    return precision_name(lacks_it ? PRECISION_BFLOAT16 : wanted);
}

static const char *rank_noun(const Plan *plan, int64_t count) {
    if (plan->cluster.is_gpu)
        return count == 1 ? "GPU" : "GPUs";
    return count == 1 ? "CPU rank" : "CPU ranks";
}

static void describe_model(const Plan *plan, Text *text) {
    const ModelConfig *model = &plan->config->model;
    text_printf(text, "model      %s parameters: %" PRId64 " layers, width %" PRId64,
                label_count(plan->model.parameters).text, model->num_layers, model->hidden_size);
    if (model->num_attention_heads)
        text_printf(text, ", %" PRId64 " heads", model->num_attention_heads);
    if (model->ffn_hidden_size && model_sparse_blocks(model) < model->num_layers)
        text_printf(text, ", MLP %s", label_count(model->ffn_hidden_size).text);
    if (model_has_attention(model, ATTENTION_KIND_MAMBA))
        text_printf(text, ", Mamba with %s channels", label_count(model->mamba_inner_size).text);
    text_printf(text, ", vocabulary %s\n", label_count(model->padded_vocab_size).text);
    if (plan->model.active < plan->model.parameters)
        text_printf(text,
                    "           %s active for a token, which goes to %" PRId64 " of %" PRId64
                    " experts\n",
                    label_count(plan->model.active).text, model->moe_top_k, model->moe_num_experts);
    if (plan->model.trainable < plan->model.parameters)
        text_printf(text, "           %s trainable and %s frozen\n",
                    label_count(plan->model.trainable).text,
                    label_count(plan->model.parameters - plan->model.trainable).text);
}

static void describe_work(const Plan *plan, Text *text) {
    const Config *config = plan->config;
    const ModelConfig *model = &config->model;
    const TrainingConfig *training = &config->training;
    text_printf(text, "step       %s %s of %s tokens; %.3g FLOPs, or %.3g a token\n",
                label_count(training->train_batch_size).text,
                model_sample_sequences(model) == 2 ? "pairs" : "samples",
                label_count(model->seq_length).text,
                plan->model.flops_per_token * (double)step_tokens(config),
                plan->model.flops_per_token);
    if (training->train_iters)
        text_printf(text, "run        %s steps; %s tokens; %.3g FLOPs\n",
                    label_count(training->train_iters).text,
                    label_count((int64_t)fmin(run_tokens(config), 0x1p62)).text,
                    plan->model.flops_per_token * run_tokens(config));
    bool is_estimate = config->data.pack_impl == PACK_IMPL_PACK_UNTIL_OVERFLOW ||
                       config->data.pack_impl == PACK_IMPL_BEST_FIT;
    if (epochs_of(plan) > 0)
        text_printf(text, "data       %s training tokens; %s%.3g epochs\n",
                    label_count(plan->data.tokens).text, is_estimate ? "an estimated " : "",
                    epochs_of(plan));
    else if (training->train_epochs)
        text_printf(text, "data       %" PRId64 " epochs\n", training->train_epochs);
}

void plan_describe_layout(const Config *config, Text *text) {
    const ParallelConfig *parallel = &config->parallel;
    int64_t replicas = parallel_replicas(parallel);
    text_printf(text, "tensor %" PRId64 " x pipeline %" PRId64 " x data %" PRId64,
                parallel->model_parallel_size, parallel_stages(parallel), replicas);
    if (parallel->context_parallel_size > 1)
        text_printf(text, " x context %" PRId64, parallel->context_parallel_size);
    if (parallel->moe_expert_parallel_size > 1)
        text_printf(text, ", experts over %" PRId64, parallel->moe_expert_parallel_size);
    if (parallel->virtual_pipe_size > 1)
        text_printf(text, ", %" PRId64 " chunks", parallel->virtual_pipe_size);
    if (parallel->zero_bubble && parallel_stages(parallel) > 1)
        text_printf(text, ", zero bubble");
    bool has_copies = layout_weight_copies(parallel) > 1;
    if (has_copies)
        text_printf(text, ", ZeRO %" PRId64, parallel->zero_stage);
    if (has_copies && parallel->zero_stage > 0 && parallel->mics_shard_size > 0)
        text_printf(text, " among %" PRId64, parallel->mics_shard_size);
    text_printf(text, ", micro-batch %" PRId64 "%s",
                config->training.train_micro_batch_size_per_gpu,
                config->model.checkpoint_activations ? ", recomputed" : "");
}

static void describe_memory(const Plan *plan, Text *text) {
    const Forecast *forecast = &plan->forecast;
    int64_t room = plan->cluster.rank_bytes;
    text_printf(text, "memory     an estimated peak of %s",
                label_bytes((double)forecast->peak_bytes).text);
    if (parallel_stages(&plan->config->parallel) > 1)
        text_printf(text, " a rank in stage %d, the fullest", forecast->stage);
    else if (plan->config->parallel.global_num_gpus > 1)
        text_printf(text, " a rank");
    if (room)
        text_printf(text, "; that %s in %s", forecast->peak_bytes <= room ? "fits" : "does not fit",
                    label_bytes((double)room).text);
    for (MemoryUse use = 0; use < MEMORY_USE_COUNT; use++)
        text_printf(text, "\n             %-12s%10s%s", use_names[use],
                    label_bytes((double)forecast->memory.bytes[use]).text,
                    use == MEMORY_SCRATCH && plan->cluster.is_gpu ? "  (estimate)" : "");
    text_printf(text, "\n             %-12s%10s  (estimate)\n", "libraries",
                label_bytes((double)forecast->overhead).text);
    if (forecast->snapshot)
        text_printf(text, "snapshot   %s of host memory a rank%s, unless async_save is false\n",
                    label_bytes((double)forecast->snapshot).text,
                    plan->cluster.is_gpu ? "" : ", within that peak");
    if (forecast->offloaded_bytes)
        text_printf(text, "offloaded  %s of host memory a rank\n",
                    label_bytes((double)forecast->offloaded_bytes).text);
}

// "2.31 s a step, 48% MFU; 5,872 GPU-hours in 3.8 days"
static void describe_time(const Plan *plan, const Config *config, const Forecast *forecast,
                          Text *text) {
    text_printf(text, "%.3g s a step, %.0f%% MFU", forecast->seconds,
                100 * utilization(plan, config, forecast));
    double total = gpu_hours(config, forecast);
    double hours = total / (double)config->parallel.global_num_gpus;
    if (total >= 100)
        text_printf(text, "; %s GPU-hours", label_count(llround(fmin(total, 0x1p62))).text);
    else if (total > 0)
        text_printf(text, "; %.2g GPU-hours", total);
    if (hours >= 48)
        text_printf(text, " in %.1f days", hours / 24);
    else if (hours > 0)
        text_printf(text, " in %.1f %s", hours < 1 ? 60 * hours : hours,
                    hours < 1 ? "minutes" : "hours");
    text_printf(text, "\n");
}

static void describe_own_layout(const Plan *plan, Text *text) {
    const Forecast *forecast = &plan->forecast;
    int64_t ranks = plan->config->parallel.global_num_gpus;
    text_printf(text, "layout     %" PRId64 " %s in %s: ", ranks, rank_noun(plan, ranks),
                precision_of(plan));
    plan_describe_layout(plan->config, text);
    text_printf(text, "\n");
    describe_memory(plan, text);
    if (parallel_stages(&plan->config->parallel) > 1)
        text_printf(text, "bubble     an estimated %.1f%% of a step\n", 100 * forecast->bubble);
    if (plan->cluster.gpu) {
        text_printf(text, "time       on the %s, an estimated ", plan->cluster.gpu->name);
        describe_time(plan, plan->config, forecast, text);
    }
    if (ranks == 1)
        return;
    text_printf(text, "traffic    sent by a rank in a step:");
    for (int kind = 0, listed = 0; kind < TRAFFIC_COUNT; kind++)
        if (forecast->bytes_sent[kind] > 0)
            text_printf(text, "%s %s %s", listed++ ? "," : "", traffic_names[kind],
                        label_bytes(forecast->bytes_sent[kind]).text);
    text_printf(text, "\n");
}

static void describe_flags(const Plan *plan, const Candidate *candidate, Text *text) {
    json_t *keys = layout_keys(&candidate->config, plan->config), *value;
    const char *key;
    json_object_foreach(keys, key, value) {
        char *flag = layout_assignment(" --set ", key, value);
        text_printf(text, "%s", flag);
        free(flag);
    }
    json_decref(keys);
}

static void describe_candidate(const Plan *plan, int64_t index, Text *text) {
    const Candidate *candidate = &plan->layouts.items[index];
    const Forecast *forecast = &candidate->forecast;
    text_printf(text, "\n%" PRId64 ". ", index + 1);
    plan_describe_layout(&candidate->config, text);
    text_printf(text, "\n   speed %.0f%%, memory %s, bubble %.1f%%, %s sent a step",
                100 * relative_speed(plan, candidate),
                label_bytes((double)forecast->peak_bytes).text, 100 * forecast->bubble,
                label_bytes(total_sent(forecast)).text);
    if (forecast->offloaded_bytes)
        text_printf(text, ", %s offloaded", label_bytes((double)forecast->offloaded_bytes).text);
    text_printf(text, "\n");
    if (plan->cluster.gpu) {
        text_printf(text, "   ");
        describe_time(plan, &candidate->config, forecast, text);
    }
    text_printf(text, "  ");
    describe_flags(plan, candidate, text);
    text_printf(text, "\n");
}

static void describe_search(const Plan *plan, Text *text) {
    int64_t ranks = plan->searched_ranks, count = plan->layouts.count;
    text_printf(text, "\n%s %" PRId64 " %s of %s with a global batch of %s",
                count ? "Layouts that fit" : "No layout fits", ranks, rank_noun(plan, ranks),
                label_bytes((double)plan->cluster.rank_bytes).text,
                label_count(plan->config->training.train_batch_size).text);
    if (count)
        text_printf(text, ", best first. The figures are estimates.\n");
    else if (plan->layouts.any_divides)
        text_printf(text, ". Add ranks or memory, or lower seq_length.\n");
    else
        text_printf(text, ": the heads, the layers and the batch cannot be divided among that many."
                          " Change train_batch_size, or the number of ranks.\n");
    for (int64_t i = 0; i < min_i64(count, PRINTED_LAYOUTS); i++)
        describe_candidate(plan, i, text);
    const char *advice = fit_advise_adapters(plan->config);
    if (!count && plan->layouts.any_divides && advice)
        text_printf(text, "Or %s.\n", advice);
    if (count > PRINTED_LAYOUTS)
        text_printf(text, "\n--json lists all %" PRId64 ".\n", count);
}

void plan_to_text(const Plan *plan, Text *text) {
    describe_model(plan, text);
    describe_work(plan, text);
    describe_own_layout(plan, text);
    for (size_t i = 0; i < json_array_size(plan->assumed); i++)
        text_printf(text, "assuming   %s\n", json_string_value(json_array_get(plan->assumed, i)));
    if (plan->searched_ranks)
        describe_search(plan, text);
    else
        text_printf(text, "\nAdd --gpus N --gpu-type H100 for the layouts that fit such GPUs, and "
                          "their times.\n");
}

static json_t *count_or_null(double count) {
    return count > 0 && count < 0x1p62 ? json_integer(llround(count)) : json_null();
}

static json_t *real_or_null(double value) {
    return value > 0 ? json_real(value) : json_null();
}

static void put_forecast(json_t *object, const Forecast *forecast) {
    json_t *memory = json_object(), *sent = json_object();
    for (MemoryUse use = 0; use < MEMORY_USE_COUNT; use++)
        json_object_set_new(memory, use_names[use], json_integer(forecast->memory.bytes[use]));
    json_object_set_new(memory, "libraries", json_integer(forecast->overhead));
    for (Traffic kind = 0; kind < TRAFFIC_COUNT; kind++)
        if (kind <= TRAFFIC_PIPELINE || forecast->bytes_sent[kind] > 0)
            json_object_set_new(sent, traffic_names[kind], json_real(forecast->bytes_sent[kind]));
    json_object_set_new(object, "peak_bytes_per_rank", json_integer(forecast->peak_bytes));
    json_object_set_new(object, "memory", memory);
    json_object_set_new(object, "offloaded_bytes", json_integer(forecast->offloaded_bytes));
    json_object_set_new(object, "snapshot_bytes", json_integer(forecast->snapshot));
    json_object_set_new(object, "bubble", json_real(forecast->bubble));
    json_object_set_new(object, "bytes_sent_per_step", sent);
}

static void put_time(json_t *object, const Plan *plan, const Config *config,
                     const Forecast *forecast) {
    if (!plan->cluster.gpu)
        return;
    json_object_set_new(object, "step_seconds", json_real(forecast->seconds));
    json_object_set_new(object, "gpu_hours", real_or_null(gpu_hours(config, forecast)));
    json_object_set_new(object, "mfu", json_real(utilization(plan, config, forecast)));
}

static json_t *layouts_to_json(const Plan *plan) {
    json_t *layouts = json_array();
    for (int64_t i = 0; i < plan->layouts.count; i++) {
        const Candidate *candidate = &plan->layouts.items[i];
        json_t *layout = json_pack("{so sf}", "keys", layout_keys(&candidate->config, plan->config),
                                   "relative_speed", relative_speed(plan, candidate));
        put_forecast(layout, &candidate->forecast);
        put_time(layout, plan, &candidate->config, &candidate->forecast);
        json_array_append_new(layouts, layout);
    }
    return layouts;
}

json_t *plan_to_json(const Plan *plan) {
    const Config *config = plan->config;
    double tokens = run_tokens(config), flops = plan->model.flops_per_token;
    json_t *object = json_object();
    json_object_set_new(object, "parameters", json_integer(plan->model.parameters));
    json_object_set_new(object, "active_parameters", json_integer(plan->model.active));
    json_object_set_new(object, "trainable_parameters", json_integer(plan->model.trainable));
    json_object_set_new(object, "frozen_parameters",
                        json_integer(plan->model.parameters - plan->model.trainable));
    json_object_set_new(object, "flops_per_token", json_real(flops));
    json_object_set_new(object, "tokens_per_step", json_integer(step_tokens(config)));
    json_object_set_new(object, "steps", count_or_null((double)config->training.train_iters));
    json_object_set_new(object, "tokens", count_or_null(tokens));
    json_object_set_new(object, "flops", real_or_null(flops * tokens));
    json_object_set_new(object, "epochs", real_or_null(epochs_of(plan)));
    json_object_set_new(object, "device", json_string(plan->cluster.is_gpu ? "cuda" : "cpu"));
    json_object_set_new(object, "precision", json_string(precision_of(plan)));
    json_object_set_new(object, "ranks", json_integer(config->parallel.global_num_gpus));
    if (plan->cluster.gpu)
        json_object_set_new(object, "gpu_type", json_string(plan->cluster.gpu->name));
    put_forecast(object, &plan->forecast);
    put_time(object, plan, config, &plan->forecast);
    json_object_set(object, "assumptions", plan->assumed);
    if (plan->searched_ranks)
        json_object_set_new(object, "layouts", layouts_to_json(plan));
    return object;
}
