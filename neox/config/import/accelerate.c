// A Hugging Face Accelerate config file: a row for each of its keys.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/log.h"
#include "config/import/import.h"

typedef struct {
    const char *name; // without its section's prefix
    void (*read)(const Import *import, const Node *node, const char *detail);
    const char *detail; // our key, or the name of a feature
} Row;

static bool is_word(const Node *node, const char *word) {
    return strcasecmp(node->text, word) == 0;
}

static bool is_off(const Node *node) {
    bool on = true;
    return (!node->count && (!node->text[0] || node->kind == NODE_NULL)) || is_word(node, "none") ||
           (parse_bool(node->text, &on) && !on);
}

// The index of the node's value in a list that ends with NULL, or -1 after a problem.
static int choose(const Import *import, const Node *node, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (is_word(node, choices[i]))
            return i;
    Text listed = {0};
    for (int i = 0; choices[i]; i++)
        text_printf(&listed, "%s%s", i ? ", " : "", choices[i]);
    import_reject(import, node, "give one of %s", listed.data);
    text_free(&listed);
    return -1;
}

static void copy(const Import *import, const Node *node, const char *key) {
    import_node(import, key, node);
}

// `setting` is "KEY=VALUE". Accelerate writes false for all that it was not asked for, so that
// says nothing against another file.
static void if_true(const Import *import, const Node *node, const char *setting) {
    bool on = false;
    if (!parse_bool(node->text, &on))
        import_reject(import, node, "give true or false");
    int length = (int)strcspn(setting, "=");
    char *key = string_format("%.*s", length, setting);
    if (on)
        import_text(import, key, node, "%s", setting + length + 1);
    free(key);
}

// Nor does a parallel size of 1.
static void unless_one(const Import *import, const Node *node, const char *key) {
    if (!is_off(node) && !is_word(node, "1"))
        import_node(import, key, node);
}

static void read_elsewhere(const Import *import, const Node *node, const char *detail) {
    (void)import, (void)node, (void)detail;
}

static void no_effect(const Import *import, const Node *node, const char *detail) {
    (void)detail;
    if (!is_off(node))
        draft_note_no_effect(import->draft, node->key);
}

static void unnecessary(const Import *import, const Node *node, const char *detail) {
    (void)detail;
    if (!is_off(node))
        log_notice("%s: %s is unnecessary; each layer is sharded on its own",
                   import_where(import, node), node->key);
}

static void refuse(const Import *import, const Node *node, const char *feature) {
    if (!is_off(node) && !is_word(node, "1"))
        import_reject(import, node, "%s is not supported; remove the key", feature);
}

static void read_precision(const Import *import, const Node *node, const char *key) {
    if (is_off(node))
        import_text(import, key, node, "fp32");
    else if (choose(import, node, (const char *const[]){"no", "fp16", "bf16", "fp8", NULL}) >= 0)
        import_node(import, key, node);
}

static void read_processes(const Import *import, const Node *node, const char *key) {
    if (!is_word(node, "-1"))
        import_node(import, key, node);
}

static void read_gpu_ids(const Import *import, const Node *node, const char *key) {
    const char *machines = node_text(import->root, "num_machines");
    Text ids = {0};
    text_printf(&ids, "%s", node->text);
    NODE_FOR_EACH(id, node)
        text_printf(&ids, "%s%s", ids.length ? "," : "", id->text);
    bool picks = ids.length && strcasecmp(ids.data, "all") != 0 && strcmp(ids.data, "[all]") != 0;
    if (picks && machines && strcmp(machines, "1") != 0)
        import_reject(import, node, "on several machines give all, and pick GPUs with `include`");
    else if (picks)
        import_text(import, key, node, "localhost:%s", ids.data);
    text_free(&ids);
}

static void read_launcher(const Import *import, const Node *node, const char *key) {
    // Two leave it to the user to start a command on each machine, and neox is not built on MPICH.
    if (is_word(node, "standard") || is_word(node, "nossh") || is_word(node, "mpich"))
        no_effect(import, node, NULL);
    else
        import_node(import, key, node);
}

// clang-format off
static const Row top_rows[] = {
    {"compute_environment", read_elsewhere}, {"distributed_type", read_elsewhere},
    {"mixed_precision", read_precision, "precision"},
    {"fp16", if_true, "precision=fp16"},
    {"use_cpu", if_true, "device=cpu"},
    {"num_processes", read_processes, "global_num_gpus"},
    {"num_machines", copy, "num_nodes"},
    {"gpu_ids", read_gpu_ids, "include"},
    {"machine_rank", no_effect}, {"main_process_ip", no_effect}, {"main_process_port", no_effect},
    {"main_training_function", no_effect}, {"rdzv_backend", no_effect}, {"same_network", no_effect},
    {"debug", no_effect}, {"enable_cpu_affinity", no_effect}, {"dynamo_backend", no_effect},
    {"dynamo_config", no_effect}, {"fp8_config", no_effect}, {"ipex_config", no_effect},
    {"downcast_bf16", no_effect}, {"tpu_name", no_effect}, {"tpu_zone", no_effect},
    {"tpu_use_cluster", no_effect}, {"tpu_use_sudo", no_effect}, {"tpu_vm", no_effect},
    {"tpu_env", no_effect}, {"command_file", no_effect}, {"commands", no_effect}, {0}};

static const Row fsdp_rows[] = {
    {"version", read_elsewhere}, {"sharding_strategy", read_elsewhere},
    {"reshard_after_forward", read_elsewhere},
    {"offload_params", if_true, "zero_optimization.cpu_offload=true"},
    {"activation_checkpointing", if_true, "checkpoint_activations=true"},
    {"auto_wrap_policy", unnecessary}, {"transformer_layer_cls_to_wrap", unnecessary},
    {"min_num_params", unnecessary},
    {"backward_prefetch", no_effect}, {"backward_prefetch_policy", no_effect},
    {"forward_prefetch", no_effect}, {"state_dict_type", no_effect}, {"use_orig_params", no_effect},
    {"cpu_ram_efficient_loading", no_effect}, {"sync_module_states", no_effect},
    {"activation_checkpointing_offload", no_effect}, {"ignored_modules", no_effect},
    {"limit_all_gathers", no_effect}, {0}};

static const Row deepspeed_rows[] = {
    {"config_file", read_elsewhere},
    {"zero_stage", copy, "zero_optimization.stage"},
    {"gradient_accumulation_steps", copy, "gradient_accumulation_steps"},
    {"gradient_clipping", copy, "gradient_clipping"},
    {"offload_optimizer_device", copy, "zero_optimization.offload_optimizer.device"},
    {"hostfile", copy, "hostfile"},
    {"inclusion_filter", copy, "include"},
    {"exclusion_filter", copy, "exclude"},
    {"multinode_launcher", read_launcher, "launcher"},
    {"moe_layer_cls_names", no_effect},
    {"offload_param_device", no_effect}, {"offload_param_nvme_path", no_effect},
    {"offload_optimizer_nvme_path", no_effect}, {"zero3_init_flag", no_effect},
    {"zero3_save_16bit_model", no_effect}, {0}};

static const Row megatron_rows[] = {
    {"tp_degree", copy, "model_parallel_size"},
    {"pp_degree", copy, "pipe_parallel_size"},
    {"num_micro_batches", copy, "gradient_accumulation_steps"},
    {"gradient_clipping", copy, "gradient_clipping"},
    {"attention_dropout", copy, "attention_dropout"},
    {"hidden_dropout", copy, "hidden_dropout"},
    {"sequence_parallelism", if_true, "sequence_parallel=true"},
    {"recompute_activations", if_true, "checkpoint_activations=true"},
    {"recompute_num_layers", copy, "checkpoint_num_layers"},
    {"use_distributed_optimizer", if_true, "zero_optimization.stage=1"},
    {"optimizer_cpu_offload", if_true, "zero_optimization.cpu_offload=true"},
    {"no_load_optim", if_true, "no_load_optim=true"},
    {"eod_mask_loss", if_true, "eod_mask_loss=true"},
    {"use_rotary_position_embeddings", if_true, "pos_emb=rotary"},
    {"context_parallel_size", unless_one, "context_parallel_size"},
    {"expert_model_parallel_size", unless_one, "moe_expert_parallel_size"},
    {"expert_tensor_parallel_size", no_effect}, {"use_custom_fsdp", no_effect},
    {"no_save_optim", no_effect}, {"overlap_cpu_optimizer_d2h_h2d", no_effect},
    {"use_precision_aware_optimizer", no_effect}, {"decoder_last_pipeline_num_layers", no_effect},
    {"recompute_granularity", no_effect}, {"recompute_method", no_effect},
    {"attention_backend", no_effect}, {"attention_softmax_in_fp32", no_effect},
    {"calculate_per_token_loss", no_effect}, {0}};

static const Row parallelism_rows[] = {
    {"dp_replicate_size", read_elsewhere}, {"dp_shard_size", read_elsewhere},
    {"tp_size", copy, "model_parallel_size"},
    {"cp_size", copy, "context_parallel_size"},
    {"sp_size", refuse, "sp_size (use cp_size, which is Ulysses here)"},
    {"cp_backend", no_effect}, {"cp_comm_strategy", no_effect}, {"sp_backend", no_effect},
    {"sp_seq_length", no_effect}, {"sp_seq_length_is_variable", no_effect},
    {"sp_attn_implementation", no_effect}, {0}};

static const Row mpirun_rows[] = {{"hostfile", copy, "hostfile"}, {"ccl", no_effect}, {0}};
// clang-format on

typedef struct {
    const char *name;
    const char *prefix; // its keys may have it or not
    const char *type;   // the distributed_type that it is for; NULL for any
    const Row *rows;
} Section;

static const Section top = {"", "", NULL, top_rows};
static const Section fsdp = {"fsdp_config", "fsdp_", "FSDP", fsdp_rows};
static const Section deepspeed = {"deepspeed_config", "deepspeed_", "DEEPSPEED", deepspeed_rows};
static const Section megatron = {"megatron_lm_config", "megatron_lm_", "MEGATRON_LM",
                                 megatron_rows};
static const Section parallelism = {"parallelism_config", "parallelism_config_", NULL,
                                    parallelism_rows};
static const Section mpirun = {"mpirun_config", "mpirun_", NULL, mpirun_rows};
static const Section *const sections[] = {&fsdp, &deepspeed, &megatron, &parallelism, &mpirun};

static const char *without_prefix(const Section *section, const char *key) {
    return key + (string_starts_with(key, section->prefix) ? strlen(section->prefix) : 0);
}

// A null node if it is absent.
static const Node *find_setting(const Import *import, const Section *section, const char *name) {
    const Node *map = node_child(import->root, section->name);
    NODE_FOR_EACH(entry, map)
        if (entry->key && strcmp(without_prefix(section, entry->key), name) == 0)
            return entry;
    return node_child(map, name);
}

static const Row *find_row(const Section *section, const char *key) {
    for (const Row *row = section->rows; row->name; row++)
        if (strcmp(row->name, without_prefix(section, key)) == 0)
            return row;
    return NULL;
}

static void reject_unknown(const Import *import, const Section *section, const Node *entry) {
    const char *names[64], *name = without_prefix(section, entry->key);
    size_t count = 0;
    for (; count < COUNT_OF(names) && section->rows[count].name; count++)
        names[count] = section->rows[count].name;
    const char *nearest = string_nearest(name, names, count);
    for (size_t i = 0; section == &top && i < COUNT_OF(sections); i++) {
        if (find_row(sections[i], entry->key)) {
            import_reject(import, entry, "indent it under %s", sections[i]->name);
            return;
        }
    }
    if (nearest)
        import_reject(import, entry, "Accelerate has no such key; did you mean %.*s%s?",
                      (int)(name - entry->key), entry->key, nearest);
    else
        import_reject(import, entry, "that is no key of Accelerate's that we know; remove it");
}

static bool applies(const Import *import, const Section *section) {
    return !section->type || is_word(node_child(import->root, "distributed_type"), section->type);
}

// `accelerate config` writes empty text for a question that got no answer.
static void read_setting(const Import *import, const Section *section, const Node *entry) {
    const Row *row = find_row(section, entry->key);
    bool is_blank = entry->kind == NODE_NULL || (entry->kind == NODE_SCALAR && !entry->text[0]);
    if (row && !is_blank)
        row->read(import, entry, row->detail);
    else if (!row && section == &top && (key_find(entry->key) || key_find_within(entry->key)))
        import_node(import, entry->key, entry);
    else if (!row)
        reject_unknown(import, section, entry);
}

static void read_entry(const Import *import, const Node *entry) {
    const Section *section = NULL;
    for (size_t i = 0; i < COUNT_OF(sections); i++)
        section = strcmp(entry->key, sections[i]->name) == 0 ? sections[i] : section;
    if (!section)
        read_setting(import, &top, entry);
    else if (!applies(import, section) || is_off(entry))
        no_effect(import, entry, NULL);
    else if (entry->kind != NODE_MAP)
        import_reject(import, entry, "give a map of keys");
    else
        NODE_FOR_EACH(setting, entry)
            read_setting(import, section, setting);
}

// FSDP2 says with a boolean what FSDP1 says with a strategy, by name or by its number from 1.
static void read_sharding(const Import *import, const Node *type) {
    static const char *const strategies[] = {"FULL_SHARD",   "SHARD_GRAD_OP",      "NO_SHARD",
                                             "HYBRID_SHARD", "HYBRID_SHARD_ZERO2", NULL};
    static const int stages[] = {3, 2, 0, 3, 2};
    const Node *strategy = find_setting(import, &fsdp, "sharding_strategy");
    const Node *reshard = find_setting(import, &fsdp, "reshard_after_forward");
    bool is_fsdp2 = is_word(find_setting(import, &fsdp, "version"), "2"), on;
    if (reshard->kind != NODE_NULL && (is_fsdp2 || strategy->kind == NODE_NULL))
        strategy = reshard;
    const char *text = strategy->text;
    int index = strategy->kind == NODE_NULL                    ? 0
                : text[0] >= '1' && text[0] <= '5' && !text[1] ? text[0] - '1'
                : strategy == reshard && parse_bool(text, &on)
                    ? !on
                    : choose(import, strategy, strategies);
    if (index < 0)
        return;
    import_text(import, "zero_optimization.stage", strategy->kind == NODE_NULL ? type : strategy,
                "%d", stages[index]);
    if (string_starts_with(strategies[index], "HYBRID"))
        import->draft->shards_by_machine = true;
}

static int64_t read_size(const Import *import, const char *name) {
    const Node *node = find_setting(import, &parallelism, name);
    double size = 1;
    if (node->kind == NODE_NULL || (parse_number(node->text, &size) && size >= 1 && size <= 65536 &&
                                    size == (double)(int64_t)size))
        return (int64_t)size;
    import_reject(import, node, "give a whole number from 1 to 65536");
    return 1;
}

static void read_mesh(const Import *import) {
    int64_t replicas = read_size(import, "dp_replicate_size");
    int64_t shards = read_size(import, "dp_shard_size");
    int64_t context = read_size(import, "cp_size"); // whose ranks FSDP shards across too
    const Node *mesh = node_child(import->root, parallelism.name);
    if (replicas > 1)
        import_text(import, "zero_optimization.mics_shard_size", mesh, "%" PRId64,
                    shards * context);
    if (replicas * shards > 1)
        import_text(import, "global_num_gpus", mesh, "%" PRId64,
                    replicas * shards * read_size(import, "tp_size") * context);
}

// Accelerate looks in the working folder. A pair of files that was copied is found too.
static void read_linked_file(const Import *import, Node *linked) {
    const Node *node = find_setting(import, &deepspeed, "config_file");
    if (is_off(node))
        return;
    int folder_length = (int)(basename(import->path) - import->path);
    const char *beside = config_keep(
        import->draft->config, string_format("%.*s%s", folder_length, import->path, node->text));
    const char *path = !path_exists(node->text) && path_exists(beside) ? beside : node->text;
    Error error;
    if (!tree_read(path, linked, &error))
        import_reject(import, node, "%s", error.message);
    else if (linked->kind != NODE_MAP)
        import_reject(import, node, "that file is not a JSON object");
    else
        deepspeed_import(&(Import){import->draft, path, linked});
}

// False if nothing else in the file can be made sense of.
static bool read_type(const Import *import) {
    static const char *const types[] = {"NO",        "MULTI_CPU",   "MULTI_GPU", "FSDP",
                                        "DEEPSPEED", "MEGATRON_LM", NULL};
    const Node *environment = node_child(import->root, "compute_environment");
    const Node *type = node_child(import->root, "distributed_type");
    if (environment->kind != NODE_NULL &&
        choose(import, environment, (const char *const[]){"LOCAL_MACHINE", NULL}) < 0)
        return false;
    if (is_word(type, "TPU") || is_word(type, "XLA")) {
        import_reject(import, type,
                      "XLA is Accelerate's current name for TPU, and neox has no such back end; "
                      "give MULTI_GPU or MULTI_CPU");
        return false;
    }
    if (type->kind == NODE_NULL) {
        draft_problem(import->draft, "%s: distributed_type is missing; give one, such as MULTI_GPU",
                      import->path);
        return false;
    }
    if (!is_off(type) && choose(import, type, types) < 0)
        return false;
    if (is_word(type, "MULTI_CPU"))
        import_text(import, "device", type, "cpu");
    if (is_off(type) && !node_text(import->root, "num_processes"))
        import_text(import, "global_num_gpus", type, "1");
    if (is_word(type, "FSDP"))
        read_sharding(import, type);
    return true;
}

bool accelerate_recognize(const Node *root) {
    return node_child(root, "compute_environment")->key ||
           node_child(root, "distributed_type")->key;
}

void accelerate_import(const Import *import, Node *linked) {
    if (!read_type(import))
        return;
    NODE_FOR_EACH(entry, import->root)
        if (!draft_is_full(import->draft))
            read_entry(import, entry);
    read_mesh(import);
    if (applies(import, &deepspeed))
        read_linked_file(import, linked);
}
