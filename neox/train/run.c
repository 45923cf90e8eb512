#include "train/run.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "checkpoint/adapters/base.h"
#include "checkpoint/export/model_card.h"
#include "checkpoint/lineage.h"
#include "checkpoint/save_folder.h"
#include "comm/job.h"
#include "data/dataset/tokenizer_check.h"
#include "engine/device.h"
#include "engine/evaluation.h"
#include "engine/fit.h"
#include "tokenizer/tokenizer.h"
#include "train/banner.h"
#include "train/data_start.h"
#include "train/stop_request.h"

static Tokenizer *open_tokenizer(Run *run, StartPoint *start, Error *error) {
    Tokenizer *tokenizer = start_point_find(start, run->config, error)
                               ? pretrained_tokenizer(&start->model, run->config, error)
                               : NULL;
    if (tokenizer && !parameter_table_check(run->config, error)) {
        tokenizer_free(tokenizer);
        return NULL;
    }
    if (tokenizer) {
        run->tokenizer = tokenizer_to_json(tokenizer);
        run->eod = tokenizer_eod(tokenizer);
    }
    return tokenizer;
}

// Collective.
static bool open_data(Run *run, StartPoint *start, Error *error) {
    Config *config = run->config;
    Tokenizer *tokenizer = open_tokenizer(run, start, error);
    bool ok =
        job_agree(tokenizer && datasets_check_tokenizer(config, tokenizer, true, error), error) &&
        raw_data_open(&run->raw, config, tokenizer, true, error);
    if (ok)
        run->loader =
            data_start_open_loader(start, config, &run->raw, tokenizer_size(tokenizer), error);
    tokenizer_free(tokenizer);
    return ok && job_agree(run->loader != NULL, error);
}

// Before any work is done, a folder that cannot be written is a mistake in the config.
static bool blame_key(const Run *run, const char *key, Error *error) {
    return fail_input(error, "%s: %s: %s", config_where(run->config, key), key, error->message);
}

// Collective. Once the folder is this job's alone, all the ranks will find the same in it.
static bool claim_save(Run *run, Error *error) {
    const CheckpointConfig *keys = &run->config->checkpoint;
    if (!keys->save)
        return true;
    bool claimed = job()->rank > 0 || (save_folder_check_writable(keys->save, error) &&
                                       save_lock_take(&run->lock, keys->save, error));
    return job_agree(claimed, error) || blame_key(run, "save", error);
}

// The rest of what a rank can find out by itself.
static bool open_alone(Run *run, StartPoint *start, Error *error) {
    if (!start_point_check(start, run->config, error) ||
        !base_describe(&start->model, run->config, &run->base, error))
        return false;
    run->backend = device_open(run->config, error);
    return run->backend != NULL;
}

// Machines with separate disks, or unlike hardware, could each be content and still not be one run.
static bool check_alike(const Run *run, const StartPoint *start, Error *error) {
    int64_t step = start->kind == START_FRESH ? -1 : start->model.checkpoint.manifest.record.step;
    return job_check_alike("checkpoint", step, error) &&
           job_check_alike("training data", loader_fingerprint(run->loader), error) &&
           job_check_alike("kind of device", run->backend->is_gpu, error);
}

static bool allocate(Run *run, Error *error) {
    return engine_allocate(&run->engine, error) &&
           batch_create(&run->batches[0], run->config, &run->comm, run->eod, error) &&
           batch_create(&run->batches[1], run->config, &run->comm, run->eod, error);
}

// Collective. On unlike processors, all the ranks do as the least able.
static void choose_matmuls(Run *run, const StartPoint *start) {
    Backend *backend = run->backend;
    int64_t lacking = !backend->has_bf16_matmuls;
    job_sum(&lacking, 1);
    backend->has_bf16_matmuls = lacking == 0;
    backend->rounds_matmuls = device_rounds_matmuls(backend, run->config->precision.precision) &&
                              !start->counters.keeps_fp32;
}

static bool open_engine(Run *run, const StartPoint *start, Error *error) {
    choose_matmuls(run, start);
    run->comm = comm_describe(run->backend, layout_of(&run->config->parallel), job()->rank);
    if (!comm_connect(&run->comm, error))
        return false;
    engine_create(&run->engine, run->config, &run->comm,
                  device_precision(run->backend, run->config->precision.precision));
    return job_agree(fit_check(&run->engine, error), error) &&
           job_agree(allocate(run, error), error);
}

// The keys may be as they were, and the files that they name not.
static void note_data(Run *run, const StartPoint *start) {
    int64_t then = start->counters.data_fingerprint;
    run->counters.data_fingerprint = loader_fingerprint(run->loader);
    if (then && then != run->counters.data_fingerprint)
        log_warning("the training data is not what %s was trained on, so from here on this is not "
                    "the run that was saved",
                    start->model.folder);
}

static bool open_preferences(Run *run, StartPoint *start, Error *error) {
    int64_t step = start->counters.step, end = run->config->training.train_iters;
    ReferenceStart from = {
        &start->model, start->kind == START_RESUME, {[SPLIT_TRAIN] = {step, end}}};
    for (Split split = SPLIT_VALID; split < SPLIT_COUNT; split++)
        from.batches[split] = evaluation_batches(run->config, run->loader, split, step, end);
    return preferences_open(&run->preferences, &run->engine, run->loader, &from, error);
}

// Collective. It comes last, so that a command that is refused has changed nothing.
static bool begin_writing(Run *run, const StartPoint *start, Error *error) {
    uint64_t checkpoint =
        start->kind == START_RESUME ? lineage_id(&start->model.checkpoint.manifest.record) : 0;
    const Counters *counters = &run->counters;
    bool is_due = counters->step % run->config->training.eval_interval == 0;
    Resumption from = {counters->step, is_due && !counters->owes_validation, checkpoint};
    stop_request_end_set_up();
    return job_agree(monitor_open(&run->monitor, &run->engine, run->loader, from, error), error) &&
           job_agree(job()->rank > 0 || (start_point_commit(start, run->config, error) &&
                                         reference_keep(&run->preferences.reference,
                                                        run->config->checkpoint.save, error)),
                     error);
}

static void note_origin(Run *run, const StartPoint *start) {
    const char *base = start->kind == START_RESUME     ? model_card_recorded_base(&start->model)
                       : start->kind == START_FINETUNE ? run->config->checkpoint.load
                                                       : NULL;
    run->tuned_from = base ? string_format("%s", base) : NULL;
}

bool run_open(Run *run, Config *config, Error *error) {
    *run = (Run){config, clock_seconds()};
    if (!claim_save(run, error))
        return false;
    StartPoint start = start_point_survey(config);
    bool ok = open_data(run, &start, error) && job_agree(open_alone(run, &start, error), error) &&
              check_alike(run, &start, error) && open_engine(run, &start, error);
    if (ok) {
        run->counters = start.counters;
        note_data(run, &start);
        note_origin(run, &start);
        loss_scale_start(&run->counters.loss_scale, &config->precision,
                         run->engine.model.settings.precision);
        banner_print(&run->engine, run->loader, &start);
        ok = job_agree(start_point_restore(&start, &run->engine, error), error) &&
             state_publish(&run->engine, error) && open_preferences(run, &start, error) &&
             begin_writing(run, &start, error);
    }
    if (ok) {
        const json_t *trainer = start.model.checkpoint.manifest.record.trainer;
        monitor_start(&run->monitor, start.kind == START_RESUME ? trainer : NULL, !start.in_save);
        saver_open(&run->saver, &run->engine, run->base, run->counters.step, start.in_save);
    }
    start_point_free(&start);
    return ok;
}

void run_close(Run *run) {
    saver_close(&run->saver);
    monitor_close(&run->monitor);
    file_lock_release(&run->lock);
    comm_close(&run->comm);
    preferences_close(&run->preferences);
    batch_free(&run->batches[0], run->backend);
    batch_free(&run->batches[1], run->backend);
    engine_free(&run->engine);
    backend_destroy(run->backend);
    loader_close(run->loader);
    raw_data_close(&run->raw);
    json_decref(run->tokenizer);
    json_decref(run->base);
    free(run->tuned_from);
}
