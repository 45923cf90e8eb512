#include "train/banner.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/version.h"

static void print_precision(const Engine *engine) {
    Precision wanted = engine->config->precision.precision;
    if (wanted == PRECISION_FP32)
        log_info("  precision  fp32");
    else if (engine->model.precision == DTYPE_F32)
        log_info("  precision  fp32 (%s was asked for, but a CPU computes in fp32)",
                 precision_name(wanted));
    else
        log_info("  precision  %s, with fp32 master weights, gradients and moments",
                 precision_name(wanted));
}

static void print_model(const Engine *engine) {
    const ModelConfig *model = &engine->config->model;
    log_info("  model      %s parameters: %" PRId64 " layers, width %" PRId64 ", %" PRId64
             " heads, vocabulary %s, %s positions",
             label_count(engine->model.table.elements).text, model->num_layers, model->hidden_size,
             model->num_attention_heads, label_count(model->padded_vocab_size).text,
             position_kind_name(model->pos_emb));
    char *parts = memory_plan_describe(&engine->plan);
    log_info("  memory     %s: %s", label_bytes(engine->plan.total).text, parts);
    free(parts);
}

static void print_data(const Config *config, const Loader *loader) {
    const TrainingConfig *training = &config->training;
    int64_t length = config->model.seq_length;
    log_info("  batch      %s samples of %s tokens, as %s x %s",
             label_count(training->train_batch_size).text, label_count(length).text,
             label_count(training->gradient_accumulation_steps).text,
             label_count(training->train_micro_batch_size_per_gpu).text);
    SplitSize size = loader_size(loader, SPLIT_TRAIN);
    int64_t tokens = training->train_iters * training->train_batch_size * length;
    log_info("  data       %s training tokens in %s documents; %s steps make %.3g epochs",
             label_count(size.tokens).text, label_count(size.documents).text,
             label_count(training->train_iters).text, (double)tokens / size.tokens);
}

static void print_origin(const Config *config, const Origin *origin) {
    if (origin->kind == ORIGIN_FRESH)
        log_info("  start      new weights, from seed %" PRId64, config->training.seed);
    else if (origin->kind == ORIGIN_FINETUNE)
        log_info("  start      fine-tuning the weights of %s", origin->checkpoint.folder);
    else
        log_info("  start      resuming from %s%s", origin->checkpoint.folder,
                 config->checkpoint.no_load_optim ? ", without the optimizer's state" : "");
    const char *save = config->checkpoint.save, *log_dir = config->logging.log_dir;
    log_info("  save       %s", save ? save : "nowhere: set save to keep the model");
    if (log_dir)
        log_info("  metrics    %s/metrics.jsonl", log_dir);
}

void banner_print(const Engine *engine, const Loader *loader, const Origin *origin) {
    const Config *config = engine->config;
    log_info("neox " NEOX_VERSION);
    log_info("  device     %s", engine->backend->description);
    print_precision(engine);
    log_info("  layout     one process");
    print_model(engine);
    print_data(config, loader);
    print_origin(config, origin);
    for (Split split = SPLIT_VALID; config->training.eval_iters > 0 && split < SPLIT_COUNT; split++)
        if (!loader_has(loader, split))
            log_notice("%s", loader_absence(loader, split));
}
