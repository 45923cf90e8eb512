#include "checkpoint/pretrained.h"

#include <stdlib.h>

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "checkpoint/adapters/base.h"
#include "checkpoint/adapters/peft.h"
#include "checkpoint/convert/import.h"
#include "checkpoint/save_folder.h"
#include "config/differences.h"

enum {
    MAX_BASES = 32 // each under the adapters of the one before
};

static bool open_ours(Pretrained *model, Error *error) {
    char *manifest = string_format("%s/" MANIFEST_NAME, model->folder);
    bool ok =
        checkpoint_open(&model->checkpoint, model->folder, error) &&
        config_from_json(model->checkpoint.manifest.record.config, manifest, &model->config, error);
    free(manifest);
    return ok;
}

static Resolution open_located(Pretrained *model, const char *name, Location location,
                               Error *error) {
    *model = (Pretrained){location.path};
    if (location.format != FORMAT_OURS)
        model->import = memory_new(1, sizeof *model->import);
    if (model->import ? import_open(model->import, name, &location, &model->config, error)
                      : open_ours(model, error))
        return RESOLVED_FOUND;
    pretrained_close(model);
    return RESOLVED_FAILED;
}

// For a look at its config, before the model is opened to be used.
static Resolution open_named(Pretrained *model, const char *name, int64_t step, bool may_fetch,
                             Error *error) {
    Location location;
    *model = (Pretrained){0};
    Resolution found = location_resolve(&location, name, step, may_fetch, error);
    return found == RESOLVED_FOUND ? open_located(model, name, location, error) : found;
}

Resolution pretrained_open(Pretrained *model, const char *name, int64_t step, Error *error) {
    Location location;
    *model = (Pretrained){0};
    Resolution found = location_resolve(&location, name, step, true, error);
    location_report(&location);
    return found == RESOLVED_FOUND ? open_located(model, name, location, error) : found;
}

void pretrained_close(Pretrained *model) {
    if (model->base)
        pretrained_close(model->base);
    free(model->base);
    parameter_table_free(&model->unmerged);
    peft_close(model);
    if (model->import)
        import_close(model->import);
    free(model->import);
    checkpoint_close(&model->checkpoint);
    config_free(&model->config);
    parameter_table_free(&model->table);
    free(model->folder);
    *model = (Pretrained){0};
}

static bool is_peft(const Pretrained *model) {
    return model->import && model->import->is_peft;
}

static bool has_base(const Pretrained *model) {
    return is_peft(model) || model->checkpoint.manifest.record.base;
}

// `moved` stands for the named model, unless that is there and has a base itself: then it is left
// for that one.
static bool find_base(Pretrained *model, const char *name, const char **moved, bool may_fetch,
                      Error *error) {
    Pretrained *base = model->base = memory_new(1, sizeof *base);
    bool found =
        name && open_named(base, name, STEP_LATEST, may_fetch && !*moved, error) == RESOLVED_FOUND;
    if (*moved && !(found && has_base(base))) {
        pretrained_close(base);
        name = *moved;
        *moved = NULL;
        return open_named(base, name, STEP_LATEST, may_fetch, error) == RESOLVED_FOUND ||
               fail_within(error, "lora_base");
    }
    return found || fail_input(error,
                               "%s holds only adapters, and their base cannot be opened: %s. To "
                               "say where it is, " BASE_ADVICE,
                               model->folder, name ? error->message : "none is named");
}

static bool open_bases(Pretrained *model, const char *moved, bool may_fetch, int depth,
                       Error *error) {
    if (model->base || !has_base(model))
        return true;
    if (depth == MAX_BASES)
        return fail_input(
            error, "%s is under more than %d sets of adapters, or is its own base; " BASE_ADVICE,
            model->folder, MAX_BASES);
    PeftConfig options = {0};
    if (is_peft(model) && !peft_config_read(model->folder, &options, error))
        return false;
    char *name = is_peft(model) ? options.base : base_locate(&model->checkpoint);
    bool ok = find_base(model, name, &moved, may_fetch, error) &&
              open_bases(model->base, moved, may_fetch, depth + 1, error) &&
              (is_peft(model) ? peft_assemble(model, &options, error)
                              : base_verify(&model->checkpoint, model->base, error));
    free(name);
    return ok;
}

bool pretrained_open_base(Pretrained *model, const char *moved, Error *error) {
    return open_bases(model, moved, true, 0, error);
}

static unsigned usual_lora_targets(const ModelConfig *model) {
    ModelConfig held;
    Error ignored; // a model that no class computes has its projections adapted apart
    const Architecture *architecture = architecture_choose(model, &held, &ignored);
    return architecture ? class_lora_targets(architecture, model) : 0;
}

// Any checkpoint of a run tells its shape, and the one that is wanted may be damaged.
static bool open_any_step(Pretrained *model, const char *save, int64_t wanted) {
    Error ignored; // training opens `save` again, and reports it then
    bool found = open_named(model, save, wanted, false, &ignored) == RESOLVED_FOUND;
    for (int64_t step = INT64_MAX; !found && (step = save_folder_newest_before(save, step)) >= 0;)
        found = open_named(model, save, step, false, &ignored) == RESOLVED_FOUND;
    return found;
}

// Once a run has saved, it needs `load` no longer.
static bool open_progress(Pretrained *model, const ParentQuery *query) {
    if (query->purpose != CONFIG_FOR_TRAIN || !query->save)
        return false;
    if (same_path(query->save, query->load))
        return open_any_step(model, query->save, query->iteration);
    if (!open_any_step(model, query->save, STEP_LATEST))
        return false;
    if (same_path(model->config.checkpoint.load, query->load))
        return true;
    pretrained_close(model);
    return false;
}

bool pretrained_find_parent(ParentQuery *query, Error *error) {
    Pretrained model = {0};
    Resolution found =
        open_progress(&model, query)
            ? RESOLVED_FOUND
            : open_named(&model, query->load, query->iteration, query->may_fetch, error);
    if (is_peft(&model) && !open_bases(&model, query->lora_base, query->may_fetch, 0, error)) {
        pretrained_close(&model);
        return false;
    }
    if (found == RESOLVED_FOUND && model.config.model.lora_r == 0)
        query->usual_lora_targets = usual_lora_targets;
    if (model.import && !model.config.record)
        query->vocabulary = gpt_neox_vocabulary(&model.import->shards);
    query->is_foreign = model.import != NULL;
    query->parent = model.config;
    model.config = (Config){0};
    pretrained_close(&model);
    return found == RESOLVED_FOUND ||
           (found == RESOLVED_NOTHING && !query->finetune && same_path(query->load, query->save));
}

static bool check_keys(const Pretrained *model, const Config *config, Error *error) {
    Text lines = config_list_contradictions(config, &model->config);
    bool resumes = config->checkpoint.save && !config->checkpoint.finetune && !model->import;
    bool ok = !lines.length ||
              fail_input(error, "the config's model is not the one in %s:%s\n%s", model->folder,
                         lines.data,
                         resumes ? "Restore those values, or use other save and load folders for a "
                                   "new run"
                                 : "Remove those keys, and they come from there");
    text_free(&lines);
    return ok;
}

// Under the adapters it is one model, with any adapters of its own merged in.
static bool check_base(const Pretrained *model, Error *error) {
    Pretrained *base = model->base;
    Config plain = model->config;
    plain.model.lora_r = 0;
    int64_t rows = base->config.record ? base->config.model.padded_vocab_size
                                       : gpt_neox_vocabulary(&base->import->shards);
    base->grown_from = rows < plain.model.padded_vocab_size ? rows : 0;
    return pretrained_check(base, &plain, error) ||
           fail_within(error, "the base of %s", model->folder);
}

// A new run with another scale would not start from the model that it was given.
static bool keeps_adapters(const Pretrained *model, const Config *config) {
    const ModelConfig *wanted = &config->model, *stored = &model->config.model;
    return config_has_same_adapters(config, &model->config) &&
           (wanted->lora_alpha == stored->lora_alpha || !config->checkpoint.finetune ||
            model->is_resumed);
}

// `stored` takes the model's own adapters.
static void list_weights(Pretrained *model, ModelConfig *stored) {
    parameter_table_free(&model->table);
    parameter_table_free(&model->unmerged);
    if (model->merges) {
        stored->lora_r = 0;
        model->table = parameter_table_create(stored);
    }
    stored->lora_r = model->config.model.lora_r;
    stored->lora_targets = model->config.model.lora_targets;
    *(model->merges ? &model->unmerged : &model->table) = parameter_table_create(stored);
}

bool pretrained_check(Pretrained *model, const Config *config, Error *error) {
    if (!pretrained_open_base(model, config->checkpoint.lora_base, error))
        return false;
    Config stored = *config;
    if (model->grown_from)
        stored.model.padded_vocab_size = model->grown_from;
    if (model_is_reward(&model->config.model) && !model_is_reward(&config->model))
        return fail_input(error,
                          "%s is a reward model, which gives scores and cannot generate or predict "
                          "text; to train or evaluate it, set train_impl: rm",
                          model->folder);
    model->lacks_score = model_is_reward(&config->model) && !model_is_reward(&model->config.model);
    stored.model.train_impl = model->config.model.train_impl;
    if (model->config.record && !check_keys(model, &stored, error))
        return false;
    model->merges = model->config.model.lora_r > 0 && !keeps_adapters(model, config);
    list_weights(model, &stored.model);
    if (model->base && !check_base(model, error))
        return false;
    if (model->import)
        return is_peft(model) || import_assemble(model->import, &stored, error);
    return checkpoint_match(&model->checkpoint, model->merges ? &model->unmerged : &model->table, 1,
                            error);
}

void pretrained_report_changes(const Pretrained *model, const Config *config) {
    Text lines = model->config.record ? config_list_adjustments(config, &model->config) : (Text){0};
    if (lines.length)
        log_warning("the weights in %s were trained for a slightly different model:%s",
                    model->folder, lines.data);
    text_free(&lines);
    if (model->merges)
        log_notice("the adapters in %s are merged into the weights, since the config has %s",
                   model->folder, config->model.lora_r ? "other lora settings" : "none");
    if (model->grown_from && config->model.lora_r > 0)
        log_warning("LoRA leaves the embedding and the output layer frozen, so the rows of the new "
                    "tokens will not train");
}

bool pretrained_open_load(Pretrained *model, const Config *config, Error *error) {
    const CheckpointConfig *keys = &config->checkpoint;
    if (pretrained_open(model, keys->load, keys->iteration, error) != RESOLVED_FOUND)
        return fail_within(error, "%s: load", config_where(config, "load"));
    if (!pretrained_check(model, config, error))
        return false;
    pretrained_report_changes(model, config);
    return true;
}
