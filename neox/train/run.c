#include "train/run.h"

#include "checkpoint/save_folder.h"
#include "tokenizer/tokenizer.h"
#include "train/banner.h"
#include "train/device.h"
#include "train/origin.h"

static bool open_data(Run *run, Error *error) {
    Config *config = run->config;
    Tokenizer *tokenizer = tokenizer_from_config(config, error);
    if (!tokenizer)
        return false;
    int64_t vocabulary = tokenizer_size(tokenizer);
    run->tokenizer = tokenizer_to_json(tokenizer);
    tokenizer_free(tokenizer);
    if (!config_set_vocabulary(config, vocabulary, error))
        return false;
    run->loader = loader_open(config, vocabulary, error);
    return run->loader != NULL;
}

static bool open_engine(Run *run, Error *error) {
    run->backend = device_open(run->config, error);
    if (!run->backend)
        return false;
    engine_create(&run->engine, run->config, run->backend,
                  device_precision(run->backend, run->config->precision.precision));
    return engine_allocate(&run->engine, error) &&
           batch_create(&run->batches[0], run->config, run->backend, error) &&
           batch_create(&run->batches[1], run->config, run->backend, error);
}

// Before any work is done, a folder that cannot be written is a mistake in the config.
static bool blame_key(const Run *run, const char *key, Error *error) {
    return fail_input(error, "%s: %s: %s", config_where(run->config, key), key, error->message);
}

static bool check_save(const Run *run, Error *error) {
    const char *save = run->config->checkpoint.save;
    return !save || save_folder_check_writable(save, error) || blame_key(run, "save", error);
}

static bool open_metrics(Run *run, Error *error) {
    int64_t step = run->counters.step;
    return metrics_open(&run->metrics, run->config->logging.log_dir, step,
                        step % run->config->training.eval_interval == 0, error) ||
           blame_key(run, "log_dir", error);
}

bool run_open(Run *run, Config *config, Error *error) {
    *run = (Run){config, .saved_step = -1};
    Origin origin = {0};
    bool ok = open_data(run, error) && origin_find(&origin, config, run->tokenizer, error) &&
              check_save(run, error) && open_engine(run, error);
    if (ok) {
        run->counters = origin.counters;
        loss_scale_start(&run->counters.loss_scale, &config->precision,
                         run->engine.model.precision);
        if (origin.in_save)
            run->saved_step = origin.counters.step;
        banner_print(&run->engine, run->loader, &origin);
        ok = origin_restore(&origin, &run->engine, error) && open_metrics(run, error);
    }
    origin_free(&origin);
    return ok;
}

void run_close(Run *run) {
    metrics_close(&run->metrics);
    batch_free(&run->batches[0], run->backend);
    batch_free(&run->batches[1], run->backend);
    engine_free(&run->engine);
    backend_destroy(run->backend);
    loader_close(run->loader);
    json_decref(run->tokenizer);
}
