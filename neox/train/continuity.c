#include "train/continuity.h"

#include "base/log.h"
#include "config/inherit.h"

// clang-format off
static const char *const tokenizer_keys[] = {"tokenizer_type", NULL};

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
    "rope_scaling.factor", "sparsity_config.block", "weight_by_num_documents",
    "weighted_sampler_alpha", "label_data_path", "train_label_data_paths", "eod_mask_loss",
    "pack_impl", "allow_chopped", "train_epochs", NULL};
// clang-format on

static bool require_same(const Config *config, const Config *stored, const char *const *keys,
                         const char *what, const char *folder, const char *way_out, Error *error) {
    Text lines = config_list_differences(config, stored, keys);
    bool ok = !lines.length || fail_input(error, "the config's %s is not the one in %s:%s\n%s",
                                          what, folder, lines.data, way_out);
    text_free(&lines);
    return ok;
}

bool continuity_of_tokenizer(const Config *config, const Config *stored, const char *folder,
                             Error *error) {
    return require_same(config, stored, tokenizer_keys, "model", folder,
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
    Text lines = config_list_differences(config, stored, course_keys);
    if (lines.length)
        log_warning("from here on this is not the run that was saved:%s", lines.data);
    text_free(&lines);
}
