// What the model's keys require of each other, and the sizes that follow from them.
#include <inttypes.h>

#include "base/log.h"
#include "config/rules/rules.h"

enum {
    MAX_HEAD_CHANNELS = 1 << 20, // of all the heads together
    MAX_SPARSE_BLOCKS = 1 << 14, // in a sample; a layout has the square of this
    USUAL_LENGTH = 2048,
};

static void derive_heads(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    int64_t heads = model->num_attention_heads, hidden = model->hidden_size;
    if (!heads)
        return;
    if (!is_given(draft, "num_kv_heads"))
        derive(draft, "num_kv_heads", heads, "num_attention_heads", "num_attention_heads");
    else if (model->num_kv_heads && heads % model->num_kv_heads)
        draft_reject(draft, "num_kv_heads",
                     "give a divisor of num_attention_heads (%" PRId64 ", %s)", heads,
                     where(draft, "num_attention_heads"));
    else if (model->num_kv_heads && model->num_kv_heads < heads && model->use_qk_layernorm)
        draft_reject(
            draft, "use_qk_layernorm",
            "queries and keys share its parameters, so it needs as many of each; remove it, "
            "or num_kv_heads (%s)",
            where(draft, "num_kv_heads"));

    if (model->head_dim * heads > MAX_HEAD_CHANNELS)
        draft_reject(draft, "head_dim", "the heads may have %d channels in all; lower it",
                     MAX_HEAD_CHANNELS);
    if (is_given(draft, "head_dim") || !hidden)
        return;
    if (hidden % heads)
        draft_reject(draft, "num_attention_heads",
                     "give a divisor of hidden_size (%" PRId64 ", %s)", hidden,
                     where(draft, "hidden_size"));
    else
        derive(draft, "head_dim", hidden / heads, "hidden_size / num_attention_heads",
               "hidden_size");
}

static void check_positions(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    int64_t rows = model->max_position_embeddings;
    bool is_fixed = draft->config->record->has_parent && model->pos_emb == POSITION_KIND_LEARNED;
    bool is_unbounded = model_is_pure_mamba(model) && model->pos_emb == POSITION_KIND_NONE;
    if (is_unbounded)
        note_unused(draft, "max_position_embeddings");
    if (rows && model->seq_length > rows && !is_unbounded)
        draft_reject(draft, "seq_length", "%s max_position_embeddings (%" PRId64 ", %s)",
                     is_fixed ? "give at most the loaded model's" : "lower it, or raise", rows,
                     where(draft, "max_position_embeddings"));
    else if (model->pos_emb != POSITION_KIND_LEARNED)
        note_unused(draft, "opt_pos_emb_offset");
    else if (rows && max_i64(model->seq_length, 1) + model->opt_pos_emb_offset > rows)
        draft_reject(draft, "opt_pos_emb_offset",
                     "it and seq_length must together fit in max_position_embeddings (%" PRId64
                     ", %s); lower one, or raise that",
                     rows, where(draft, "max_position_embeddings"));

    if (model->pos_emb == POSITION_KIND_SINUSOIDAL && model->hidden_size % 2)
        draft_reject(draft, "hidden_size", "sinusoidal positions need an even number");
    if (model->pos_emb != POSITION_KIND_RPE && model->pos_emb != POSITION_KIND_ALIBI)
        note_unused(draft, "apply_query_key_layer_scaling");
    if (model->pos_emb != POSITION_KIND_RPE) {
        note_unused(draft, "rpe_num_buckets");
        note_unused(draft, "rpe_max_distance");
    } else if (model->rpe_max_distance <= model->rpe_num_buckets / 2) {
        draft_reject(draft, "rpe_max_distance",
                     "give more than half of rpe_num_buckets (%" PRId64 ", %s)",
                     model->rpe_num_buckets, where(draft, "rpe_num_buckets"));
    } else if (model_has_attention(model, ATTENTION_KIND_FLASH) && !draft->is_stored) {
        log_warning("%s: as in GPT-NeoX, flash layers do not use pos_emb rpe; make them global",
                    where(draft, "attention_config"));
    }
}

static void check_attention(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    if (model->qk_norm != QK_NORM_KIND_NONE && model->use_qk_layernorm)
        draft_reject(draft, "qk_norm", "remove it, or use_qk_layernorm (%s)",
                     where(draft, "use_qk_layernorm"));
    if (model->attn_logit_softcapping > 0 &&
        (model->pos_emb == POSITION_KIND_ALIBI || model->pos_emb == POSITION_KIND_RPE))
        draft_reject(draft, "attn_logit_softcapping",
                     "it does not go with a bias on the scores; remove it, or change pos_emb (%s)",
                     where(draft, "pos_emb"));
    if (model->use_bias_in_attn_linear)
        note_unused(draft, "add_qkv_bias");
    if (!model->sliding_window_width && !model->rope_local_base_freq)
        note_unused(draft, "layer_types");
}

static void check_block(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    const char *other_block = model->post_norm ? "post_norm" : "gpt_j_residual";
    if (model->norm_placement != NORM_PLACEMENT_PRE && (model->post_norm || model->gpt_j_residual))
        draft_reject(draft, "norm_placement", "remove it, or %s (%s)", other_block,
                     where(draft, other_block));
    if (model->norm == NORM_KIND_NON_PARAMETRIC_LAYERNORM)
        note_unused(draft, "zero_centered_gamma");
    if (model->norm != NORM_KIND_LAYERNORM && model->norm != NORM_KIND_NON_PARAMETRIC_LAYERNORM)
        note_unused(draft, "layernorm_epsilon");
    if (model->norm != NORM_KIND_RMSNORM)
        note_unused(draft, "rms_norm_epsilon");
    if (model->norm != NORM_KIND_SCALENORM)
        note_unused(draft, "scalenorm_epsilon");
    if (model->activation != ACTIVATION_KIND_GELU)
        note_unused(draft, "bias_gelu_fusion");
    if (!model->gpt_j_residual)
        note_unused(draft, "gpt_j_tied");
    else if (model->post_norm)
        draft_reject(draft, "post_norm",
                     "it needs sequential blocks; remove it, or gpt_j_residual (%s)",
                     where(draft, "gpt_j_residual"));
}

static void note_unused_sparsity(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    bool local = model_has_attention(model, ATTENTION_KIND_LOCAL);
    bool fixed = model_has_attention(model, ATTENTION_KIND_SPARSE_FIXED);
    bool variable = model_has_attention(model, ATTENTION_KIND_SPARSE_VARIABLE);
    bool bigbird = model_has_attention(model, ATTENTION_KIND_BIGBIRD);
    bool longformer = model_has_attention(model, ATTENTION_KIND_BSLONGFORMER);
    const struct {
        const char *key;
        bool used;
    } keys[] = {
        {"sparsity_config.block", local || fixed || variable || bigbird || longformer},
        {"sparsity_config.different_layout_per_head", fixed || variable || bigbird},
        {"sparsity_config.num_local_blocks", local || fixed},
        {"sparsity_config.num_sliding_window_blocks",
         bigbird || longformer || (local && !model->num_local_blocks)},
        {"sparsity_config.num_global_blocks", fixed || bigbird},
        {"sparsity_config.num_different_global_patterns", fixed},
        {"sparsity_config.local_window_blocks", variable},
        {"sparsity_config.global_block_indices", variable || longformer},
        {"sparsity_config.global_block_end_indices", variable || longformer},
        {"sparsity_config.num_random_blocks", variable || bigbird},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (!keys[i].used)
            note_unused(draft, keys[i].key);
    if (keys[0].used && divide_up(model->seq_length, model->sparse_block) > MAX_SPARSE_BLOCKS)
        draft_reject(draft, "sparsity_config.block", "a sample may have %d blocks; raise it",
                     MAX_SPARSE_BLOCKS);
}

static void check_sparsity(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    note_unused_sparsity(draft);
    int64_t window = model_fixed_window(model);
    if (model_has_attention(model, ATTENTION_KIND_SPARSE_FIXED)) {
        if (model->num_global_patterns * model->num_global_blocks > window)
            draft_reject(draft,
                         model->num_global_patterns > 1
                             ? "sparsity_config.num_different_global_patterns"
                             : "sparsity_config.num_global_blocks",
                         "the global blocks of all the patterns must fit in a window of %" PRId64
                         "; lower it, or raise num_local_blocks",
                         window);
        else if (model->num_global_patterns > 1 && !model->layout_per_head)
            draft_reject(draft, "sparsity_config.num_different_global_patterns",
                         "remove it, or set different_layout_per_head");
    }
    if (model_has_attention(model, ATTENTION_KIND_SPARSE_VARIABLE) &&
        !model->local_window_blocks.count)
        draft_reject(draft, "sparsity_config.local_window_blocks", "give one size or more");
    IntList starts = model->global_block_indices, ends = model->global_block_ends;
    bool paired = ends.count == starts.count;
    for (int64_t i = 0; paired && i < ends.count; i++)
        paired = ends.items[i] > starts.items[i];
    if (ends.count && !paired)
        draft_reject(draft, "sparsity_config.global_block_end_indices",
                     "give a larger number for each of the %" PRId64 " in global_block_indices",
                     starts.count);
}

// GPT-NeoX rounds a gated MLP's two matrices separately. Returns 0 if they then do not fit.
static int64_t gated_width(int64_t nominal, int64_t multiple) {
    int64_t rows = 2 * nominal / 3, width = round_up(rows / 2, multiple);
    return round_up(rows, 2 * multiple) == 2 * width ? width : 0;
}

static void derive_mlp_width(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    if (!model->hidden_size)
        return;
    const char *source = "hidden_size", *rule = "4 * hidden_size, up to mlp_multiple_of";
    int64_t nominal = 4 * model->hidden_size;
    if (model->intermediate_size) {
        source = "intermediate_size";
        rule = "intermediate_size, up to mlp_multiple_of";
        nominal = model->intermediate_size;
    } else if (model->expansion_factor > 0) {
        source = "expansion_factor";
        rule = "expansion_factor * hidden_size, up to mlp_multiple_of";
        nominal = (int64_t)(model->expansion_factor * (double)model->hidden_size);
    }
    bool is_llama = model->mlp_type == MLP_TYPE_LLAMA;
    bool is_scaled = model_is_gated(model) && !model->te_layernorm_mlp && !is_llama;
    int64_t third = is_scaled ? gated_width(nominal, model->mlp_multiple_of) : 0;
    int64_t width = third ? third : round_up(nominal, model->mlp_multiple_of);
    if (model->te_layernorm_mlp) {
        width = nominal;
        rule = "te_layernorm_mlp, which neither divides nor rounds intermediate_size";
    } else if (is_llama && !model->intermediate_size && model->expansion_factor == 0) {
        width = round_up(8 * model->hidden_size / 3,
                         is_given(draft, "mlp_multiple_of") ? model->mlp_multiple_of : 256);
        rule = "mlp_type llama: 8/3 of hidden_size, up to mlp_multiple_of or 256";
    }
    bool sizes_mamba =
        model_has_attention(model, ATTENTION_KIND_MAMBA) && !is_given(draft, "mamba_inner_size");
    if (!is_given(draft, "ffn_hidden_size")) {
        derive(draft, "ffn_hidden_size", width,
               third ? "gated, so a third of intermediate_size, up to mlp_multiple_of" : rule,
               source);
        bool is_used = model_sparse_blocks(model) < model->num_layers ||
                       !is_given(draft, "moe_ffn_hidden_size");
        if (is_scaled && !third && is_used)
            log_notice(
                "%s: GPT-NeoX's rule for a gated MLP gives shapes that do not fit here, so %" PRId64
                " is taken as its real width; ffn_hidden_size sets that outright",
                where(draft, source), width);
    } else if (width != model->ffn_hidden_size && !sizes_mamba) {
        note_unused(draft, "intermediate_size");
        note_unused(draft, "expansion_factor");
    }
    if (width != model->ffn_hidden_size || model->te_layernorm_mlp)
        note_unused(draft, "mlp_multiple_of");
}

// Gives a key the value that a module has, whatever the config says.
static void impose(Draft *draft, const char *module, const char *key, bool *field, bool value) {
    if (*field == value)
        return;
    if (is_given(draft, key) && !draft->is_stored)
        log_notice("%s: as in GPT-NeoX, %s makes %s %s", where(draft, module), module, key,
                   value ? "true" : "false");
    *field = value;
    mark_derived(draft, key, module);
}

static void derive_transformer_engine(Draft *draft) {
    static const char mlp[] = "te_layernorm_mlp";
    ModelConfig *model = &draft->config->model;
    if (model->te_mha)
        impose(draft, "te_mha", "use_bias_in_attn_linear", &model->use_bias_in_attn_linear, true);
    if (!model->te_layernorm_mlp)
        return;
    impose(draft, mlp, "use_bias_in_mlp", &model->use_bias_in_mlp, true);
    if (model->gpt_j_residual)
        impose(draft, mlp, "gpt_j_tied", &model->gpt_j_tied, false);
    if (model->activation == ACTIVATION_KIND_GELU)
        impose(draft, mlp, "bias_gelu_fusion", &model->bias_gelu_fusion, true);
    if (model->activation == ACTIVATION_KIND_GEGLU && !draft->is_stored)
        log_notice("%s: geglu uses the exact GELU here, and the tanh form in Transformer Engine",
                   where(draft, mlp));
}

// In this MLP, `activation` named the function of the gate alone.
static void derive_llama_mlp(Draft *draft) {
    static const ActivationKind gated_forms[][2] = {
        {ACTIVATION_KIND_SILU, ACTIVATION_KIND_SWIGLU},
        {ACTIVATION_KIND_GELU, ACTIVATION_KIND_GEGLU},
        {ACTIVATION_KIND_RELU, ACTIVATION_KIND_REGLU},
    };
    ModelConfig *model = &draft->config->model;
    for (size_t i = 0; i < COUNT_OF(gated_forms); i++) {
        if (model->activation == gated_forms[i][0]) {
            model->activation = gated_forms[i][1];
            mark_derived(draft, "activation", "mlp_type");
        }
    }
    if (!model_is_gated(model))
        draft_reject(draft, "activation", "with mlp_type llama (%s), give silu, gelu or relu",
                     where(draft, "mlp_type"));
    if (model->te_layernorm_mlp)
        draft_reject(draft, "te_layernorm_mlp", "remove it, or mlp_type (%s)",
                     where(draft, "mlp_type"));
    impose(draft, "mlp_type", "use_bias_in_mlp", &model->use_bias_in_mlp, false);
}

// A model of Mamba blocks alone has no heads and no MLP, and tells positions apart by itself.
static void derive_pure_mamba(Draft *draft) {
    // clang-format off
    static const char *const unused[] = {
        "num_attention_heads", "num_kv_heads", "head_dim", "use_bias_in_attn_linear", "add_qkv_bias",
        "use_qk_layernorm", "qk_norm", "sliding_window_width", "layer_types", "te_mha",
        "query_pre_attn_scalar", "attn_logit_softcapping", "attention_dropout", "gpt_j_residual",
        "ffn_hidden_size", "mlp_multiple_of", "mlp_type", "activation", "use_bias_in_mlp",
        "te_layernorm_mlp"};
    // clang-format on
    ModelConfig *model = &draft->config->model;
    for (size_t i = 0; i < COUNT_OF(unused); i++)
        note_unused(draft, unused[i]);
    model->num_attention_heads = model->num_kv_heads = model->head_dim = model->ffn_hidden_size = 0;

    // A loaded model leaves out what it has at the default, and has decided all the same.
    bool is_chosen = is_given(draft, "pos_emb") || draft->parent.record;
    if (model->pos_emb != POSITION_KIND_NONE && model->pos_emb != POSITION_KIND_SINUSOIDAL &&
        !(model->pos_emb == POSITION_KIND_LEARNED && is_chosen)) {
        note_unused(draft, "pos_emb");
        model->pos_emb = POSITION_KIND_NONE;
        mark_derived(draft, "pos_emb", "no block has attention");
    }
    if (!is_given(draft, "max_position_embeddings"))
        derive(draft, "max_position_embeddings",
               model->seq_length ? model->seq_length : USUAL_LENGTH, "seq_length, or 2048",
               "seq_length");
}

void derive_model(Draft *draft) {
    const ModelConfig *model = &draft->config->model;
    bool has_transformer_blocks = !model_is_pure_mamba(model);
    if (model->hidden_size && !is_given(draft, "word_embed_proj_dim"))
        derive(draft, "word_embed_proj_dim", model->hidden_size, "hidden_size", "hidden_size");
    if (has_transformer_blocks) {
        if (model->mlp_type == MLP_TYPE_LLAMA)
            derive_llama_mlp(draft);
        derive_transformer_engine(draft);
        derive_heads(draft);
    } else {
        derive_pure_mamba(draft);
    }
    check_positions(draft);
    check_rotary(draft);
    check_attention(draft);
    check_block(draft);
    check_sparsity(draft);
    if (model->intermediate_size && model->expansion_factor > 0)
        draft_reject(draft, "expansion_factor", "remove it, or intermediate_size (%s)",
                     where(draft, "intermediate_size"));
    if (has_transformer_blocks)
        derive_mlp_width(draft);
}
