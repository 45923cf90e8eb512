#include "train/mup/coord_check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/pretrained.h"
#include "comm/job.h"
#include "data/dataset/tokenizer_check.h"
#include "engine/device.h"
#include "engine/fit.h"
#include "engine/state.h"
#include "report/metrics.h"
#include "report/record_set.h"
#include "tokenizer/tokenizer.h"
#include "train/mup/activation_sizes.h"
#include "train/mup/widths.h"

// GPT-NeoX's. The widths are the number of heads times each power of two in that range.
enum {
    STEPS = 4,
    NARROWEST_HEAD = 4,
    WIDEST_HEAD = 256,
    ASSUMED_HEADS = 2, // for a model without attention
};

// What all the widths share.
typedef struct {
    RawData raw;
    Loader *loader;
    int32_t eod;
    Metrics metrics;
    NamedValue *sizes;
    size_t size_count;
} Check;

// One model. Its parts point to one another.
typedef struct {
    Config config; // it shares the strings and lists of the command's
    Backend *backend;
    Comm comm;
    Engine engine;
    Batch batch;
} Trial;

// Every step is whole, and every layer's input is kept in fp32 where the host can read it.
static void simplify(Config *config) {
    if (!config->training.train_epochs)
        config->training.train_iters = STEPS;
    config->training.eval_iters = 0;
    config->training.rampup_batch_size.count = 0;
    config->training.has_curriculum = false;
    config->model.checkpoint_activations = false;
    config->parallel.zero_stage = 0;
    config->parallel.cpu_offload = false;
    config->precision.precision = PRECISION_FP32;
    config->checkpoint.save = NULL;
    if (!config->model.mup_base_hidden_size)
        config->model.mup_base_hidden_size = config->model.hidden_size;
}

static bool open_data(Check *check, Config *config, Error *error) {
    Tokenizer *tokenizer = pretrained_tokenizer_alone(config, error);
    if (tokenizer && datasets_check_tokenizer(config, tokenizer, true, error) &&
        raw_data_open(&check->raw, config, tokenizer, true, error)) {
        check->eod = tokenizer_eod(tokenizer);
        check->loader = loader_open(config, &check->raw, tokenizer_size(tokenizer), NULL, error);
    }
    tokenizer_free(tokenizer);
    return check->loader != NULL;
}

static bool open_metrics(Check *check, const Config *config, Error *error) {
    const char *folder = config->logging.log_dir;
    json_t *description = json_pack("{so}", "config", config_to_json(config));
    bool ok = !folder ||
              (record_set_check_folder(folder, error) &&
               metrics_open(&check->metrics, folder, (Resumption){0}, description, error)) ||
              fail_input(error, "%s: log_dir: %s", config_where(config, "log_dir"), error->message);
    json_decref(description);
    return ok;
}

// Each width opens the device anew, and would say again why that is the CPU.
static bool settle_device(Config *config, Error *error) {
    Backend *backend = device_open(config, error);
    if (!backend)
        return false;
    config->hardware.device = backend->is_gpu ? DEVICE_CHOICE_CUDA : DEVICE_CHOICE_CPU;
    backend_destroy(backend);
    return true;
}

static void name_sizes(Check *check, const ModelConfig *model) {
    size_t count = check->size_count = activation_count(model);
    check->sizes = memory_new(count, sizeof *check->sizes);
    check->sizes[0].name = string_format("embedding");
    for (size_t i = 1; i + 1 < count; i++)
        check->sizes[i].name = string_format("layers.%zu", i - 1);
    check->sizes[count - 1].name = string_format("logits");
}

static void close_check(Check *check) {
    for (size_t i = 0; i < check->size_count; i++)
        free((char *)check->sizes[i].name);
    free(check->sizes);
    metrics_close(&check->metrics);
    loader_close(check->loader);
    raw_data_close(&check->raw);
}

// A narrow head may leave rotary_pct an odd number of channels, for one.
static bool keeps_the_rules(const Config *config, Error *error) {
    json_t *keys = config_to_json(config);
    Config resolved;
    bool ok = config_from_json(keys, "its config", &resolved, error);
    config_free(&resolved);
    json_decref(keys);
    return ok;
}

static bool plan_trial(Trial *trial, Error *error) {
    trial->comm = comm_describe(trial->backend, layout_of(&trial->config.parallel), 0);
    if (!keeps_the_rules(&trial->config, error) || !comm_connect(&trial->comm, error))
        return false;
    engine_create(&trial->engine, &trial->config, &trial->comm, DTYPE_F32);
    return fit_check(&trial->engine, error);
}

static void close_trial(Trial *trial) {
    comm_close(&trial->comm);
    batch_free(&trial->batch, trial->backend);
    engine_free(&trial->engine);
    backend_destroy(trial->backend);
}

// At the peak rate: a warm-up would hide what a few updates do.
static bool learn(Trial *trial, Consumed consumed, int64_t step, Error *error) {
    const OptimizerConfig *optimizer = &trial->config.optimizer;
    StepSettings settings = {optimizer_step(optimizer, optimizer->lr, step, 1),
                             (float)(1 / engine_loss_count(&trial->engine, consumed))};
    BatchSums sums;
    engine_submit(&trial->engine, &trial->batch, &settings);
    return engine_wait(&trial->engine, &sums, error);
}

static void print_row(const Check *check, const ModelConfig *model) {
    const NamedValue *logits = &check->sizes[check->size_count - 1];
    printf("%7" PRId64 "  %-8s %11.4g %11.4g %11.4g %11.4g\n", model->hidden_size,
           model->use_mup ? "muP" : "standard", check->sizes[0].value, check->sizes[1].value,
           logits[-1].value, logits->value);
    fflush(stdout);
}

// A step's sizes are those before its update.
static bool run_trial(Check *check, Trial *trial, Error *error) {
    const ModelConfig *model = &trial->config.model;
    if (!engine_allocate(&trial->engine, error) ||
        !batch_create(&trial->batch, &trial->config, &trial->comm, check->eod, error) ||
        !state_initialize(&trial->engine, error) || !state_publish(&trial->engine, error))
        return false;
    for (int64_t step = 1; step <= STEPS; step++) {
        Consumed consumed;
        if (!batch_read_and_count(&trial->batch, check->loader, &trial->comm, SPLIT_TRAIN, step - 1,
                                  &consumed, error) ||
            !activation_sizes_measure(&trial->engine, &trial->batch, check->sizes, error) ||
            (step < STEPS && !learn(trial, consumed, step, error)))
            return false;
        metrics_write_coord_check(&check->metrics, &(CoordCheckReport){.step = step,
                                                                       .width = model->hidden_size,
                                                                       .has_mup = model->use_mup,
                                                                       .sizes = check->sizes,
                                                                       .count = check->size_count});
    }
    print_row(check, model);
    return metrics_sync(&check->metrics, error);
}

// Counts the model in `done`, unless it cannot be built or does not fit, which is no failure.
static bool try_model(Check *check, const Config *config, ModelConfig model, int *done,
                      Error *error) {
    Trial trial = {.config = *config, .backend = device_open(config, error)};
    if (!trial.backend)
        return false;
    trial.config.model = model;
    bool is_possible = plan_trial(&trial, error);
    if (!is_possible)
        log_notice("width %" PRId64 " is left out %s muP: %s", model.hidden_size,
                   model.use_mup ? "with" : "without", error->message);
    bool ok = !is_possible || run_trial(check, &trial, error);
    *done += is_possible;
    close_trial(&trial);
    return ok;
}

static bool try_widths(Check *check, const Config *config, bool has_mup, Error *error) {
    int done = 0;
    int64_t heads = config->model.num_attention_heads;
    for (int64_t head = NARROWEST_HEAD; head <= WIDEST_HEAD; head *= 2) {
        ModelConfig model = model_at_width(&config->model, head * (heads ? heads : ASSUMED_HEADS));
        model.use_mup = has_mup;
        if (!has_mup)
            model.mup_rp_embedding_mult = 1;
        if (!try_model(check, config, model, &done, error))
            return false;
    }
    return done >= 2 ||
           fail_input(error,
                      "%s: coord_check needs two widths or more; the notices above say what "
                      "kept the others out",
                      config_where(config, "coord_check"));
}

bool coord_check_run(Config *config, Error *error) {
    if (job()->size > 1)
        return fail_input(error,
                          "%s: coord_check runs on one rank, and the job has %d; set "
                          "global_num_gpus: 1, with no parallel sizes",
                          config_where(config, "coord_check"), job()->size);
    simplify(config);
    Check check = {0};
    name_sizes(&check, &config->model);
    bool ok = open_data(&check, config, error) && open_metrics(&check, config, error) &&
              settle_device(config, error);
    if (ok) {
        log_info("mean absolute values after %d updates, with a base width of %" PRId64 " for muP",
                 STEPS - 1, config->model.mup_base_hidden_size);
        printf("%7s  %-8s %11s %11s %11s %11s\n", "width", "", "embedding", "first block",
               "last block", "logits");
    }
    ok = ok && try_widths(&check, config, true, error) && try_widths(&check, config, false, error);
    if (ok && config->logging.log_dir)
        log_info("`neox report %s -o FILE.html` draws every block at every step",
                 config->logging.log_dir);
    close_check(&check);
    return ok;
}
