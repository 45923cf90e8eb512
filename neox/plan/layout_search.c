// Every pair of tensor and pipeline sizes is tried, and sequences are shared only as far as memory
// or the batch calls for it. Then, with and without recomputation, the state is divided no further
// than it must be, and the micro-batch and the chunks grow for as long as that fits and helps.
#include "plan/layout_search.h"

#include <stdlib.h>

#include "base/memory.h"
#include "config/layout.h"

enum {
    MAX_CHUNKS = 4,
    MAX_MICRO_TOKENS = 1 << 20,
};

// Ways to divide the state among data ranks, from the least traffic to the least memory.
static const struct {
    int64_t stage;
    bool within_machine;
} shardings[] = {{1, false}, {2, true}, {3, true}, {2, false}, {3, false}};

typedef struct {
    const Cluster *cluster;
    const Config *running; // the config of a job that has lost ranks, or NULL
} Search;

// The fastest that fits among the variants of a config, or {0}.
typedef Candidate Tuner(Config config, Search search);

static bool is_found(const Candidate *candidate) {
    return candidate->forecast.peak_bytes > 0;
}

typedef enum {
    FITS,
    DOES_NOT_FIT, // or is not valid
    ACTIVATIONS_DO_NOT_FIT,
} Verdict;

// The config replaces `best` if it fits, and is clearly faster.
static Verdict consider(const Config *config, const Cluster *cluster, Candidate *best) {
    const double worthwhile = 0.995;
    if (layout_faults(config))
        return DOES_NOT_FIT;
    Forecast forecast = forecast_run(config, cluster, cluster->rank_bytes);
    if (forecast.memory.bytes[MEMORY_ACTIVATIONS] + forecast.overhead > cluster->rank_bytes)
        return ACTIVATIONS_DO_NOT_FIT;
    if (forecast.peak_bytes > cluster->rank_bytes)
        return DOES_NOT_FIT;
    if (is_found(best) && forecast.seconds >= worthwhile * best->forecast.seconds)
        return FITS;
    *best = (Candidate){*config, forecast};
    if (forecast.releases_weights) // so that its keys give this run on any hardware
        best->config.parallel.max_live_parameters = 0;
    return FITS;
}

static int64_t samples_per_replica(const Config *config) {
    return config->training.train_batch_size / parallel_replicas(&config->parallel);
}

static void set_micro_batch(Config *config, int64_t samples) {
    config->training.train_micro_batch_size_per_gpu = samples;
    config->training.gradient_accumulation_steps = samples_per_replica(config) / samples;
    config->parallel.sequence_parallel = config->parallel.model_parallel_size > 1;
    if (layout_faults(config) & (LAYOUT_SPLITS_TOKENS | LAYOUT_MOVES_DROPOUT))
        config->parallel.sequence_parallel = false;
}

static void grow_micro_batch(const Cluster *cluster, Candidate *best) {
    Config config = best->config;
    int64_t all = samples_per_replica(&config);
    for (int64_t samples = 2;
         samples <= all && samples * config.model.seq_length <= MAX_MICRO_TOKENS; samples++) {
        if (all % samples)
            continue;
        set_micro_batch(&config, samples);
        consider(&config, cluster, best);
        if (best->config.training.train_micro_batch_size_per_gpu != samples)
            break;
        samples = 2 * samples - 1;
    }
}

static void choose_schedule(const Cluster *cluster, Candidate *best) {
    Config config = best->config, deferring = config;
    for (int64_t chunks = 2; chunks <= MAX_CHUNKS; chunks++) {
        config.parallel.virtual_pipe_size = chunks;
        if (consider(&config, cluster, best) != FITS)
            break;
    }
    deferring.parallel.zero_bubble = true;
    if (parallel_stages(&config.parallel) > 1)
        consider(&deferring, cluster, best);
}

// False if this sharding makes no sense for these ranks.
static bool set_sharding(Config *config, Search search, size_t index) {
    ParallelConfig *parallel = &config->parallel;
    int64_t copies = layout_weight_copies(parallel);
    int64_t neighbours = search.cluster->ranks_per_machine / parallel->model_parallel_size;
    parallel->zero_stage = copies > 1 ? shardings[index].stage : 0;
    parallel->mics_shard_size = shardings[index].within_machine ? neighbours : -1;
    if (copies == 1)
        return index == 0;
    if (search.running && parallel->zero_stage < search.running->parallel.zero_stage)
        return false;
    return !shardings[index].within_machine || (neighbours > 1 && neighbours < copies);
}

static Candidate tune(Config config, Search search) {
    Candidate best = {0};
    TrainingConfig *training = &config.training;
    if (search.running)
        training->gradient_accumulation_steps =
            samples_per_replica(&config) / training->train_micro_batch_size_per_gpu;
    else
        set_micro_batch(&config, 1);
    for (size_t i = 0; i < COUNT_OF(shardings) && !is_found(&best); i++)
        if (set_sharding(&config, search, i) &&
            consider(&config, search.cluster, &best) == ACTIVATIONS_DO_NOT_FIT)
            break;
    if (is_found(&best) && !search.running)
        grow_micro_batch(search.cluster, &best);
    if (is_found(&best))
        choose_schedule(search.cluster, &best);
    return best;
}

// `other` wins a tie.
static Candidate faster(Candidate one, Candidate other) {
    bool is_ahead = !is_found(&other) || one.forecast.seconds < other.forecast.seconds;
    return is_found(&one) && is_ahead ? one : other;
}

// Offloading is the last resort, since the host's memory is not known.
static Candidate best_variant(Config config, Search search) {
    bool must_offload = search.running && search.running->parallel.cpu_offload;
    bool must_recompute = search.running && search.running->model.checkpoint_activations;
    for (int offload = must_offload; offload <= (must_offload || search.cluster->is_gpu);
         offload++) {
        config.parallel.cpu_offload = offload;
        config.model.checkpoint_activations = true;
        Candidate recomputing = tune(config, search);
        if (!is_found(&recomputing))
            continue;
        config.model.checkpoint_activations = false;
        return must_recompute ? recomputing : faster(recomputing, tune(config, search));
    }
    return (Candidate){0};
}

static bool experts_divide(Config *config, int64_t ranks) {
    config->parallel.moe_expert_parallel_size = ranks;
    return !(layout_faults(config) & (LAYOUT_SPLITS_EXPERTS | LAYOUT_SPLITS_EXPERT_GROUPS));
}

// Goes one way from the best's own number of expert ranks, for as long as that helps.
static void vary_experts(const Cluster *cluster, int direction, Candidate *best) {
    Config config = best->config;
    for (int64_t ranks = config.parallel.moe_expert_parallel_size + direction;
         ranks > 0 && ranks <= config.model.moe_num_experts; ranks += direction) {
        if (!experts_divide(&config, ranks))
            continue;
        consider(&config, cluster, best);
        if (best->config.parallel.moe_expert_parallel_size != ranks)
            break;
    }
}

// The rest is tuned for one number of expert ranks: a machine's, since a wider exchange crosses the
// network. If that does not fit, the most spare the weights, and the fewest the activations.
static Candidate best_over_experts(Config config, const Cluster *cluster, Tuner *tuner) {
    if (model_sparse_blocks(&config.model) == 0)
        return tuner(config, (Search){cluster});
    int64_t experts = config.model.moe_num_experts, tried = 0;
    int64_t neighbours = cluster->ranks_per_machine / config.parallel.model_parallel_size;
    const int64_t bounds[] = {min_i64(max_i64(neighbours, 1), experts), experts, 1};
    Candidate best = {0};
    for (size_t i = 0; i < COUNT_OF(bounds) && !is_found(&best); i++) {
        int64_t ranks = bounds[i];
        while (!experts_divide(&config, ranks))
            ranks--;
        if (ranks != tried)
            best = tuner(config, (Search){cluster});
        tried = ranks;
    }
    for (int direction = -1; is_found(&best) && direction <= 1; direction += 2)
        vary_experts(cluster, direction, &best);
    return best;
}

static Candidate tune_without_recomputing(Config config, Search search) {
    config.model.checkpoint_activations = config.parallel.cpu_offload = false;
    return tune(config, search);
}

// Once a layout fits on the device, more context ranks can only help by ending its recomputation.
// Returns whether any number of them suits the model and the batch. `best` may be NULL.
static bool try_contexts(Config config, const Cluster *cluster, Candidate *best) {
    ParallelConfig *parallel = &config.parallel;
    int64_t tensor = parallel->model_parallel_size, stages = parallel->pipe_parallel_size;
    int64_t copies = parallel->global_num_gpus / (tensor * stages);
    bool divides = false;
    for (int64_t context = 1; context <= copies; context++) {
        parallel->context_parallel_size = context;
        if (copies % context || !layout_sizes_fit(&config, tensor, stages))
            continue;
        if (!best)
            return true;
        divides = true;
        bool fits = is_found(best) && !best->config.parallel.cpu_offload;
        Candidate found =
            best_over_experts(config, cluster, fits ? tune_without_recomputing : best_variant);
        *best = faster(found, *best);
        if (is_found(&found) && !found.config.model.checkpoint_activations &&
            !found.config.parallel.cpu_offload)
            break;
    }
    return divides;
}

static int by_time(const void *first, const void *second) {
    double a = ((const Candidate *)first)->forecast.seconds;
    double b = ((const Candidate *)second)->forecast.seconds;
    return (a > b) - (a < b);
}

// A 16-bit weight and its gradient, or a frozen weight's 4 bits.
static double least_bytes(ModelSize size) {
    return 6 * (double)size.trainable + 0.5 * (double)(size.parameters - size.trainable);
}

// The config on that many ranks, with the plain schedule, and its accumulation left open.
static Config begin_trial(const Config *config, int64_t ranks) {
    Config trial = *config;
    layout_set_ranks(&trial, ranks);
    trial.parallel.virtual_pipe_size = 1;
    trial.parallel.zero_bubble = false;
    trial.training.gradient_accumulation_steps = 0;
    return trial;
}

Candidates layout_search(const Config *config, int64_t ranks, const Cluster *cluster) {
    Candidates found = {memory_new(0, sizeof(Candidate))};
    bool hopeless =
        least_bytes(forecast_model(config)) > (double)ranks * (double)cluster->rank_bytes;
    Config trial = begin_trial(config, ranks);
    trial.training.train_micro_batch_size_per_gpu = 0;
    for (int64_t tensor = 1; tensor <= ranks; tensor++) {
        for (int64_t stages = 1;
             stages <= min_i64(ranks / tensor, layout_max_chunks(&config->model)); stages++) {
            if (ranks % (tensor * stages))
                continue;
            trial.parallel.model_parallel_size = tensor;
            trial.parallel.pipe_parallel_size = stages;
            Candidate best = {0};
            found.any_divides |= try_contexts(trial, cluster, hopeless ? NULL : &best);
            if (!is_found(&best))
                continue;
            found.items = memory_resize(found.items, (size_t)found.count + 1, sizeof best);
            found.items[found.count++] = best;
        }
    }
    qsort(found.items, (size_t)found.count, sizeof *found.items, by_time);
    return found;
}

// A few ranks fewer may divide the model better. Half as many as would fit are not worth a try.
static Candidate best_on_fewer(const Config *config, int64_t ranks, const Cluster *cluster) {
    Candidate best = {0};
    for (int64_t least = 0; ranks > least; ranks--) {
        Config trial = begin_trial(config, ranks);
        Cluster roomier = *cluster;
        roomier.rank_bytes += forecast_overhead(&trial, cluster->is_gpu);
        for (int64_t stages = min_i64(ranks, layout_max_chunks(&config->model)); stages > 0;
             stages--) {
            trial.parallel.pipe_parallel_size = stages;
            if (layout_sizes_fit(&trial, config->parallel.model_parallel_size, stages))
                best = faster(best_variant(trial, (Search){&roomier, config}), best);
        }
        if (is_found(&best) && !least)
            least = ranks / 2;
    }
    return best;
}

bool layout_search_fewer(const Config *config, int64_t ranks, const Cluster *cluster,
                         Candidate *best) {
    *best = best_on_fewer(config, ranks, cluster);
    if (is_found(best))
        return true;
    Config relaxed = *config;
    int64_t *experts = &relaxed.parallel.moe_expert_parallel_size;
    int64_t *micro = &relaxed.training.train_micro_batch_size_per_gpu;
    for (; *experts > 0; --*experts)
        if (config->model.moe_num_experts % *experts == 0)
            *best = faster(*best, best_on_fewer(&relaxed, ranks, cluster));
    for (*experts = config->parallel.moe_expert_parallel_size; !is_found(best) && --*micro > 0;)
        if (config->training.train_batch_size % *micro == 0)
            *best = best_on_fewer(&relaxed, ranks, cluster);
    return is_found(best);
}
