// What a config takes from the model that `load` names.
#ifndef NEOX_CONFIG_INHERIT_H
#define NEOX_CONFIG_INHERIT_H

#include "config/config.h"

// config_where's answer for a key that only fine-tuning has a default for.
#define FINETUNING_DEFAULT "fine-tuning default"

// config/ reads no checkpoints, so it puts this question to ConfigSources' `find_parent`.
struct ParentQuery {
    const char *load, *save; // `save` may be NULL
    int64_t iteration;
    bool finetune;
    ConfigPurpose purpose;
    bool may_fetch;
    const char *lora_base; // or NULL

    Config parent;      // the answer: a stored config, or {0} if the run may start afresh
    int64_t vocabulary; // without a parent: the rows of the embedding, if weights came with no keys
    bool is_foreign;    // only its weights can be used
    // Unless it has adapters: the LORA_BITs of all the projections that its class has, or 0.
    unsigned (*usual_lora_targets)(const ModelConfig *model);
};

// Whether the size of the model's vocabulary, and as a rule its shape, came from `load`.
bool config_has_parent(const Config *config);

bool config_is_finetuning_default(const Config *config, const char *key);

// "seq_length 1024, train_iters 1000", or nothing. The caller frees the text.
Text config_list_finetuning_defaults(const Config *config);

#endif
