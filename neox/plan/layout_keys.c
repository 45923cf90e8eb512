#include "plan/layout_keys.h"

#include <stdlib.h>

#include "base/span.h"
#include "base/text.h"

enum {
    USUAL_GPUS_PER_MACHINE = 8
};

int64_t layout_ranks_per_machine(const Config *config) {
    int64_t nodes = config->launch.num_nodes;
    if (config->parallel.num_gpus)
        return config->parallel.num_gpus;
    return nodes > 0 ? divide_up(config->parallel.global_num_gpus, nodes) : USUAL_GPUS_PER_MACHINE;
}

static bool names_its_hosts(const Config *config) {
    const HostList *hosts = config_hosts(config);
    return hosts->count > 0 && hosts->items[0].name;
}

// Without num_gpus, the machines stay as they are if they can share the ranks evenly.
void layout_set_ranks(Config *config, int64_t ranks) {
    ParallelConfig *parallel = &config->parallel;
    int64_t nodes = config->launch.num_nodes;
    int64_t per_machine = max_i64(layout_ranks_per_machine(config), USUAL_GPUS_PER_MACHINE);
    parallel->global_num_gpus = ranks;
    parallel->num_gpus = min_i64(parallel->num_gpus, ranks);
    int64_t needed = divide_up(ranks, parallel->num_gpus ? parallel->num_gpus : per_machine);
    if (nodes > 0 ? parallel->num_gpus || ranks % nodes || ranks / nodes > per_machine
                  : needed > 1 && !names_its_hosts(config))
        config->launch.num_nodes = needed;
}

static void put_changed(json_t *keys, const char *key, int64_t value, int64_t original) {
    if (value != original)
        json_object_set_new(keys, key, json_integer(value));
}

static void put_switched(json_t *keys, const char *key, bool value, bool original) {
    if (value != original)
        json_object_set_new(keys, key, json_boolean(value));
}

json_t *layout_rank_keys(const Config *config) {
    json_t *keys = json_object();
    put_changed(keys, "global_num_gpus", config->parallel.global_num_gpus, 0);
    put_changed(keys, "num_gpus", config->parallel.num_gpus, 0);
    put_changed(keys, "num_nodes", max_i64(config->launch.num_nodes, 0), 0);
    return keys;
}

// The ranks, a shard's size and the batch are always given, since the original may have derived
// them.
json_t *layout_keys(const Config *candidate, const Config *original) {
    const ParallelConfig *now = &candidate->parallel, *was = &original->parallel;
    const TrainingConfig *batch = &candidate->training;
    json_t *keys = layout_rank_keys(candidate);
    put_changed(keys, "model_parallel_size", now->model_parallel_size, was->model_parallel_size);
    put_changed(keys, "pipe_parallel_size", parallel_stages(now), parallel_stages(was));
    put_changed(keys, "context_parallel_size", now->context_parallel_size,
                was->context_parallel_size);
    put_changed(keys, "moe_expert_parallel_size", now->moe_expert_parallel_size,
                was->moe_expert_parallel_size);
    put_changed(keys, "virtual_pipe_size", now->virtual_pipe_size, was->virtual_pipe_size);
    put_switched(keys, "zero_bubble", now->zero_bubble, was->zero_bubble);
    put_switched(keys, "sequence_parallel", now->sequence_parallel, was->sequence_parallel);
    put_changed(keys, "zero_optimization.stage", now->zero_stage, was->zero_stage);
    put_changed(keys, "zero_optimization.mics_shard_size", now->mics_shard_size,
                was->mics_shard_size > 0 ? 0 : -1);
    put_changed(keys, "zero_optimization.stage3_max_live_parameters", now->max_live_parameters,
                was->max_live_parameters);
    put_switched(keys, "zero_optimization.cpu_offload", now->cpu_offload, was->cpu_offload);
    if (was->offload_device != OFFLOAD_DEVICE_NONE && !now->cpu_offload)
        json_object_set_new(keys, "zero_optimization.offload_optimizer.device",
                            json_string("none"));
    put_switched(keys, "checkpoint_activations", candidate->model.checkpoint_activations,
                 original->model.checkpoint_activations);
    put_changed(keys, "train_batch_size", batch->train_batch_size, 0);
    put_changed(keys, "train_micro_batch_size_per_gpu", batch->train_micro_batch_size_per_gpu, 0);
    put_changed(keys, "gradient_accumulation_steps", batch->gradient_accumulation_steps, 0);
    return keys;
}

char *layout_assignment(const char *prefix, const char *key, const json_t *value) {
    char *dumped = json_dumps(value, JSON_ENCODE_ANY);
    char *assignment = string_format("%s%s=%s", prefix, key,
                                     json_is_string(value) ? json_string_value(value) : dumped);
    free(dumped);
    return assignment;
}
