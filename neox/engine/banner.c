#include "engine/banner.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/version.h"
#include "comm/job.h"
#include "model/partition.h"

static const char *why_fp32(const Engine *engine, Precision wanted) {
    if (wanted != PRECISION_BFLOAT16)
        return "a CPU computes in fp32 or bfloat16";
    if (!engine->backend->has_bf16_matmuls)
        return "a CPU needs AVX-512 BF16 for that, and Intel's need AMX and a neox with oneDNN";
    return engine->model.settings.forward_only
               ? "generation and scoring on a CPU do not use it"
               : "the neox that began this run had none on a CPU, and it goes on as it was";
}

static void print_precision(const Engine *engine) {
    const ModelSettings *settings = &engine->model.settings;
    Precision wanted = engine->config->precision.precision;
    const char *masters =
        settings->forward_only ? "" : ", with fp32 master weights, gradients and moments";
    if (engine->backend->rounds_matmuls)
        log_info("  precision  bfloat16 in the linear layers' matmuls, and fp32 elsewhere");
    else if (wanted != PRECISION_FP32 && settings->precision == DTYPE_F32)
        log_info("  precision  fp32 (%s was asked for, but %s)", precision_name(wanted),
                 why_fp32(engine, wanted));
    else if (settings->fp8.enabled)
        log_info("  precision  fp8 in the blocks' matmuls and bfloat16 elsewhere%s", masters);
    else if (wanted == PRECISION_FP8)
        log_info("  precision  bfloat16%s (fp8 was asked for, but %s)", masters,
                 engine->backend->has_fp8 ? "generation and scoring do not use it"
                                          : "needs compute capability 8.9");
    else
        log_info("  precision  %s%s", precision_name(wanted),
                 wanted == PRECISION_FP32 ? "" : masters);
}

static void print_pipeline(const Config *config) {
    int64_t chunks = config->parallel.virtual_pipe_size,
            parts = parallel_stages(&config->parallel) * chunks;
    Text counts = {0};
    for (int64_t part = 0; part < parts; part++) {
        Span layers = partition_layers(&config->model, parts, part);
        Span blocks = span_overlap(layers, (Span){1, config->model.num_layers + 1});
        text_printf(&counts, "%s%" PRId64, part ? " + " : "", span_length(blocks));
    }
    log_info("  pipeline   %s, with %s blocks and then the output layer",
             chunks > 1                     ? "interleaved"
             : config->parallel.zero_bubble ? "ZB-H1"
                                            : "1F1B",
             counts.data);
    text_free(&counts);
}

static void print_layout(const Engine *engine) {
    const ParallelConfig *parallel = &engine->config->parallel;
    const Group *groups = engine->comm->groups;
    Text line = {0};
    if (job()->size == 1)
        text_printf(&line, "one process");
    else
        text_printf(&line, "%d ranks over %s: tensor %d x pipeline %d x data %d", job()->size,
                    engine->backend->is_gpu ? "NCCL" : "MPI", groups[GROUP_TENSOR].size,
                    groups[GROUP_PIPELINE].size, groups[GROUP_DATA].size);
    if (groups[GROUP_CONTEXT].size > 1)
        text_printf(&line, " x context %d", groups[GROUP_CONTEXT].size);
    if (groups[GROUP_EXPERT].size > 1)
        text_printf(&line, ", experts shared out among %d", groups[GROUP_EXPERT].size);
    if (groups[GROUP_DATA_CONTEXT].size > 1)
        text_printf(&line, ", ZeRO stage %d", engine->zero.stage);
    if (engine->zero.stage > 0 && groups[GROUP_REPLICAS].size > 1)
        text_printf(&line, " within groups of %d", groups[GROUP_SHARDS].size);
    if (engine->zero.reduction_dtype != DTYPE_F32)
        text_printf(&line, ", gradients reduced in %s", dtype_name(engine->zero.reduction_dtype));
    if (engine->model.settings.sequence_parallel && groups[GROUP_TENSOR].size > 1)
        text_printf(&line, ", sequence parallel");
    if (engine->optimizer.offloaded)
        text_printf(&line, ", %s of optimizer state offloaded",
                    label_bytes(engine->host_plan.bytes[MEMORY_OPTIMIZER]).text);
    else if (parallel->cpu_offload && !engine->model.settings.forward_only)
        text_printf(&line, " (offload was asked for, but a CPU's state is in host memory anyway)");
    log_info("  layout     %s", line.data);
    text_free(&line);
    const ZeroState *zero = &engine->zero;
    if (zero->has_live_weights || zero->has_live_gradients)
        log_info("             the whole %s%s%s stay live from one micro-batch to the next",
                 zero->has_live_weights ? "weights" : "",
                 zero->has_live_weights && zero->has_live_gradients ? " and " : "",
                 zero->has_live_gradients ? "gradients" : "");
    if (engine->zero.is_ordered)
        log_info(
            "             the same bits on any data and pipeline ranks, at micro-batch %" PRId64
            ", tensor %d, context %d and expert %d",
            engine->config->training.train_micro_batch_size_per_gpu, groups[GROUP_TENSOR].size,
            groups[GROUP_CONTEXT].size, groups[GROUP_EXPERT].size);
    if (groups[GROUP_PIPELINE].size > 1 && !engine->model.settings.forward_only)
        print_pipeline(engine->config);
}

static void print_frozen(const Engine *engine) {
    const ModelConfig *model = &engine->config->model;
    int64_t trainable = engine->table.trainable_elements,
            frozen = engine->table.elements - trainable;
    if (frozen == 0)
        return;
    Text line = {0};
    text_printf(&line, "%s trainable", label_count(trainable).text);
    if (model->lora_r > 0)
        text_printf(&line, " (LoRA of rank %" PRId64 ")", model->lora_r);
    text_printf(&line, " and %s frozen", label_count(frozen).text);
    if (model->frozen_precision != FROZEN_PRECISION_FP32)
        text_printf(&line, " (the blocks' matrices in %s)",
                    frozen_precision_name(model->frozen_precision));
    log_info("             %s", line.data);
    text_free(&line);
}

static void print_model(const Engine *engine) {
    const ModelConfig *model = &engine->config->model;
    Text mixers = {0};
    if (model->num_attention_heads)
        text_printf(&mixers, ", %" PRId64 " heads", model->num_attention_heads);
    if (model_has_attention(model, ATTENTION_KIND_MAMBA))
        text_printf(&mixers, ", Mamba with %" PRId64 " channels", model->mamba_inner_size);
    log_info("  model      %s parameters: %" PRId64 " layers, width %" PRId64
             "%s, vocabulary %s, %s positions",
             label_count(engine->table.elements).text, model->num_layers, model->hidden_size,
             mixers.data, label_count(model->padded_vocab_size).text,
             model->pos_emb == POSITION_KIND_NONE ? "no" : position_kind_name(model->pos_emb));
    text_free(&mixers);
    print_frozen(engine);
    char *parts = memory_plan_describe(&engine->plan);
    log_info("  memory     %s%s: %s", label_bytes(engine->plan.total).text,
             job()->size > 1 ? " on rank 0" : "", parts);
    free(parts);
}

// Only rank 0 logs, and another's GPU may differ, or its layers may run another attention.
static void print_devices(const Backend *backend) {
    log_info("  device     %s", backend->description);
    if (!backend->is_gpu)
        return;
    size_t size = sizeof backend->description;
    Text all = job_gather(backend->description, size);
    for (size_t rank = 1; rank < all.length / size; rank++) {
        size_t first = 0;
        while (strcmp(all.data + first * size, all.data + rank * size) != 0)
            first++;
        if (first == rank)
            log_info("             rank %zu: %s", rank, all.data + rank * size);
    }
    free(all.data);
}

// Logs each of the other ranks' messages, unless an earlier rank has the same.
static void relay(const Text *messages, void (*log)(const char *, ...)) {
    // With Text's own terminator, an empty message ends each rank's.
    Text all = job_gather(messages->data ? messages->data : "", messages->length + 1);
    for (size_t at = 0, rank = 0; at < all.length; at += strlen(all.data + at) + 1) {
        const char *message = all.data + at;
        if (!*message)
            rank++;
        else if (rank > 0 && !memmem(all.data, at, message, strlen(message) + 1))
            log("on rank %zu, %s", rank, message);
    }
    text_free(&all);
}

void banner_print_engine(const Engine *engine) {
    if (engine->backend->is_gpu) {
        relay(&engine->backend->notices, log_notice);
        relay(&engine->backend->warnings, log_warning);
    }
    log_info("neox " NEOX_VERSION);
    print_devices(engine->backend);
    print_precision(engine);
    print_layout(engine);
    print_model(engine);
}
