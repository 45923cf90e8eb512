// The keys that wait for the training data: a loaded config learns them once that has been read.
#include <math.h>

#include "config/inherit.h"
#include "config/layout.h"
#include "config/rules/rules.h"

enum {
    FITTED_MULTIPLE = 128 // a fitted seq_length is one of these
};

bool config_replays_epochs(const Config *config) {
    return config->training.train_epochs && config->data.shuffle &&
           config->data.pack_impl == PACK_IMPL_PACKED &&
           !config->record->origins[key_index("pack_impl")].rule;
}

bool config_follows_training_data(const Config *config) {
    return config->training.train_epochs || config->data.fit_seq_length ||
           config_is_finetuning_default(config, "pack_impl");
}

void config_fit_seq_length(Config *config, int64_t longest) {
    Config fitted = *config;
    int64_t *length = &fitted.model.seq_length;
    *length = round_up(max_i64(longest - 1, 1), FITTED_MULTIPLE);
    while (*length < config->model.seq_length && (layout_faults(&fitted) & LAYOUT_SPLITS_TOKENS))
        *length += FITTED_MULTIPLE;
    config->model.seq_length = min_i64(config->model.seq_length, *length);
}

void config_join_documents(Config *config) {
    config->data.pack_impl = PACK_IMPL_PACKED;
    config->record->origins[key_index("pack_impl")].rule = "the documents' lengths";
}

bool config_set_epoch_steps(Config *config, double steps, Error *error) {
    TrainingConfig *training = &config->training;
    double step_tokens = (double)training->train_batch_size * (double)config->model.seq_length;
    double evaluations = steps / (double)training->eval_interval + 1;
    if (steps > config_keys[key_index("train_iters")].maximum ||
        step_tokens * fmax(steps, evaluations * (double)training->eval_iters) > MAX_PRODUCT)
        return fail_input(error, "%s: train_epochs makes %.3g steps, which is too many; lower it",
                          config_where(config, "train_epochs"), steps);
    Origin *origins = config->record->origins;
    training->train_iters = (int64_t)steps;
    origins[key_index("train_iters")].rule = "train_epochs * the batches in an epoch";
    if (config_is_finetuning_default(config, "eval_interval"))
        training->eval_interval =
            min_i64(training->eval_interval,
                    max_i64(divide_up(training->train_iters, training->train_epochs), 1));
    if (!config->schedule.lr_decay_iters) {
        config->schedule.lr_decay_iters = decay_span(&config->schedule, training->train_iters);
        origins[key_index("lr_decay_iters")].rule = "train_iters";
    }
    return true;
}
