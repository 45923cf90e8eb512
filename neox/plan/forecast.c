#include "plan/forecast.h"

#include <math.h>
#include <omp.h>
#include <stdlib.h>

#include "backend/cost/cost_model.h"
#include "backend/cpu/cpu.h"
#include "comm/counting_transport.h"
#include "engine/device.h"
#include "engine/engine.h"
#include "engine/fit.h"
#include "engine/preference/preferences.h"
#include "engine/state.h"
#include "model/flops.h"
#include "model/partition.h"

// What a rank holds besides its plan. The CPU's figures are measured: the process with its matrix
// library and a tokenizer, and Open MPI. The GPU's are allowances, for CUDA's context with cuBLAS
// and cuDNN, and for NCCL.
enum {
    CPU_OVERHEAD = 24 << 20,
    MPI_OVERHEAD = 12 << 20,
    GPU_OVERHEAD = 1 << 30,
    NCCL_OVERHEAD = 1 << 30,
};

enum {
    MAX_COUNTED_MICRO_BATCHES = 3
};

// One rank, on the cost model. Its parts point to one another.
typedef struct {
    Config config; // shares the caller's strings
    const GpuType *gpu;
    CostModel cost_model;
    TrafficCount traffic;
    Comm comm;
    Engine engine;
} DryRun;

// Uneven slices give the last tensor rank the larger.
static int rank_of(Layout layout, int stage) {
    return stage * layout.data * layout.context * layout.tensor + layout.tensor - 1;
}

static void dry_run_open(DryRun *dry_run, const Config *config, const Cluster *cluster, int stage) {
    *dry_run = (DryRun){*config, cluster_gpu(cluster, config->precision.precision),
                        cost_model_create(cluster->is_gpu)};
    Layout layout = layout_of(&config->parallel);
    // A pipeline is full after three rounds, and further micro-batches only lengthen the schedule.
    int64_t *micro_batches = &dry_run->config.training.gradient_accumulation_steps;
    *micro_batches = min_i64(*micro_batches, 3 * (int64_t)layout.pipeline);
    Backend *backend = &dry_run->cost_model.backend;
    backend->has_fp8 = cluster->is_gpu && dry_run->gpu->fp8 > 0;
    dry_run->comm = comm_describe(backend, layout, rank_of(layout, stage));
    comm_connect_to_counter(&dry_run->comm, &dry_run->traffic);
    backend->dry_run =
        true; // as a real one is by now: the routing is the worst, and nothing is read
    engine_create(&dry_run->engine, &dry_run->config, &dry_run->comm,
                  device_precision(backend, config->precision.precision));
    backend->dry_run = false;
}

static void dry_run_close(DryRun *dry_run) {
    engine_free(&dry_run->engine);
    comm_close(&dry_run->comm);
}

// Scratch depends on the threads, and a job shares a machine's cores out among its ranks.
static Backend *open_cpu_of_rank(const Config *config, const Cluster *cluster) {
    int threads = omp_get_max_threads();
    int64_t ranks = min_i64(config->parallel.global_num_gpus, cluster->ranks_per_machine);
    if (!getenv("OMP_NUM_THREADS"))
        omp_set_num_threads((int)max_i64(1, threads / ranks));
    Error ignored;
    Backend *cpu = cpu_backend_create("", &ignored);
    omp_set_num_threads(threads);
    return cpu;
}

// The CPU back end is here to be asked, and so its scratch need not be estimated.
static MemoryPlan plan_memory(const DryRun *dry_run, const Cluster *cluster) {
    Backend *cpu = cluster->is_gpu ? NULL : open_cpu_of_rank(&dry_run->config, cluster);
    if (!cpu)
        return dry_run->engine.plan;
    Comm comm = dry_run->comm;
    comm.backend = cpu;
    comm.transport = NULL;
    Engine engine;
    engine_create(&engine, &dry_run->config, &comm, DTYPE_F32);
    MemoryPlan plan = engine.plan;
    engine_free(&engine);
    backend_destroy(cpu);
    return plan;
}

typedef struct {
    double seconds;      // of work, and of the traffic that it must wait for
    double data_seconds; // of data parallelism's traffic, which goes on beside it
    double bytes_sent[TRAFFIC_COUNT];
} Cost;

static Traffic traffic_of(GroupKind group) {
    switch (group) {
    case GROUP_TENSOR:
        return TRAFFIC_TENSOR;
    case GROUP_PIPELINE:
    case GROUP_EMBEDDING:
        return TRAFFIC_PIPELINE;
    case GROUP_CONTEXT:
        return TRAFFIC_CONTEXT;
    case GROUP_EXPERT:
        return TRAFFIC_EXPERT;
    default:
        return TRAFFIC_DATA;
    }
}

static double traffic_seconds(const DryRun *dry_run, const Cluster *cluster, GroupKind kind) {
    Group group = dry_run->comm.groups[kind];
    bool adds_in_order = dry_run->config.parallel.layout_invariant &&
                         (kind == GROUP_DATA_CONTEXT || kind == GROUP_EXPERT_DATA);
    bool is_all_to_all = kind == GROUP_CONTEXT || kind == GROUP_EXPERT || adds_in_order;
    // The slowest hop of a pipeline sets its pace, and has one rank's adapter to itself.
    if (kind == GROUP_PIPELINE && (int64_t)group.size * group.stride > cluster->ranks_per_machine)
        group.stride = (int)cluster->ranks_per_machine;
    return cluster_traffic_seconds(cluster, dry_run->gpu, group, !is_all_to_all,
                                   dry_run->traffic.bytes[kind], dry_run->traffic.messages[kind]);
}

static Cost cost_so_far(const DryRun *dry_run, const Cluster *cluster) {
    Cost cost = {cluster_work_seconds(dry_run->gpu, dry_run->cost_model.work,
                                      dry_run->engine.model.settings.precision)};
    for (GroupKind group = GROUP_WORLD + 1; group < GROUP_COUNT; group++) {
        Traffic kind = traffic_of(group);
        *(kind == TRAFFIC_DATA ? &cost.data_seconds : &cost.seconds) +=
            traffic_seconds(dry_run, cluster, group);
        cost.bytes_sent[kind] += dry_run->traffic.bytes[group];
    }
    return cost;
}

// Of a step of a few micro-batches. The routers' totals are left unsettled, since that reads them.
static Cost cost_of_step(DryRun *dry_run, const Cluster *cluster, int64_t micro_batches) {
    Engine *engine = &dry_run->engine;
    int32_t unread[1];
    int64_t first_tokens[MAX_COUNTED_MICRO_BATCHES] = {0};
    Batch batch = {micro_batches,
                   .ids = unread,
                   .labels = unread,
                   .document_starts = unread,
                   .position_ids = unread,
                   .token_mask = unread,
                   .labelled = {unread, unread, unread},
                   .first_tokens = first_tokens,
                   .targets = &(SequenceTarget){0},
                   .sums = &(float){0}};
    dry_run->cost_model.work = (WorkCount){0};
    dry_run->traffic = (TrafficCount){0};
    for (int i = 0; i < preferences_extra_passes(&dry_run->config); i++)
        executor_run(&engine->executor, &batch, false);
    executor_run(&engine->executor, &batch, true);
    engine_update(engine);
    return cost_so_far(dry_run, cluster);
}

// The slowest stage sets the pace of the micro-batches.
typedef struct {
    double each, once, data; // seconds
} Pace;

// Two short steps are counted, and each further micro-batch costs their difference. With a
// balancing loss and no pipeline, a step of one is special: it needs no pass to count the loads.
static void add_costs(Forecast *forecast, Pace *pace, DryRun *dry_run, const Cluster *cluster,
                      int64_t micro_batches) {
    bool one_is_special = balance_has_loss(&dry_run->engine.balance) &&
                          parallel_stages(&dry_run->config.parallel) == 1;
    int64_t counted = min_i64(micro_batches, 2 + one_is_special);
    Cost fewer = counted > 1 ? cost_of_step(dry_run, cluster, counted - 1) : (Cost){0};
    Cost cost = cost_of_step(dry_run, cluster, counted);
    double further = (double)(micro_batches - counted), each = cost.seconds - fewer.seconds;
    pace->each = fmax(pace->each, each);
    pace->once = fmax(pace->once, cost.seconds - (double)counted * each);
    pace->data =
        fmax(pace->data, cost.data_seconds + further * (cost.data_seconds - fewer.data_seconds));
    for (Traffic kind = 0; kind < TRAFFIC_COUNT; kind++) {
        double sent = cost.bytes_sent[kind];
        forecast->bytes_sent[kind] =
            fmax(forecast->bytes_sent[kind], sent + further * (sent - fewer.bytes_sent[kind]));
    }
}

static double bubble_of(const Config *config) {
    const ParallelConfig *parallel = &config->parallel;
    return schedule_bubble((PipelineShape){
        (int)parallel_stages(parallel), (int)parallel->virtual_pipe_size,
        (int)config->training.gradient_accumulation_steps, true, parallel->zero_bubble});
}

// A stage between the ends costs no more than an earlier one there with as many blocks in each
// chunk.
static bool is_outdone(const Config *config, int stage, int earlier) {
    int64_t stages = parallel_stages(&config->parallel);
    int64_t parts = stages * config->parallel.virtual_pipe_size;
    if (earlier < 1 || stage == stages - 1)
        return false;
    for (int64_t first = 0; first < parts; first += stages)
        if (span_length(partition_layers(&config->model, parts, first + stage)) >
            span_length(partition_layers(&config->model, parts, first + earlier)))
            return false;
    return true;
}

int64_t forecast_overhead(const Config *config, bool is_gpu) {
    bool alone = config->parallel.global_num_gpus == 1;
    if (is_gpu)
        return (int64_t)GPU_OVERHEAD + (alone ? 0 : NCCL_OVERHEAD);
    int64_t rows = config->training.train_batch_size * model_sample_sequences(&config->model) /
                   parallel_replicas(&config->parallel);
    return CPU_OVERHEAD + (alone ? 0 : MPI_OVERHEAD) + 2 * batch_bytes(config, rows);
}

// It stops if it finds that the run would release its live weights.
static Forecast forecast_stages(const Config *config, const Cluster *cluster, int64_t limit) {
    Forecast forecast = {.overhead = forecast_overhead(config, cluster->is_gpu),
                         .bubble = bubble_of(config)};
    int64_t micro_batches = config->training.gradient_accumulation_steps;
    int stages = (int)parallel_stages(&config->parallel);
    Pace pace = {.once = -INFINITY};
    bool goes_on = true;
    for (int stage = 0, earlier = 0; stage < stages && goes_on; stage++) {
        if (is_outdone(config, stage, earlier))
            continue;
        earlier = stage;
        DryRun dry_run;
        dry_run_open(&dry_run, config, cluster, stage);
        MemoryPlan memory = plan_memory(&dry_run, cluster);
        int64_t snapshot = state_snapshot_bytes(
            &dry_run.engine, config->model.lora_r > 0 && config->checkpoint.finetune, 0);
        int64_t peak = memory.total + forecast.overhead + (cluster->is_gpu ? 0 : snapshot);
        if (peak > forecast.peak_bytes) {
            forecast.stage = stage;
            forecast.memory = memory;
            forecast.snapshot = snapshot;
            forecast.peak_bytes = peak;
        }
        forecast.offloaded_bytes =
            max_i64(forecast.offloaded_bytes, dry_run.engine.host_plan.bytes[MEMORY_OPTIMIZER]);
        forecast.releases_weights =
            cluster->rank_bytes &&
            fit_lacks_room_for_weights(&dry_run.engine, memory.total,
                                       cluster->rank_bytes - forecast.overhead);
        goes_on = forecast.peak_bytes <= limit && !forecast.releases_weights;
        if (goes_on)
            add_costs(&forecast, &pace, &dry_run, cluster, micro_batches);
        dry_run_close(&dry_run);
    }
    if (!goes_on)
        return forecast;
    double passes = (double)micro_batches * pace.each / (1 - forecast.bubble);
    forecast.seconds = passes + pace.once + cluster_exposed_seconds(pace.data, passes);
    return forecast;
}

Forecast forecast_run(const Config *config, const Cluster *cluster, int64_t limit) {
    Forecast forecast = forecast_stages(config, cluster, limit);
    if (!forecast.releases_weights)
        return forecast;
    Config lean = *config;
    lean.parallel.max_live_parameters = 0;
    forecast = forecast_stages(&lean, cluster, limit);
    forecast.releases_weights = true;
    return forecast;
}

ModelSize forecast_model(const Config *config) {
    ParameterTable table = parameter_table_create(&config->model);
    double active = 0;
    for (const Parameter *row = table.rows; row < table.rows + table.count; row++)
        active += (double)parameter_elements(row) * parameter_active_share(&config->model, row);
    ModelSize size = {.parameters = table.elements,
                      .trainable = table.trainable_elements,
                      .active = llround(active),
                      .flops_per_token = model_flops_per_token(&config->model)};
    parameter_table_free(&table);
    return size;
}
