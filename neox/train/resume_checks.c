#include "train/resume_checks.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "config/differences.h"
#include "train/learning_rate.h"

// Each of these has its own way out. pretrained_check refuses other weights.
_Static_assert(KINDS_REFUSED_ON_RESUME == (KIND_WEIGHTS | KIND_TOKENIZER | KIND_ADAPTERS |
                                           KIND_OBJECTIVE | KIND_OPTIMIZER | KIND_SCHEDULE),
               "a kind of key that is refused on resume needs a check here");
_Static_assert(KINDS_REFUSED_ON_FINETUNE == (KIND_WEIGHTS | KIND_TOKENIZER),
               "a kind of key that is refused on fine-tuning needs a check here");

static bool require_same(const Config *config, const Config *stored, KeyKinds kinds,
                         const char *what, const char *folder, const char *way_out, Error *error) {
    Text lines = config_list_differences(config, stored, kinds);
    bool ok = !lines.length || fail_input(error, "the config's %s is not the one in %s:%s\n%s",
                                          what, folder, lines.data, way_out);
    text_free(&lines);
    return ok;
}

bool resume_check_tokenizer(const Config *config, const Config *stored, const char *folder,
                            Error *error) {
    return require_same(config, stored, KIND_TOKENIZER, "model", folder,
                        "Restore those values, or use other save and load folders for a new run",
                        error);
}

bool resume_check_adapters(const Config *config, const Config *stored, const char *folder,
                           Error *error) {
    return config_has_same_adapters(config, stored) ||
           require_same(config, stored, KIND_ADAPTERS, "LoRA", folder,
                        "Restore those values, or load it with finetune: true and a new save "
                        "folder, which merges any adapters that it has into the weights",
                        error);
}

bool resume_check_objective(const Config *config, const Config *stored, const char *folder,
                            Error *error) {
    return require_same(config, stored, KIND_OBJECTIVE, "objective", folder,
                        "Restore that value, or to begin a new run from those weights, name them "
                        "in load, set finetune: true, and give save a new folder",
                        error);
}

bool resume_check_optimizer(const Config *config, const Config *stored, const char *folder,
                            Error *error) {
    return require_same(config, stored, KIND_OPTIMIZER, "optimizer", folder,
                        "Restore those values, or set no_load_optim: true to start it afresh",
                        error);
}

// Whether the checkpoint's schedule would give the steps that the config adds a rate of 0.
static bool outlasts_schedule(const Config *config, const Config *stored) {
    int64_t steps = config->training.train_iters;
    return steps > stored->training.train_iters &&
           learning_rate_dies_out(&stored->schedule, stored->optimizer.lr, steps);
}

static bool take_schedule(Config *config, const Config *stored, const char *folder, Error *error) {
    if (outlasts_schedule(config, stored))
        return fail_input(error,
                          "%s: use_checkpoint_lr_scheduler: the schedule in %s falls to 0 at step "
                          "%" PRId64 ", so the steps from there to %" PRId64
                          " would learn nothing; "
                          "remove the key, and set override_lr_scheduler: true",
                          config_where(config, "use_checkpoint_lr_scheduler"), folder,
                          stored->schedule.lr_decay_iters, config->training.train_iters);
    config->optimizer.lr = stored->optimizer.lr;
    config->schedule = stored->schedule;
    config->schedule.use_checkpoint_lr_scheduler = true;
    config->schedule.override_lr_scheduler = false;
    return true;
}

// Whether the config's is wsd, and neither schedule has begun to decay after so many updates.
static bool is_before_decay(const Config *config, const Config *stored, int64_t updates) {
    return config->schedule.lr_decay_style == DECAY_STYLE_WSD &&
           config->optimizer.lr == stored->optimizer.lr &&
           learning_rate_is_stable(&config->schedule, updates) &&
           learning_rate_is_stable(&stored->schedule, updates);
}

static bool is_same_number(double one, double other) {
    return fabs(one - other) <= 1e-12 * other;
}

// The caller frees it.
static char *advise_on_schedule(const Config *config, const Config *stored, int64_t updates) {
    double warmup = learning_rate_warmup(&stored->schedule);
    Text advice = {0};
    if (is_before_decay(config, stored, updates) && is_same_number(round(warmup), warmup))
        text_printf(&advice, "With warmup_steps: %.0f, the rates so far would be the same. ",
                    warmup);
    else if (stored->schedule.lr_decay_style == DECAY_STYLE_WSD)
        text_printf(&advice, "A wsd decay can be moved only from a checkpoint that comes before "
                             "both the old decay and the new. ");
    text_printf(&advice, "Set override_lr_scheduler: true to follow the config's%s",
                outlasts_schedule(config, stored)
                    ? "; the checkpoint's would give the added steps a rate of 0"
                    : ", or use_checkpoint_lr_scheduler: true to keep the checkpoint's");
    return advice.data;
}

bool resume_check_schedule(Config *config, const Config *stored, int64_t updates,
                           const char *folder, Error *error) {
    if (config->schedule.use_checkpoint_lr_scheduler)
        return take_schedule(config, stored, folder, error);
    if (config->schedule.override_lr_scheduler ||
        (is_before_decay(config, stored, updates) &&
         is_same_number(learning_rate_warmup(&config->schedule),
                        learning_rate_warmup(&stored->schedule))))
        return true;
    char *way_out = advise_on_schedule(config, stored, updates);
    bool same = require_same(config, stored, KIND_SCHEDULE, "learning-rate schedule", folder,
                             way_out, error);
    free(way_out);
    return same;
}

bool resume_is_same_attempt(const Config *config, const Config *stored, int64_t step) {
    Config before = *stored; // a longer run is the same attempt, unless it moves a decay under way
    before.training.train_iters = config->training.train_iters;
    if (stored->schedule.lr_decay_style != DECAY_STYLE_WSD || !config->schedule.lr_decay_iters ||
        is_before_decay(config, stored, step))
        before.schedule.lr_decay_iters = config->schedule.lr_decay_iters;
    KeyKinds rate = config->schedule.use_checkpoint_lr_scheduler ? 0 : KIND_SCHEDULE;
    Text lines =
        config_list_differences(config, &before, KINDS_WARNED_ON_RESUME | KIND_SKIPS | rate);
    bool same = lines.length == 0;
    text_free(&lines);
    return same;
}

// layout_invariant orders the sums among micro-batches, and not those inside one.
static void note_other_rounding(const Config *config, const Config *stored) {
    const ParallelConfig *is = &config->parallel, *was = &stored->parallel;
    const struct {
        const char *key;
        bool differs;
    } keys[] = {
        {"train_micro_batch_size_per_gpu", config->training.train_micro_batch_size_per_gpu !=
                                               stored->training.train_micro_batch_size_per_gpu},
        {"model_parallel_size", is->model_parallel_size != was->model_parallel_size},
        {"sequence_parallel",
         is->model_parallel_size > 1 && is->sequence_parallel != was->sequence_parallel},
        {"context_parallel_size", is->context_parallel_size != was->context_parallel_size},
        {"moe_expert_parallel_size", is->moe_expert_parallel_size != was->moe_expert_parallel_size},
    };
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (keys[i].differs)
            log_notice("%s: %s is not the checkpoint's, so in spite of layout_invariant the run "
                       "goes on within rounding, and not with the same bits",
                       config_where(config, keys[i].key), keys[i].key);
}

void resume_report_changes(const Config *config, const Config *stored) {
    if (config->parallel.layout_invariant && stored->parallel.layout_invariant)
        note_other_rounding(config, stored);
    Text lines = config_list_differences(config, stored, KINDS_WARNED_ON_RESUME);
    if (lines.length)
        log_warning("from here on this is not the run that was saved:%s", lines.data);
    text_free(&lines);
}
