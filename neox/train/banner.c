#include "train/banner.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "config/growth.h"
#include "engine/banner.h"
#include "train/learning_rate.h"

enum {
    USUAL_EPOCHS = 3, // of fine-tuning
    MANY_EPOCHS = 5,
};

// A default knows nothing of the data's size.
static void warn_of_long_defaults(const Config *config, const Loader *loader, double epochs) {
    const TrainingConfig *training = &config->training;
    double batch = (double)training->train_batch_size, steps = (double)training->train_iters;
    if (epochs > MANY_EPOCHS &&
        strcmp(config_where(config, "train_iters"), FINETUNING_DEFAULT) == 0)
        log_warning("the default of %s steps makes %s epochs of this data, which the model will "
                    "learn by heart; train_iters: %.0f makes about %d",
                    label_count(training->train_iters).text, label_count(llround(epochs)).text,
                    ceil(steps * USUAL_EPOCHS / epochs), USUAL_EPOCHS);
    double covering = ceil(loader_size(loader, SPLIT_VALID).samples_per_epoch / batch);
    if (covering > 0 &&
        (double)loader_evaluation_batches(loader, SPLIT_VALID) > MANY_EPOCHS * covering &&
        strcmp(config_where(config, "eval_iters"), "default") == 0)
        log_notice("the validation data fits in eval_iters: %.0f, and the default of %s reads it "
                   "over and over",
                   covering, label_count(training->eval_iters).text);
}

static double count_epochs(const Config *config, const Loader *loader) {
    int64_t tokens = loader_tokens_before(loader, SPLIT_TRAIN, config->training.train_iters);
    return (double)tokens / (double)config->model.seq_length /
           loader_size(loader, SPLIT_TRAIN).samples_per_epoch;
}

static void print_mup(const ModelConfig *model) {
    if (model->use_mup)
        log_info("  muP        a width multiplier of %g, from a base width of %" PRId64,
                 model_width_multiplier(model), model->mup_base_hidden_size);
}

static void print_growth(const Config *config) {
    const TrainingConfig *training = &config->training;
    BatchRamp ramp = ramp_of(training);
    if (ramp.samples)
        log_info("  ramp       batches grow from %s by %s, and are full after %s samples",
                 label_count(ramp.first).text, label_count(ramp.increment).text,
                 label_count(ramp.samples).text);
    int64_t length = config->model.seq_length;
    if (training->has_curriculum)
        log_info("  curriculum samples are cut to %s tokens at the first step, and %s at the last",
                 label_count(curriculum_length(training, length, 1)).text,
                 label_count(curriculum_length(training, length, training->train_iters)).text);
}

static void print_data(const Config *config, const Loader *loader) {
    const TrainingConfig *training = &config->training;
    int64_t length = config->model.seq_length, count = parallel_replicas(&config->parallel);
    char replicas[48] = "";
    if (count > 1)
        snprintf(replicas, sizeof replicas, "%" PRId64 " ranks x ", count);
    log_info("  batch      %s %s%s of %s tokens, as %s%s x %s",
             label_count(training->train_batch_size).text,
             model_sample_sequences(&config->model) == 2 ? "pair" : "sample",
             training->train_batch_size == 1 ? "" : "s", label_count(length).text, replicas,
             label_count(training->gradient_accumulation_steps).text,
             label_count(training->train_micro_batch_size_per_gpu).text);
    print_growth(config);
    SplitSize size = loader_size(loader, SPLIT_TRAIN);
    log_info("  data       %s training tokens in %s document%s; %s %s %.3g epochs",
             label_count(size.tokens).text, label_count(size.documents).text,
             size.documents == 1 ? "" : "s", label_count(training->train_iters).text,
             training->train_iters == 1 ? "step makes" : "steps make",
             count_epochs(config, loader));
}

static void print_start_point(const Config *config, const StartPoint *start) {
    if (start->kind == START_FRESH)
        log_info("  start      new weights, from seed %" PRId64, config->training.seed);
    else if (start->kind == START_FINETUNE)
        log_info("  start      fine-tuning the weights of %s", start->model.folder);
    else
        log_info("  start      resuming from %s%s", start->model.folder,
                 start->with_optimizer ? "" : ", without the optimizer's state");
    Text defaults = config_list_finetuning_defaults(config);
    if (defaults.length)
        log_info("  defaults   for fine-tuning: %s", defaults.data);
    text_free(&defaults);
    const char *save = config->checkpoint.save, *log_dir = config->logging.log_dir;
    log_info("  save       %s", save ? save : "nowhere: set save to keep the model");
    if (log_dir)
        log_info("  metrics    %s/metrics.jsonl", log_dir);
    if (config->logging.tensorboard_dir)
        log_info("  curves     TensorBoard events in %s", config->logging.tensorboard_dir);
}

static void warn_of_idle_steps(const Config *config, const StartPoint *start) {
    const ScheduleConfig *schedule = &config->schedule;
    int64_t steps = config->training.train_iters;
    if (schedule->warmup_steps > schedule->lr_decay_iters)
        log_warning("warmup_steps is %" PRId64 ", which leaves none of the schedule's %" PRId64
                    " steps for the decay",
                    schedule->warmup_steps, schedule->lr_decay_iters);
    if (schedule->lr_decay_style == DECAY_STYLE_WSD && steps < schedule->lr_decay_iters)
        log_warning("the run ends at step %" PRId64 ", before wsd's decay does at step %" PRId64
                    " (lr_decay_iters); for a finished model, set lr_decay_iters: %" PRId64,
                    steps, schedule->lr_decay_iters, steps);
    if (learning_rate_dies_out(schedule, config->optimizer.lr, steps))
        log_warning("the learning rate is 0 after step %" PRId64 " (lr_decay_iters), so the steps "
                    "from there to %" PRId64 " learn nothing; set lr_decay_iters: %" PRId64
                    ", or a min_lr%s",
                    schedule->lr_decay_iters, steps, steps,
                    start->kind == START_RESUME ? ", with override_lr_scheduler: true" : "");
}

void banner_print(const Engine *engine, const Loader *loader, const StartPoint *start) {
    const Config *config = engine->config;
    banner_print_engine(engine);
    print_mup(&config->model);
    print_data(config, loader);
    print_start_point(config, start);
    for (Split split = SPLIT_VALID; config->training.eval_iters > 0 && split < SPLIT_COUNT; split++)
        if (!loader_has(loader, split))
            log_notice("%s", loader_absence(loader, split));
    warn_of_idle_steps(config, start);
    warn_of_long_defaults(config, loader, count_epochs(config, loader));
}
