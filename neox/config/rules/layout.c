// How a run's ranks are arranged, and how the batch is shared among them. config/layout.h finds
// the faults; this says which key to blame, and the way out.
#include <inttypes.h>

#include "config/layout.h"
#include "config/rules/rules.h"

enum {
    LISTED_LAYOUTS = 12
};

static const char global_key[] = "train_batch_size", micro_key[] = "train_micro_batch_size_per_gpu",
                  steps_key[] = "gradient_accumulation_steps",
                  context_key[] = "context_parallel_size",
                  experts_key[] = "moe_expert_parallel_size";

static bool has_fault(const Draft *draft, LayoutFault fault) {
    return layout_faults(draft->config) & fault;
}

// The caller frees the text.
static Text list_layouts(const Config *config) {
    int64_t ranks = config->parallel.global_num_gpus / config->parallel.context_parallel_size;
    Text text = {0};
    int listed = 0;
    for (int64_t shared = 1; shared <= ranks; shared++) {
        if (ranks % shared)
            continue;
        for (int64_t stages = 1; stages <= min_i64(shared, layout_max_chunks(&config->model));
             stages++)
            if (shared % stages == 0 && layout_sizes_fit(config, shared / stages, stages) &&
                listed++ < LISTED_LAYOUTS)
                text_printf(&text,
                            "\n    model_parallel_size: %" PRId64 ", pipe_parallel_size: %" PRId64
                            "  (data parallel %" PRId64 ")",
                            shared / stages, stages, ranks / shared);
    }
    if (!listed)
        text_printf(&text, "\n    none; change the number of ranks, or the batch size");
    else if (listed > LISTED_LAYOUTS)
        text_printf(&text, "\n    and %d more", listed - LISTED_LAYOUTS);
    return text;
}

static void reject_layout(Draft *draft, const char *key, const char *reason) {
    int64_t ranks = draft->config->parallel.global_num_gpus;
    Text layouts = list_layouts(draft->config);
    draft_reject(draft, key, "%s. Layouts that fit %" PRId64 " rank%s:%s", reason, ranks,
                 ranks == 1 ? "" : "s", layouts.data);
    text_free(&layouts);
}

// Returns the number of data-parallel ranks, or 0 after a problem.
static int64_t check_layout(Draft *draft, const char *ranks_origin) {
    const ParallelConfig *parallel = &draft->config->parallel;
    const ModelConfig *model = &draft->config->model;
    int64_t tensor = parallel->model_parallel_size, stages = parallel_stages(parallel);
    int64_t parts = stages * parallel->virtual_pipe_size, max_parts = layout_max_chunks(model);
    const char *key = NULL;
    Text reason = {0};
    if (has_fault(draft, LAYOUT_SPLITS_RANKS)) {
        key = parallel->global_num_gpus % tensor              ? "model_parallel_size"
              : parallel->global_num_gpus % (tensor * stages) ? "pipe_parallel_size"
                                                              : context_key;
        text_printf(&reason,
                    "model_parallel_size * pipe_parallel_size%s is %" PRId64
                    ", which does not divide the ranks (%" PRId64 ", %s)",
                    parallel->context_parallel_size > 1 ? " * context_parallel_size" : "",
                    parallel_replica_size(parallel), parallel->global_num_gpus, ranks_origin);
    } else if (has_fault(draft, LAYOUT_SPLITS_HEADS)) {
        key = "model_parallel_size";
        const char *heads =
            is_given(draft, "num_kv_heads") ? "num_kv_heads" : "num_attention_heads";
        text_printf(&reason, "it must divide %s (%" PRId64 ", %s)", heads, model->num_kv_heads,
                    where(draft, heads));
    } else if (has_fault(draft, LAYOUT_EMPTY_CHUNK)) {
        key = stages > max_parts ? "pipe_parallel_size" : "virtual_pipe_size";
        text_printf(&reason,
                    "that makes %" PRId64 " parts, but num_layers (%" PRId64
                    ", %s) and the output layer can fill only %" PRId64,
                    parts, model->num_layers, where(draft, "num_layers"), max_parts);
    }
    if (key)
        reject_layout(draft, key, reason.data);
    text_free(&reason);
    return key ? 0 : parallel_replicas(parallel);
}

static void derive_batch(Draft *draft, int64_t data) {
    if (!is_valid(draft, global_key) || !is_valid(draft, micro_key) || !is_valid(draft, steps_key))
        return;
    const TrainingConfig *training = &draft->config->training;
    int64_t global = training->train_batch_size, micro = training->train_micro_batch_size_per_gpu;
    int64_t steps = training->gradient_accumulation_steps;
    Text reason = {0};
    if (!has_fault(draft, LAYOUT_SPLITS_BATCH)) {
        if (!steps)
            derive(draft, steps_key, global && micro ? global / micro / data : 1,
                   global && micro ? "train_batch_size / micro-batch / data ranks"
                                   : "one micro-batch a step",
                   global_key);
        steps = max_i64(1, training->gradient_accumulation_steps);
        if (global && !micro)
            derive(draft, micro_key, global / steps / data,
                   "train_batch_size / accumulation steps / data ranks", global_key);
        if (micro && !global)
            derive(draft, global_key, micro * steps * data,
                   "micro-batch * accumulation steps * data ranks", micro_key);
        return;
    }

    if (global % data && !(micro && steps)) { // no micro-batch could mend that
        text_printf(&reason, "give a multiple of the %" PRId64 " data-parallel ranks", data);
        if (micro > 1 || steps > 1)
            text_printf(&reason, " times %s (%" PRId64 ", %s)", micro ? micro_key : steps_key,
                        micro + steps, where(draft, micro ? micro_key : steps_key));
        reject_layout(draft, global_key, reason.data);
        text_free(&reason);
        return;
    }
    const char *key = micro && steps ? global_key : micro ? micro_key : steps_key;
    if (micro && steps)
        text_printf(&reason, "it must equal %s (%" PRId64 ", %s) times %s (%" PRId64 ", %s)",
                    micro_key, micro, where(draft, micro_key), steps_key, steps,
                    where(draft, steps_key));
    else
        text_printf(&reason, "give a divisor of %s (%" PRId64 ", %s)", global_key, global,
                    where(draft, global_key));
    if (data > 1)
        text_printf(&reason, "%s the %" PRId64 " data-parallel ranks",
                    micro && steps ? " times" : " divided by", data);
    if (micro && steps)
        text_printf(&reason, "; remove one of the three");
    if (data > 1)
        reject_layout(draft, key, reason.data);
    else
        draft_reject(draft, key, "%s", reason.data);
    text_free(&reason);
}

static const char *trimming_key(const Config *config) {
    return config->model.train_impl == TRAIN_IMPL_NORMAL ? "curriculum_learning.enabled"
                                                         : "train_impl";
}

static void check_tensor_parallelism(Draft *draft) {
    Config *config = draft->config;
    int64_t tensor = config->parallel.model_parallel_size;
    int64_t tokens = config->training.train_micro_batch_size_per_gpu * config->model.seq_length /
                     config->parallel.context_parallel_size;
    if (has_fault(draft, LAYOUT_SPLITS_MLP))
        draft_reject(draft, "model_parallel_size", "give at most %s width, %" PRId64,
                     model_narrowest_mlp(&config->model) < config->model.ffn_hidden_size
                         ? "an expert's"
                         : "the MLP's",
                     model_narrowest_mlp(&config->model));
    if (has_fault(draft, LAYOUT_SPLITS_MAMBA))
        draft_reject(draft, "model_parallel_size", "give at most mamba_inner_size, %" PRId64,
                     config->model.mamba_inner_size);
    if (has_fault(draft, LAYOUT_SPLITS_NF4_BLOCKS) &&
        config->model.mamba_inner_size % (tensor * NF4_BLOCK))
        draft_reject(draft, "model_parallel_size",
                     "with frozen_precision: nf4, each rank's share of mamba_inner_size (%" PRId64
                     ") must be a multiple of %d; lower it, or use bfloat16",
                     config->model.mamba_inner_size, NF4_BLOCK);
    else if (has_fault(draft, LAYOUT_SPLITS_NF4_BLOCKS))
        draft_reject(
            draft, "model_parallel_size",
            "with frozen_precision: nf4, each rank's share of attention's and the MLP's widths "
            "(%" PRId64 " and %" PRId64 ")%s must be a multiple of %d; lower it, or use bfloat16",
            model_attention_width(&config->model), config->model.ffn_hidden_size,
            config->model.moe_num_experts > 1 ? ", and of the experts'," : "", NF4_BLOCK);
    if (tensor == 1)
        note_unused(draft, "sequence_parallel");
    if (has_fault(draft, LAYOUT_SPLITS_TOKENS))
        draft_reject(draft, "sequence_parallel",
                     "a micro-batch's %" PRId64 " tokens do not divide among model_parallel_size "
                     "(%" PRId64 ", %s); remove it, or change seq_length",
                     tokens, tensor, where(draft, "model_parallel_size"));
    else if (has_fault(draft, LAYOUT_MOVES_DROPOUT) && config->parallel.context_parallel_size == 1)
        draft_reject(draft, "sequence_parallel",
                     "with %s (%s) and dropout, model_parallel_size (%" PRId64 ", %s) must "
                     "divide %d, or the masks would depend on the layout; remove it, or set each "
                     "dropout to 0",
                     trimming_key(config), where(draft, trimming_key(config)), tensor,
                     where(draft, "model_parallel_size"), TRIMMED_LENGTH_UNIT);
}

static void check_context_parallelism(Draft *draft) {
    const Config *config = draft->config;
    const ModelConfig *model = &config->model;
    int64_t tensor = config->parallel.model_parallel_size;
    bool has_table = model->pos_emb == POSITION_KIND_RPE;
    if (has_fault(draft, LAYOUT_CONTEXT_LACKS_MODEL))
        draft_reject(draft, context_key,
                     "it does not go with %s (%s); remove it, or use model_parallel_size with "
                     "sequence_parallel",
                     has_table ? "pos_emb: rpe" : "Mamba's blocks",
                     where(draft, has_table ? "pos_emb" : "attention_config"));
    else if (has_fault(draft, LAYOUT_SPLITS_CONTEXT_HEADS))
        draft_reject(draft, context_key,
                     "its ranks share out the heads, so it must divide a tensor rank's %" PRId64
                     " query heads, "
                     "and be a divisor or a multiple of its %" PRId64 " key heads",
                     model->num_attention_heads / tensor, model->num_kv_heads / tensor);
    else if (has_fault(draft, LAYOUT_SPLITS_CONTEXT_TOKENS))
        draft_reject(draft, context_key,
                     "give a divisor of a micro-batch's %" PRId64 " tokens, or change seq_length",
                     config->training.train_micro_batch_size_per_gpu * model->seq_length);
    else if (has_fault(draft, LAYOUT_MOVES_DROPOUT) && config->parallel.context_parallel_size > 1)
        draft_reject(draft, context_key,
                     "with %s (%s) and dropout, the %" PRId64
                     " ranks that share a sequence must divide %d, or the masks "
                     "would depend on the layout; change it, or set each dropout to 0",
                     trimming_key(config), where(draft, trimming_key(config)),
                     layout_token_shares(&config->parallel), TRIMMED_LENGTH_UNIT);
}

static void check_expert_parallelism(Draft *draft) {
    const Config *config = draft->config;
    if (has_fault(draft, LAYOUT_SPLITS_EXPERTS))
        draft_reject(draft, experts_key, "give a divisor of moe_num_experts (%" PRId64 ", %s)",
                     config->model.moe_num_experts, where(draft, "moe_num_experts"));
    else if (has_fault(draft, LAYOUT_SPLITS_EXPERT_GROUPS))
        draft_reject(
            draft, experts_key,
            "its ranks are among the data-parallel ones, so give a divisor of those %" PRId64
            ", or add ranks",
            layout_weight_copies(&config->parallel));
}

// Before the batch keys are derived. The bits are those of one size of micro-batch, which therefore
// must not follow from the number of ranks.
static void derive_invariance(Draft *draft) {
    Config *config = draft->config;
    if (!config->parallel.layout_invariant)
        return;
    if (config->parallel.communication_data_type != PRECISION_FP32)
        draft_reject(draft, "communication_data_type",
                     "with layout_invariant (%s) gradients travel in fp32; remove one of the two",
                     where(draft, "layout_invariant"));
    if (!config->hardware.deterministic)
        draft_reject(draft, "deterministic",
                     "layout_invariant (%s) needs it to be true; remove one of the two",
                     where(draft, "layout_invariant"));
    if (!is_valid(draft, global_key) || !is_valid(draft, micro_key))
        return;
    if (!config->training.train_batch_size && config->training.train_micro_batch_size_per_gpu)
        draft_reject(draft, "layout_invariant",
                     "give %s too, or the global batch would change with the number of ranks",
                     global_key);
    if (!config->training.train_batch_size || config->training.train_micro_batch_size_per_gpu)
        return;
    if (config->training.gradient_accumulation_steps)
        draft_reject(draft, steps_key,
                     "with layout_invariant (%s), give %s in its place, or the micro-batch would "
                     "change with the number of ranks",
                     where(draft, "layout_invariant"), micro_key);
    else
        derive(draft, micro_key, 1, "the same on any number of ranks", "layout_invariant");
}

// The data-parallel ranks of one machine. num_nodes is used, and not the hosts, so that a
// launcher's ranks all come to the same answer.
static void derive_hybrid_sharding(Draft *draft, int64_t data) {
    static const char key[] = "zero_optimization.mics_shard_size";
    const Config *config = draft->config;
    if (!draft->shards_by_machine || is_given(draft, key) || !config->parallel.zero_stage)
        return;
    int64_t on_each = config->parallel.global_num_gpus / max_i64(config->launch.num_nodes, 1);
    int64_t size = max_i64(1, on_each / config->parallel.model_parallel_size);
    while (data % size)
        size--;
    derive(draft, key, size, "FSDP's hybrid sharding, within each of num_nodes", "global_num_gpus");
}

static void check_zero_bubble(Draft *draft) {
    if (parallel_stages(&draft->config->parallel) == 1)
        note_unused(draft, "zero_bubble");
    else if (has_fault(draft, LAYOUT_ZERO_BUBBLE_INTERLEAVED))
        draft_reject(draft, "zero_bubble",
                     "remove it, or virtual_pipe_size: they are two schedules");
    else if (has_fault(draft, LAYOUT_ZERO_BUBBLE_RECOMPUTED))
        draft_reject(draft, "zero_bubble",
                     "remove it, or checkpoint_activations: it needs the activations kept");
}

void derive_layout(Draft *draft, ConfigPurpose purpose) {
    ParallelConfig *parallel = &draft->config->parallel;
    if (parallel->offload_device == OFFLOAD_DEVICE_CPU && !parallel->cpu_offload) {
        parallel->cpu_offload = true;
        mark_derived(draft, "zero_optimization.cpu_offload", "offload_optimizer.device");
    }
    if (has_fault(draft, LAYOUT_INTERLEAVES_ONE_STAGE)) {
        draft_reject(draft, "virtual_pipe_size", "remove it, or give pipe_parallel_size 2 or more");
        return;
    }
    const char *ranks_origin = derive_placement(draft, purpose);
    int64_t data =
        ranks_origin && parallel->global_num_gpus ? check_layout(draft, ranks_origin) : 0;
    if (data && purpose_reads_batches(draft, purpose)) {
        derive_invariance(draft);
        derive_batch(draft, data);
    }
    if (data)
        derive_hybrid_sharding(draft, layout_weight_copies(parallel));
    if (parallel->zero_stage == 0)
        note_unused(draft, "zero_optimization.mics_shard_size");
    else if (data && has_fault(draft, LAYOUT_SPLITS_REPLICAS))
        draft_reject(draft, "zero_optimization.mics_shard_size",
                     "give a divisor of the %" PRId64 " data-parallel ranks, or remove it",
                     layout_weight_copies(parallel));
    if (parallel->zero_stage < 2 || parallel->layout_invariant)
        note_unused(draft, "zero_optimization.max_live_gradients");
    if (parallel->zero_stage < 3) {
        note_unused(draft, "zero_optimization.stage3_max_live_parameters");
        note_unused(draft, "zero_optimization.stage3_max_reuse_distance");
    }
    check_tensor_parallelism(draft);
    check_context_parallelism(draft);
    check_expert_parallelism(draft);
    check_zero_bubble(draft);
}
