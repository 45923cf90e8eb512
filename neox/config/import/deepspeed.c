// A DeepSpeed JSON file. GPT-NeoX took its keys from DeepSpeed, so most need no translation.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "config/import/import.h"
#include "config/rules/rules.h"

// clang-format off
static const char *const top_level_keys[] = {
    "train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps",
    "optimizer", "scheduler", "gradient_clipping", "fp16", "bf16", "amp", "torch_autocast",
    "zero_optimization", "zero_allow_untested_optimizer", "zero_force_ds_cpu_optimizer", "aio",
    "communication_data_type", "seq_parallel_communication_data_type", "fp32_allreduce",
    "prescale_gradients", "gradient_predivide_factor", "sparse_gradients", "disable_allgather",
    "data_types", "activation_checkpointing", "sparse_attention", "checkpoint", "pipeline",
    "tensor_parallel", "steps_per_print", "wall_clock_breakdown", "memory_breakdown", "dump_state",
    "flops_profiler", "comms_logger", "tensorboard", "wandb", "comet", "csv_monitor", "autotuning",
    "elasticity", "curriculum_learning", "data_efficiency", "compression_training", "bfloat16",
    "compile", "graph_harvesting", "hybrid_engine", "timers", "log_level", "disable_python_gc",
    "deterministic_mode", "managed_gradient_accumulation", "dataloader_drop_last",
    "vocabulary_size", "data_parallel_size", "sequence_parallel_size", "expert_parallel",
    "use_data_before_expert_parallelism", "gradient_allreduce_op", "nebula", "datastates_ckpt",
    "eigenvalue", "progressive_layer_drop", "quantization", "quantize_training",
    "weight_quantization"};
// clang-format on

static bool is_deepspeed_key(const char *name) {
    for (size_t i = 0; i < COUNT_OF(top_level_keys); i++)
        if (strcmp(name, top_level_keys[i]) == 0)
            return true;
    return false;
}

static bool holds_auto(const Node *node) {
    NODE_FOR_EACH(child, node)
        if (holds_auto(child))
            return true;
    return strcasecmp(node->text, "auto") == 0;
}

bool deepspeed_recognize(const Node *root, const char *path) {
    bool has_theirs = false;
    NODE_FOR_EACH(entry, root) {
        if (root->kind != NODE_MAP || strchr(entry->key, '-'))
            return false;
        if (is_deepspeed_key(entry->key))
            has_theirs = true;
        else if (key_find(entry->key) || key_find_within(entry->key))
            return false;
    }
    return has_theirs && (string_ends_with(path, ".json") || holds_auto(root));
}

static void defer(const Import *import, const Node *node, double maximum, LateValue *late) {
    double value;
    if (parse_number(node->text, &value) && value >= 0 && value <= maximum)
        *late = (LateValue){value, import_where(import, node)};
    else
        import_reject(import, node, "give a number from 0 to %g, or \"auto\"", maximum);
}

static void import_schedule_setting(const Import *import, const Node *node) {
    Draft *draft = import->draft;
    const char *name = node->key;
    double number;
    if (strcmp(name, "warmup_max_lr") == 0) {
        import_node(import, "optimizer.params.lr", node);
    } else if (strcmp(name, "total_num_steps") == 0) {
        import_node(import, "lr_decay_iters", node);
    } else if (strcmp(name, "warmup_num_steps") == 0) {
        defer(import, node, 1e12, &draft->warmup_steps);
    } else if (strcmp(name, "cos_min_ratio") == 0) {
        defer(import, node, 1, &draft->min_lr_ratio);
    } else if (strcmp(name, "warmup_min_lr") == 0 || strcmp(name, "warmup_min_ratio") == 0) {
        if (!parse_number(node->text, &number) || number != 0)
            draft_note_no_effect(draft, name);
    } else if (strcmp(name, "warmup_type") == 0 || strcmp(name, "last_batch_iteration") == 0) {
        if (strcmp(node->text, "linear") != 0 && strcmp(node->text, "-1") != 0)
            draft_note_no_effect(draft, name);
    } else {
        import_reject(import, node, "no warm-up scheduler has such a setting; remove it");
    }
}

static void import_scheduler(const Import *import, const Node *scheduler) {
    static const char *const styles[][2] = {
        {"WarmupLR", "constant"}, {"WarmupDecayLR", "linear"}, {"WarmupCosineLR", "cosine"}};
    const Node *type = node_child(scheduler, "type"), *params = node_child(scheduler, "params");
    NODE_FOR_EACH(entry, scheduler)
        if (entry->key && entry != type && entry != params)
            import_reject(import, entry, "a scheduler has only a type and params; remove it");
    for (size_t i = 0; i < COUNT_OF(styles); i++) {
        if (strcasecmp(type->text, styles[i][0]) != 0)
            continue;
        import_text(import, "lr_decay_style", type, "%s", styles[i][1]);
        NODE_FOR_EACH(setting, params)
            if (setting->key && setting->kind != NODE_NULL && !holds_auto(setting))
                import_schedule_setting(import, setting);
        return;
    }
    import_reject(import, scheduler, "give the type WarmupLR, WarmupDecayLR or WarmupCosineLR");
}

// The type AdamW decouples its weight decay whatever the flag says.
static void import_decay_mode(const Import *import, const Node *node) {
    const Node *type = node_child(node_child(import->root, "optimizer"), "type");
    if (strcasecmp(type->text, "AdamW") == 0)
        import_text(import, "optimizer.params.adam_w_mode", type, "true");
    else
        import_node(import, "optimizer.params.adam_w_mode", node);
}

// The tensor-parallel size carries over. The rest says how to cut up a PyTorch module.
static void import_tensor_parallel(const Import *import, const Node *map) {
    NODE_FOR_EACH(entry, map) {
        if (strcmp(entry->key, "autotp_size") != 0)
            draft_note_no_effect(import->draft, excerpt_text(entry->key).text);
        else if (strcmp(entry->text, "0") != 0)
            import_node(import, "model_parallel_size", entry);
    }
}

// `name` is dotted. Most settings keep theirs.
static void import_setting(const Import *import, const char *name, const Node *node) {
    bool on;
    double number;
    if (strcmp(name, "scheduler") == 0 && node->count) {
        import_scheduler(import, node);
    } else if (strcmp(name, "tensor_parallel") == 0 && node->kind == NODE_MAP) {
        import_tensor_parallel(import, node);
    } else if (strcmp(name, "optimizer.params.weight_decay") == 0) {
        import_node(import, "weight_decay", node);
    } else if (strcmp(name, "optimizer.params.adam_w_mode") == 0 ||
               strcmp(name, "optimizer.params.adamw_mode") == 0) {
        import_decay_mode(import, node);
    } else if (strcmp(name, "zero_optimization") == 0 && parse_bool(node->text, &on)) {
        import_text(import, "zero_optimization.stage", node, "%d", on);
    } else if (strcmp(name, "fp16.min_loss_scale") == 0 && parse_number(node->text, &number) &&
               number == 0) {
        import_text(import, name, node, "%g", key_find(name)->minimum);
    } else if (node->kind == NODE_MAP && key_find_within(name) &&
               !merge_is_feature_off(name, node)) {
        NODE_FOR_EACH(child, node) {
            char *child_name = string_format("%s.%s", name, child->key);
            import_setting(import, child_name, child);
            free(child_name);
        }
    } else {
        import_node(import, name, node);
    }
}

void deepspeed_import(const Import *import) {
    NODE_FOR_EACH(entry, import->root)
        import_setting(import, strcmp(entry->key, "bfloat16") == 0 ? "bf16" : entry->key, entry);
}

static void settle(Draft *draft, const char *key, double *field, double value, const char *source,
                   const char *source_where) {
    if (!is_given(draft, key)) {
        *field = value;
        draft->config->record->origins[key_index(key)] = (Origin){source_where, .source = source};
    } else if (strcmp(where(draft, key), COMMAND_LINE) != 0 && is_valid(draft, key) &&
               fabs(*field - value) > 1e-9 * value) {
        draft_reject(draft, key, "%s (%s) makes it %g; remove one, or choose with --set", source,
                     source_where, value);
    }
}

void deepspeed_derive_schedule(Draft *draft) {
    ScheduleConfig *schedule = &draft->config->schedule;
    LateValue steps = draft->warmup_steps, ratio = draft->min_lr_ratio;
    double span = (double)schedule->lr_decay_iters;
    if (steps.where && span == 0 && is_given(draft, "train_epochs"))
        draft_problem(draft,
                      "%s: with train_epochs, give total_num_steps too, or \"auto\" and warmup",
                      steps.where);
    else if (steps.where && span > 0 && steps.value > span && !is_given(draft, "warmup"))
        draft_problem(draft,
                      "%s: warmup_num_steps is %g; give at most the schedule's %" PRId64 " steps",
                      steps.where, steps.value, schedule->lr_decay_iters);
    else if (steps.where && span > 0)
        settle(draft, "warmup", &schedule->warmup, steps.value / span, "warmup_num_steps",
               steps.where);
    if (ratio.where)
        settle(draft, "min_lr", &schedule->min_lr, ratio.value * draft->config->optimizer.lr,
               "cos_min_ratio", ratio.where);
}
