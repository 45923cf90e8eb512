#include "checkpoint/pretrained.h"

#include <stdlib.h>

#include "base/log.h"
#include "checkpoint/listing.h"

static bool open_ours(Pretrained *model, Error *error) {
    char *manifest = string_format("%s/" MANIFEST_NAME, model->folder);
    bool ok =
        checkpoint_open(&model->checkpoint, model->folder, error) &&
        config_from_json(model->checkpoint.manifest.record.config, manifest, &model->config, error);
    free(manifest);
    return ok;
}

Resolution pretrained_open(Pretrained *model, const char *name, int64_t step, Error *error) {
    *model = (Pretrained){0};
    Resolution found = save_folder_resolve(name, step, &model->folder, error);
    if (found == RESOLVED_FOUND && !open_ours(model, error))
        found = RESOLVED_FAILED;
    if (found != RESOLVED_FOUND)
        pretrained_close(model);
    return found;
}

void pretrained_close(Pretrained *model) {
    checkpoint_close(&model->checkpoint);
    config_free(&model->config);
    free(model->folder);
    *model = (Pretrained){0};
}

// Once a run has saved, it needs `load` no longer.
static bool open_progress(Pretrained *model, const ParentQuery *query) {
    Error ignored; // training opens `save` again, and reports it then
    if (query->purpose != CONFIG_FOR_TRAIN || !query->save ||
        same_folder(query->save, query->load) ||
        pretrained_open(model, query->save, STEP_LATEST, &ignored) != RESOLVED_FOUND)
        return false;
    if (same_folder(model->config.checkpoint.load, query->load))
        return true;
    pretrained_close(model);
    return false;
}

bool pretrained_find_parent(ParentQuery *query, Error *error) {
    Pretrained model = {0};
    Resolution found = open_progress(&model, query)
                           ? RESOLVED_FOUND
                           : pretrained_open(&model, query->load, query->iteration, error);
    query->parent = model.config;
    model.config = (Config){0};
    pretrained_close(&model);
    return found == RESOLVED_FOUND ||
           (found == RESOLVED_NOTHING && !query->finetune && same_folder(query->load, query->save));
}

bool pretrained_check(const Pretrained *model, const Config *config, Error *error) {
    Text lines = config_list_contradictions(config, &model->config);
    bool ok = !lines.length ||
              fail_input(error, "the config's model is not the one in %s:%s\n%s", model->folder,
                         lines.data,
                         config->checkpoint.finetune || !config->checkpoint.save
                             ? "Remove those keys, and they come from there"
                             : "Restore those values, or use other save and load folders for a "
                               "new run");
    text_free(&lines);
    return ok;
}

bool pretrained_open_load(Pretrained *model, const Config *config, Error *error) {
    const CheckpointConfig *keys = &config->checkpoint;
    if (pretrained_open(model, keys->load, keys->iteration, error) != RESOLVED_FOUND)
        return fail_within(error, "%s: load", config_where(config, "load"));
    return pretrained_check(model, config, error);
}

static bool names_tokenizer(const TokenizerConfig *keys) {
    return keys->vocab_file || keys->merge_file ||
           keys->tokenizer_type == TOKENIZER_TYPE_CHAR_LEVEL;
}

static Tokenizer *own_tokenizer(const Pretrained *model, Config *config, Error *error) {
    Tokenizer *tokenizer = tokenizer_from_json(model->checkpoint.manifest.record.tokenizer, error);
    if (!tokenizer)
        error_prefix(error, "%s/" MANIFEST_NAME, model->folder);
    else
        config->tokenizer.tokenizer_type = model->config.tokenizer.tokenizer_type;
    return tokenizer;
}

Tokenizer *pretrained_tokenizer(const Pretrained *model, Config *config, Error *error) {
    Tokenizer *tokenizer = model->folder && !names_tokenizer(&config->tokenizer)
                               ? own_tokenizer(model, config, error)
                               : tokenizer_from_config(config, error);
    if (tokenizer && config_set_vocabulary(config, tokenizer_size(tokenizer), error))
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

bool pretrained_load(Pretrained *model, const ModelState *state, Error *error) {
    return checkpoint_load(&model->checkpoint, state, error);
}
