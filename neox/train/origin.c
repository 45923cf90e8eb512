#include "train/origin.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "checkpoint/save_folder.h"
#include "train/continuity.h"

// Either may be missing, so long as both are spelled the same.
static bool same_folder(const char *a, const char *b) {
    if (!a || !b)
        return false;
    char *real_a = realpath(a, NULL), *real_b = realpath(b, NULL);
    size_t length_a = strlen(a), length_b = strlen(b);
    length_a -= length_a > 1 && a[length_a - 1] == '/';
    length_b -= length_b > 1 && b[length_b - 1] == '/';
    bool same = real_a && real_b ? strcmp(real_a, real_b) == 0
                                 : length_a == length_b && strncmp(a, b, length_a) == 0;
    free(real_a);
    free(real_b);
    return same;
}

// A checkpoint in `save` comes first: once a run has saved, the same command must continue it.
static bool locate(const Config *config, char **folder, bool *in_save, Error *error) {
    const CheckpointConfig *keys = &config->checkpoint;
    bool one_folder = same_folder(keys->save, keys->load);
    if (keys->save) {
        int64_t step = one_folder || !keys->load ? keys->iteration : STEP_LATEST;
        Resolution found = save_folder_resolve(keys->save, step, folder, error);
        *in_save = found == RESOLVED_FOUND;
        if (found != RESOLVED_NOTHING)
            return *in_save || fail_within(error, "%s: save", config_where(config, "save"));
    }
    if (!keys->load || (one_folder && !keys->finetune)) {
        const char *key = keys->finetune ? "finetune" : "iteration";
        return (!keys->finetune && keys->iteration == STEP_LATEST) ||
               fail_input(error, "%s: %s needs a checkpoint; set load to a folder that has one",
                          config_where(config, key), key);
    }
    Resolution found = save_folder_resolve(keys->load, keys->iteration, folder, error);
    if (found == RESOLVED_NOTHING)
        return fail_input(error, "%s: load: %s; correct the path, or to start afresh remove %s",
                          config_where(config, "load"), error->message,
                          keys->finetune ? "load and finetune" : "load");
    return found == RESOLVED_FOUND || fail_within(error, "%s: load", config_where(config, "load"));
}

// Whether the checkpoint in `save` came from the same command, as far as its start goes.
static bool is_this_run(const CheckpointConfig *keys, const CheckpointConfig *stored) {
    if (keys->finetune)
        return stored->finetune && same_folder(stored->load, keys->load);
    return !keys->load || same_folder(keys->load, keys->save) ||
           same_folder(keys->load, stored->load);
}

static bool open_checkpoint(Origin *origin, const char *folder, Config *stored, Error *error) {
    checkpoint_close(&origin->checkpoint);
    config_free(stored);
    char *manifest = string_format("%s/" MANIFEST_NAME, folder);
    bool ok = checkpoint_open(&origin->checkpoint, folder, error) &&
              config_from_json(origin->checkpoint.manifest.record.config, manifest, stored, error);
    free(manifest);
    return ok;
}

// `load` asks for something new, and `save` is not empty. Going back to one of its own steps is
// fine; anything else would write over what is there.
static bool open_rollback(Origin *origin, const Config *config, Config *stored, Error *error) {
    const CheckpointConfig *keys = &config->checkpoint;
    char *parent = string_format("%s/..", keys->load), *folder = NULL;
    bool ok =
        !keys->finetune && same_folder(parent, keys->save)
            ? save_folder_resolve(keys->load, keys->iteration, &folder, error) == RESOLVED_FOUND &&
                  open_checkpoint(origin, folder, stored, error)
            : fail_input(
                  error,
                  "%s: save: %s holds checkpoints of another run, which starting from %s would "
                  "overwrite; give save a new folder, or to continue that run remove %s",
                  config_where(config, "save"), keys->save, keys->load,
                  keys->finetune ? "load and finetune" : "load");
    free(parent);
    free(folder);
    return ok;
}

static bool check_resume(Origin *origin, Config *config, const Config *stored, Error *error) {
    const RunRecord *record = &origin->checkpoint.manifest.record;
    const char *folder = origin->checkpoint.folder;
    if (!counters_from_json(&origin->counters, record->step, record->trainer, error))
        return fail_within(error, "%s/" MANIFEST_NAME, folder);
    // no_load_optim is for how a run starts. When the same command resumes it, the moments are its
    // own.
    origin->with_optimizer =
        !config->checkpoint.no_load_optim || (origin->in_save && stored->checkpoint.no_load_optim);
    if (!origin->with_optimizer)
        origin->counters.moment_updates = 0;
    else if (!continuity_of_optimizer(config, stored, folder, error))
        return false;
    if (record->step > config->training.train_iters)
        return fail_input(error,
                          "%s: train_iters is %" PRId64 ", but %s is already further on; raise it, "
                          "or use other save and load folders for a new run",
                          config_where(config, "train_iters"), config->training.train_iters,
                          folder);
    if (!continuity_of_schedule(config, stored, folder, error))
        return false;
    continuity_report_changes(config, stored);
    return true;
}

bool origin_find(Origin *origin, Config *config, const json_t *tokenizer, Error *error) {
    *origin = (Origin){ORIGIN_FRESH};
    char *folder = NULL;
    if (!locate(config, &folder, &origin->in_save, error))
        return false;
    if (!folder)
        return true;

    origin->kind =
        config->checkpoint.finetune && !origin->in_save ? ORIGIN_FINETUNE : ORIGIN_RESUME;
    const RunRecord *record = &origin->checkpoint.manifest.record;
    Config stored = {0};
    bool ok = open_checkpoint(origin, folder, &stored, error) &&
              (!origin->in_save || is_this_run(&config->checkpoint, &stored.checkpoint) ||
               open_rollback(origin, config, &stored, error)) &&
              continuity_of_model(config, &stored, origin->checkpoint.folder, error) &&
              (origin->kind == ORIGIN_FINETUNE || check_resume(origin, config, &stored, error));
    if (ok && record->tokenizer && !json_equal(record->tokenizer, tokenizer))
        log_warning("the tokenizer's files differ from those that %s was trained with",
                    origin->checkpoint.folder);
    config_free(&stored);
    free(folder);
    return ok;
}

void origin_free(Origin *origin) {
    checkpoint_close(&origin->checkpoint);
}

bool origin_restore(Origin *origin, Engine *engine, Error *error) {
    if (origin->kind == ORIGIN_FRESH)
        return state_initialize(engine, error);
    return state_load(engine, &origin->checkpoint, origin->with_optimizer, error);
}
