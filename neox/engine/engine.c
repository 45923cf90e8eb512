#include "engine/engine.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "backend/timings.h"
#include "base/memory.h"
#include "comm/job.h"
#include "config/layout.h"
#include "engine/device.h"

struct Exchange {
    StepSettings settings;
    BatchSums sums;
};

// The device's copy of one member of a struct whose members all have the tensor's dtype.
#define MEMBER(tensor, Struct, member)                                                             \
    tensor_view(tensor, offsetof(Struct, member) / dtype_size((tensor).dtype), 1,                  \
                sizeof((Struct){0}.member) / dtype_size((tensor).dtype))

static void place(Engine *engine, MemoryPlan *plan, MemoryPlan *host_plan) {
    zero_place(&engine->zero, plan);
    if (!engine->model.settings.forward_only) {
        optimizer_place(&engine->optimizer, plan, host_plan);
        engine->norms = norms_place(&engine->config->logging, &engine->table, &engine->optimizer,
                                    plan, host_plan);
    }
    model_place(&engine->model, plan);
    const ModelSettings *settings = &engine->model.settings;
    if (!model_predicts(settings))
        objective_place(&engine->objective, plan, settings->samples, engine->model.length);
    balance_place(&engine->balance, settings, plan, host_plan);
    if (engine->config->parallel.layout_invariant) {
        int64_t micro_batches = engine->config->training.gradient_accumulation_steps;
        engine->square_bins = memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_F64, 1, SQUARE_BINS);
        engine->executor.losses =
            (double *)memory_plan_take(host_plan, MEMORY_SCRATCH, DTYPE_F64, 1, micro_batches)
                .address;
    }
    engine->settings =
        memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_F32, 1, sizeof(StepSettings) / sizeof(float));
    engine->sums =
        memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_F64, 1, sizeof(BatchSums) / sizeof(double));
    Tensor exchange =
        memory_plan_take(host_plan, MEMORY_SCRATCH, DTYPE_U8, 1, sizeof *engine->exchange);
    engine->exchange = (struct Exchange *)exchange.address;
    engine->objective.loss_weight = MEMBER(engine->settings, StepSettings, loss_weight);
    engine->objective.loss_sum = MEMBER(engine->sums, BatchSums, loss_sum);
}

static Tensor place_scratch(const Engine *engine, MemoryPlan *plan) {
    return memory_plan_take(plan, MEMORY_SCRATCH, DTYPE_U8, 1, engine->backend->scratch_needed);
}

// The ranks of a tensor group all have the same loss, which must count once. So have those of a
// context group, if it is a loss on whole sequences.
static bool counts_loss(const Engine *engine) {
    const Group *groups = engine->comm->groups;
    return groups[GROUP_TENSOR].rank == 0 &&
           (groups[GROUP_CONTEXT].rank == 0 || !objective_judges_sequences(&engine->objective));
}

static void add_up_sums(const Engine *engine) {
    if (!counts_loss(engine))
        backend_clear(engine->backend, engine->objective.loss_sum);
    comm_run(engine->comm, (Collective){ALL_REDUCE, GROUP_WORLD, engine->sums});
}

// Collective: the micro-batches' losses, added as they come in the global batch.
static double ordered_loss_sum(const Engine *engine) {
    Group group = engine->comm->groups[GROUP_DATA_CONTEXT],
          stage = engine->comm->groups[GROUP_PIPELINE];
    int own = engine->executor.shape.micro_batches, count = own * group.size;
    double *losses = memory_new(count, sizeof *losses), sum = 0;
    for (int i = 0; counts_loss(engine) && stage.rank == stage.size - 1 && i < own; i++)
        losses[i * group.size + group.rank] = engine->executor.losses[i];
    job_merge(losses, count * sizeof *losses);
    for (int i = 0; i < count; i++)
        sum += losses[i];
    free(losses);
    return sum;
}

static void sum_squares_exactly(const Engine *engine, Tensor squares) {
    Backend *backend = engine->backend;
    backend_clear(backend, engine->square_bins);
    optimizer_sum_squares(&engine->optimizer, engine->square_bins);
    comm_run(engine->comm, (Collective){ALL_REDUCE, GROUP_WORLD, engine->square_bins});
    backend->run->sum_bins(backend, &(SumBins){engine->square_bins, squares});
}

void engine_update(Engine *engine) {
    Tensor squares = MEMBER(engine->sums, BatchSums, gradient_squares);
    zero_complete_gradients(&engine->zero);
    if (engine->zero.is_ordered) {
        sum_squares_exactly(engine, squares);
    } else {
        optimizer_sum_squares(&engine->optimizer, squares);
        add_up_sums(engine);
    }
    norms_before_update(&engine->norms);
    optimizer_update(&engine->optimizer, MEMBER(engine->settings, StepSettings, update), squares);
    norms_after_update(&engine->norms);
    zero_publish_weights(&engine->zero);
}

static void update_weights(const void *engine) {
    engine_update((Engine *)engine);
}

// A recorded pass cannot vary in size.
static bool skips_masked(const Config *config, const Backend *backend) {
    return batch_lists_labelled(config) && !(backend->is_gpu && config->hardware.cuda_graphs);
}

static ModelSettings settings_for(const Config *config, const Comm *comm, DType precision) {
    return (ModelSettings){.config = &config->model,
                           .comm = comm,
                           .precision = precision,
                           .fp8 = device_fp8(comm->backend, &config->precision),
                           .samples = config->training.train_micro_batch_size_per_gpu *
                                      model_sample_sequences(&config->model),
                           .seed = config->training.seed,
                           .sequence_parallel = config->parallel.sequence_parallel,
                           .chunk_count = (int)config->parallel.virtual_pipe_size,
                           .skips_masked = skips_masked(config, comm->backend)};
}

// Everything but the optimizer, and nothing placed yet.
static void assemble(Engine *engine, const Config *config, ModelSettings settings,
                     int64_t micro_batches) {
    const Comm *comm = settings.comm;
    *engine = (Engine){.config = config,
                       .comm = comm,
                       .backend = comm->backend,
                       .table = parameter_table_create(&config->model),
                       .objective = objective_create(config, comm),
                       .plan = memory_plan_dry(),
                       .host_plan = memory_plan_dry()};
    engine->shards = shards_create(&engine->table, &config->model, comm, settings.chunk_count);
    Group pipeline = comm->groups[GROUP_PIPELINE];
    PipelineShape shape = {.stages = pipeline.size,
                           .chunks = settings.chunk_count,
                           .micro_batches = (int)micro_batches,
                           .training = !settings.forward_only,
                           .zero_bubble = !settings.forward_only && config->parallel.zero_bubble,
                           .overlapped = comm_overlaps_transfers(comm),
                           .eager = comm_overlaps_transfers(comm) && !comm->backend->is_gpu};
    executor_create(&engine->executor, comm, shape, &engine->zero, &engine->objective,
                    &engine->balance);
    settings.shards = &engine->shards;
    settings.defers_weights = schedule_defers_weights(shape, pipeline.rank);
    engine->model = model_create(settings, engine->executor.slot_counts);
    engine->zero = zero_create(&engine->model, &engine->table, config);
}

int64_t engine_pass_length(const Engine *engine, int64_t longest) {
    const ModelSettings *settings = &engine->model.settings;
    int64_t step = pass_length_step(settings->config), length = round_up(longest, step);
    while (length % layout_token_shares(&engine->config->parallel) != 0)
        length += step;
    return min_i64(length, settings->config->seq_length);
}

static void resize(Engine *engine, int64_t length) {
    if (length == engine->model.length)
        return;
    model_resize(&engine->model, (PassSize){engine->model.settings.samples * length});
    objective_resize(&engine->objective, length);
}

// At every length that its batches may have, the longest last.
static void dry_run(Engine *engine) {
    int64_t longest = engine->model.length;
    bool is_trimmed =
        !model_predicts(&engine->model.settings) && layout_trims_batches(engine->config);
    for (int64_t length = 0; length < longest;) {
        length = is_trimmed ? engine_pass_length(engine, length + 1) : longest;
        resize(engine, length);
        executor_dry_run(&engine->executor);
    }
}

void engine_create(Engine *engine, const Config *config, const Comm *comm, DType precision) {
    assemble(engine, config, settings_for(config, comm, precision),
             config->training.gradient_accumulation_steps);
    engine->optimizer = optimizer_create(&config->optimizer, &engine->zero,
                                         config->parallel.cpu_offload && comm->backend->is_gpu);
    place(engine, &engine->plan, &engine->host_plan);
    dry_run(engine);
    balance_settle(&engine->balance);
    engine_update(engine);
    place_scratch(engine, &engine->plan);
}

void engine_set_live_weights(Engine *engine, bool are_live) {
    engine->zero.has_live_weights = are_live;
    engine->plan = engine->host_plan = memory_plan_dry();
    place(engine, &engine->plan, &engine->host_plan);
    place_scratch(engine, &engine->plan);
}

int64_t engine_pass_tokens(const Engine *engine, int64_t tokens) {
    int64_t padded = 1;
    while (padded < tokens)
        padded = engine->backend->is_gpu ? 2 * padded : tokens;
    return min_i64(padded, engine->model.settings.limits.largest.tokens);
}

void engine_create_forward(Engine *engine, const Config *config, const Comm *comm, DType precision,
                           PredictionLimits limits) {
    ModelSettings settings = settings_for(config, comm, precision);
    int64_t micro_batches = config->training.gradient_accumulation_steps;
    settings.forward_only = true;
    settings.limits = limits;
    if (model_predicts(&settings)) {
        settings.samples = micro_batches = 1;
        settings.skips_masked = false;
        settings.sequence_parallel = false; // a pass may have fewer tokens than there are ranks
        settings.fp8 = (Fp8){0};            // its scales would tie a result to the rest of the pass
    }
    assemble(engine, config, settings, micro_batches);
    place(engine, &engine->plan, &engine->host_plan);
    dry_run(engine);
    for (int64_t tokens = 1; tokens < limits.largest.tokens; tokens *= 2) {
        model_resize(&engine->model, (PassSize){tokens, 1});
        executor_dry_run(&engine->executor);
    }
    place_scratch(engine, &engine->plan);
}

void engine_free(Engine *engine) {
    backend_release(engine->backend, engine->memory);
    backend_release_staging(engine->backend, (void *)engine->host_memory.address);
    optimizer_free(&engine->optimizer);
    zero_free(&engine->zero);
    model_free(&engine->model);
    executor_free(&engine->executor);
    shards_free(&engine->shards);
    parameter_table_free(&engine->table);
    *engine = (Engine){0};
}

bool engine_allocate(Engine *engine, Error *error) {
    Backend *backend = engine->backend;
    void *host = backend_allocate_staging(backend, engine->host_plan.total, error);
    engine->host_memory.address = (uintptr_t)host;
    if (!host || !backend_allocate(backend, engine->plan.total, &engine->memory, error))
        return false;
    MemoryPlan plan = memory_plan_over(engine->memory);
    MemoryPlan host_plan = memory_plan_over(engine->host_memory);
    place(engine, &plan, &host_plan);
    backend_end_dry_run(backend, place_scratch(engine, &plan));
    backend_clear(backend, engine->memory);
    memset(host, 0, host_plan.total);
    return model_prepare(&engine->model, error);
}

void engine_submit(Engine *engine, const Batch *batch, const StepSettings *settings) {
    Backend *backend = engine->backend;
    resize(engine, batch->length);
    backend_clear(backend, engine->sums);
    engine->balance.loss = 0;
    if (settings) {
        engine->exchange->settings = *settings;
        engine->norms.gradient_scale = settings->update.gradient_scale;
        backend_upload(backend, engine->settings, &engine->exchange->settings);
        balance_begin(&engine->balance, 1 / (double)settings->update.gradient_scale);
    }
    engine->has_given_up = !executor_run(&engine->executor, batch, settings != NULL);
    if (engine->has_given_up)
        return;
    timings_enter(backend, PHASE_OPTIMIZER);
    if (settings)
        balance_settle(&engine->balance);
    if (!settings)
        add_up_sums(engine);
    else if (engine->comm->transport || engine->optimizer.offloaded ||
             norms_are_measured(&engine->norms))
        update_weights(engine);
    else
        backend_repeat(backend, update_weights, engine);
    timings_leave(backend);
    backend_download(backend, &engine->exchange->sums, engine->sums);
}

bool engine_wait(Engine *engine, BatchSums *sums, Error *error) {
    bool ok = comm_synchronize(engine->comm, error);
    *sums = engine->exchange->sums;
    if (ok && engine->has_given_up)
        error_set(error, ERROR_STOPPED, "the run was asked to stop");
    if (!ok || engine->has_given_up)
        return false;
    balance_finish(&engine->balance);
    if (engine->executor.losses)
        sums->loss_sum = ordered_loss_sum(engine);
    return true;
}
