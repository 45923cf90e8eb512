#include "train/continuity.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

// clang-format off
static const char *const model_keys[] = {
    "num_layers", "hidden_size", "num_attention_heads", "ffn_hidden_size", "padded_vocab_size",
    "max_position_embeddings", "pos_emb", "rotary_pct", "rotary_emb_base", "norm", "activation",
    "gpt_j_residual", "no_weight_tying", "use_bias_in_attn_linear", "use_bias_in_mlp",
    "num_kv_heads", "head_dim", "word_embed_proj_dim", "opt_pos_emb_offset", "rpe_num_buckets",
    "rpe_max_distance", "use_qk_layernorm", "post_norm", "gpt_j_tied", "use_bias_in_final_linear",
    "tokenizer_type", NULL};

static const char *const optimizer_keys[] = {"optimizer.type", "optimizer.params.momentum", NULL};

static const char *const schedule_keys[] = {
    "optimizer.params.lr", "min_lr", "warmup", "lr_decay_iters", "lr_decay_style", NULL};

static const char *const course_keys[] = {
    "seed", "seq_length", "train_batch_size", "train_iters", "data_path", "split",
    "train_data_paths", "train_data_weights", "hidden_dropout", "attention_dropout",
    "bias_gelu_fusion", "layernorm_epsilon", "weight_decay", "gradient_clipping",
    "optimizer.params.betas", "optimizer.params.eps", "optimizer.params.adam_w_mode",
    "rms_norm_epsilon", "scalenorm_epsilon", "attention_config", "sliding_window_width",
    "reset_attention_mask", "apply_query_key_layer_scaling", "z_loss", "rope_scaling.rope_type",
    "rope_scaling.factor", "sparsity_config.block", NULL};
// clang-format on

static const json_t *value_at(const json_t *object, const char *key) {
    for (const char *dot; (dot = strchr(key, '.')); key = dot + 1)
        object = json_object_getn(object, key, dot - key);
    const json_t *value = json_object_get(object, key);
    return value ? value : json_null();
}

// A line for each of the keys that differs.
static Text list_differences(const Config *config, const Config *stored, const char *const *keys) {
    const size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    json_t *now = config_to_json(config), *then = config_to_json(stored);
    Text lines = {0};
    for (; *keys; keys++) {
        if (json_equal(value_at(now, *keys), value_at(then, *keys)))
            continue;
        char *is = json_dumps(value_at(now, *keys), flags);
        char *was = json_dumps(value_at(then, *keys), flags);
        text_printf(&lines, "\n  %s: %s is %s, but was %s", config_where(config, *keys), *keys, is,
                    was);
        free(is);
        free(was);
    }
    json_decref(now);
    json_decref(then);
    return lines;
}

static bool require_same(const Config *config, const Config *stored, const char *const *keys,
                         const char *what, const char *folder, const char *way_out, Error *error) {
    Text lines = list_differences(config, stored, keys);
    bool ok = !lines.length || fail_input(error, "the config's %s is not the one in %s:%s\n%s",
                                          what, folder, lines.data, way_out);
    text_free(&lines);
    return ok;
}

bool continuity_of_model(const Config *config, const Config *stored, const char *folder,
                         Error *error) {
    return require_same(config, stored, model_keys, "model", folder,
                        "Restore those values, or use other save and load folders for a new run",
                        error);
}

bool continuity_of_optimizer(const Config *config, const Config *stored, const char *folder,
                             Error *error) {
    return require_same(config, stored, optimizer_keys, "optimizer", folder,
                        "Restore those values, or set no_load_optim: true to start it afresh",
                        error);
}

bool continuity_of_schedule(Config *config, const Config *stored, const char *folder,
                            Error *error) {
    ScheduleConfig *schedule = &config->schedule;
    if (schedule->use_checkpoint_lr_scheduler) {
        config->optimizer.lr = stored->optimizer.lr;
        *schedule = stored->schedule;
        schedule->use_checkpoint_lr_scheduler = true;
        schedule->override_lr_scheduler = false;
    }
    return schedule->override_lr_scheduler ||
           require_same(config, stored, schedule_keys, "learning-rate schedule", folder,
                        "Set override_lr_scheduler: true to follow the config's, or "
                        "use_checkpoint_lr_scheduler: true to keep the checkpoint's",
                        error);
}

void continuity_report_changes(const Config *config, const Config *stored) {
    Text lines = list_differences(config, stored, course_keys);
    if (lines.length)
        log_warning("from here on this is not the run that was saved:%s", lines.data);
    text_free(&lines);
}
