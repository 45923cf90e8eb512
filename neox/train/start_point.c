#include "train/start_point.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "checkpoint/lineage.h"
#include "train/resume_checks.h"

// In `save` itself, or in one of its abandoned lines. It may have been pruned since.
static bool lies_in(const char *save, const char *path) {
    char *above_target = string_format("%s/..", path), *above = path_parent(path);
    bool lies = same_path(above_target, save) || same_path(above, save) ||
                lineage_is_abandoned_in(save, above);
    free(above_target);
    free(above);
    return lies;
}

static bool loads_from_save(const CheckpointConfig *keys) {
    return !keys->load || same_path(keys->load, keys->save);
}

// Whether the command names a step of its own run, with `iteration` or with `load`.
static bool asks_to_go_back(const CheckpointConfig *keys) {
    return !keys->finetune && (loads_from_save(keys) ? keys->iteration != STEP_LATEST
                                                     : lies_in(keys->save, keys->load));
}

// Whether `latest` was saved by this very command, which a queue may be running again.
static bool has_gone_back(const Config *config, const Pretrained *latest) {
    const CheckpointConfig *keys = &config->checkpoint, *stored = &latest->config.checkpoint;
    return stored->iteration == keys->iteration &&
           (loads_from_save(keys) ? loads_from_save(stored)
                                  : same_path(stored->load, keys->load)) &&
           resume_is_same_attempt(config, &latest->config, latest->checkpoint.manifest.record.step);
}

static const char *key_that_goes_back(const CheckpointConfig *keys) {
    return loads_from_save(keys) ? "iteration" : "load";
}

static void say_that_it_continues(const Config *config) {
    const CheckpointConfig *keys = &config->checkpoint;
    int64_t step = keys->iteration != STEP_LATEST ? keys->iteration : save_folder_step(keys->load);
    if (step < 0)
        return;
    Text advice = {0};
    if (save_folder_newest_before(keys->save, step + 1) == step)
        text_printf(&advice, "; to go back again, write global_step%" PRId64 " in %s/latest", step,
                    keys->save);
    log_notice("%s: this command has already gone back to step %" PRId64 ", so it continues%s",
               config_where(config, key_that_goes_back(keys)), step,
               advice.length ? advice.data : "");
    text_free(&advice);
}

// The latest does not matter to it, however damaged that is.
static bool go_back(StartPoint *start, const Config *config, Error *error) {
    const CheckpointConfig *keys = &config->checkpoint;
    pretrained_close(&start->model);
    start->recovery.step = STEP_LATEST;
    const char *name = keys->load ? keys->load : keys->save, *key = key_that_goes_back(keys);
    return pretrained_open(&start->model, name, keys->iteration, error) == RESOLVED_FOUND ||
           fail_input(error, "%s: %s: %s; to continue from the latest, %s%s",
                      config_where(config, key), key, error->message,
                      loads_from_save(keys) ? "remove iteration" : "set load: ",
                      loads_from_save(keys) ? "" : keys->save);
}

// Fails unless the checkpoint in `save` came from the same command, as far as its start goes.
static bool check_same_run(const Config *config, const CheckpointConfig *stored, Error *error) {
    const CheckpointConfig *keys = &config->checkpoint;
    bool same_load = same_path(keys->load, stored->load);
    if (keys->finetune ? !stored->finetune || !same_load : !loads_from_save(keys) && !same_load)
        return fail_input(
            error,
            "%s: save: %s holds checkpoints of another run, not begun from %s; give "
            "save a new folder, or to continue that run set load: %s and finetune: %s",
            config_where(config, "save"), keys->save,
            keys->load ? keys->load : "a model to fine-tune",
            stored->finetune && stored->load ? stored->load : keys->save,
            stored->finetune ? "true" : "false");
    // With `load` elsewhere, `iteration` says where in it the run began, which cannot change.
    if (loads_from_save(keys) || keys->iteration == STEP_LATEST ||
        keys->iteration == stored->iteration)
        return true;
    return fail_input(error,
                      "%s: iteration names a step of %s, and the run in %s did not begin with it; "
                      "remove it, and to go back in that run write global_step%" PRId64
                      " in %s/latest, which sets its later checkpoints aside",
                      config_where(config, "iteration"), keys->load, keys->save, keys->iteration,
                      keys->save);
}

// Leaves `in_save` false if nothing was ever saved there.
static bool find_in_save(StartPoint *start, const Config *config, Error *error) {
    const CheckpointConfig *keys = &config->checkpoint;
    const Recovery *recovery = &start->recovery;
    Resolution found = recovery->is_lost
                           ? RESOLVED_FAILED
                           : pretrained_open(&start->model, keys->save, recovery->step, error);
    start->in_save = found != RESOLVED_NOTHING;
    if (!start->in_save)
        return true;
    if (start->model.import)
        return fail_input(error,
                          "%s: save: %s holds a model that neox did not save; give save a new "
                          "folder, and to start from that model set load and finetune: true",
                          config_where(config, "save"), keys->save);
    if (asks_to_go_back(keys)) {
        if (found != RESOLVED_FOUND || !has_gone_back(config, &start->model))
            return go_back(start, config, error);
        say_that_it_continues(config);
    }
    if (!recovery_report(recovery, keys->save, error) || found != RESOLVED_FOUND)
        return fail_within(error, "%s: save", config_where(config, "save"));
    return check_same_run(config, &start->model.config.checkpoint, error);
}

static bool find_in_load(StartPoint *start, const Config *config, Error *error) {
    const CheckpointConfig *keys = &config->checkpoint;
    if (!keys->load || (same_path(keys->save, keys->load) && !keys->finetune)) {
        const char *key = keys->finetune ? "finetune" : "iteration";
        return (!keys->finetune && keys->iteration == STEP_LATEST) ||
               fail_input(error, "%s: %s needs a checkpoint; set load to a folder that has one",
                          config_where(config, key), key);
    }
    Resolution found = pretrained_open(&start->model, keys->load, keys->iteration, error);
    if (found == RESOLVED_NOTHING)
        return fail_input(error, "%s: load: %s; correct the path, or to start afresh remove %s",
                          config_where(config, "load"), error->message,
                          keys->finetune ? "load and finetune" : "load");
    return found == RESOLVED_FOUND || fail_within(error, "%s: load", config_where(config, "load"));
}

static bool check_resume(StartPoint *start, Config *config, Error *error) {
    const RunRecord *record = &start->model.checkpoint.manifest.record;
    const Config *stored = &start->model.config;
    const char *folder = start->model.folder;
    if (!counters_from_json(&start->counters, record->step, record->trainer, error))
        return fail_within(error, "%s/" MANIFEST_NAME, folder);
    start->counters.keeps_fp32 &= stored->precision.precision == config->precision.precision;
    // no_load_optim is for how a run starts. When the same command resumes it, the moments are its
    // own, unless it has changed the optimizer again.
    bool fits = resume_check_optimizer(config, stored, folder, error);
    start->with_optimizer = !config->checkpoint.no_load_optim ||
                            (start->in_save && stored->checkpoint.no_load_optim && fits);
    if (!start->with_optimizer)
        start->counters.moment_updates = 0;
    else if (!fits)
        return false;
    if (record->step > config->training.train_iters)
        return fail_input(error,
                          "%s: train_iters is %" PRId64 ", but %s is already further on; raise it, "
                          "or use other save and load folders for a new run",
                          config_where(config, "train_iters"), config->training.train_iters,
                          folder);
    if (!resume_check_schedule(config, stored, start->counters.updates, folder, error))
        return false;
    resume_report_changes(config, stored);
    return true;
}

StartPoint start_point_survey(const Config *config) {
    const CheckpointConfig *keys = &config->checkpoint;
    StartPoint start = {.kind = START_FRESH};
    if (keys->save)
        start.recovery = recovery_find(keys->save, !keys->no_load_optim);
    return start;
}

// A checkpoint in `save` comes first: once a run has saved, the same command must continue it.
bool start_point_find(StartPoint *start, const Config *config, Error *error) {
    const CheckpointConfig *keys = &config->checkpoint;
    if ((keys->save && !find_in_save(start, config, error)) ||
        (!start->in_save && !find_in_load(start, config, error)))
        return false;
    if (!start->model.folder)
        return true;
    start->kind = keys->finetune && !start->in_save ? START_FINETUNE : START_RESUME;
    if (start->model.import && !keys->finetune)
        return fail_input(error,
                          "%s: load: only the weights of %s can be used, so it cannot be resumed; "
                          "set finetune: true",
                          config_where(config, "load"), keys->load);
    // This check cannot wait for the others: the objective says how the data is read.
    return start->kind != START_RESUME ||
           resume_check_objective(config, &start->model.config, start->model.folder, error);
}

bool start_point_check(StartPoint *start, Config *config, Error *error) {
    Pretrained *model = &start->model;
    if (start->kind == START_FRESH)
        return true;
    model->is_resumed = start->kind == START_RESUME;
    if (model->is_resumed && !resume_check_adapters(config, &model->config, model->folder, error))
        return false;
    bool may_change_type = model->import || (start->kind == START_FINETUNE && model->shares_tokens);
    if ((!may_change_type &&
         !resume_check_tokenizer(config, &model->config, model->folder, error)) ||
        !pretrained_check(model, config, error) ||
        (start->kind == START_RESUME && !check_resume(start, config, error)))
        return false;
    if (start->kind == START_FINETUNE)
        pretrained_report_changes(model, config);
    return true;
}

bool start_point_commit(const StartPoint *start, const Config *config, Error *error) {
    const char *save = config->checkpoint.save;
    return !start->in_save ||
           (recovery_mark_damaged(&start->recovery, save, error) &&
            lineage_continue_from(save, start->model.folder, start->counters.step, error));
}

void start_point_free(StartPoint *start) {
    text_free(&start->recovery.faults);
    pretrained_close(&start->model);
}

bool start_point_restore(StartPoint *start, Engine *engine, Error *error) {
    if (start->kind == START_FRESH)
        return state_initialize(engine, error);
    return state_load(engine, &start->model, start->with_optimizer, error);
}
