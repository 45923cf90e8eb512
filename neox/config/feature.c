// The features that one switch turns on, and the keys that mean nothing without it.
#include <string.h>

#include "config/draft.h"

// A switch that was rejected, or that a missing `load` would have supplied, may be on.
static bool is_unknown(const Draft *draft, const char *name) {
    size_t index = key_index(name);
    return draft->invalid[index] ||
           (draft->lacks_model && (config_keys[index].kind & KINDS_INHERITED));
}

static bool has_experts(const Config *config) {
    return config->model.moe_num_experts > 1;
}

static bool has_mamba(const Config *config) {
    return model_has_attention(&config->model, ATTENTION_KIND_MAMBA);
}

static bool has_mup(const Config *config) {
    const TrainingConfig *training = &config->training;
    return config->model.use_mup || training->coord_check || training->save_base_shapes;
}

static bool has_curriculum(const Config *config) {
    return config->training.has_curriculum;
}

static bool has_fp8(const Config *config) {
    return config->precision.precision == PRECISION_FP8 || config->precision.te_fp8_mha;
}

static bool has_wandb(const Config *config) {
    return config->logging.use_wandb;
}

static bool has_noise_scale(const Config *config) {
    return config->logging.log_gradient_noise_scale;
}

typedef struct {
    const char *prefix; // of its keys' names
    const char *switch_key;
    bool (*is_on)(const Config *config);
    const char *exception; // a key with that prefix which is always read, or NULL
} Feature;

static const Feature features[] = {
    {"moe_", "moe_num_experts", has_experts},
    {"mamba_", "attention_config", has_mamba},
    {"mup_", "use_mup", has_mup},
    {"base_shapes_file", "use_mup", has_mup},
    {"curriculum_learning.", "curriculum_learning.enabled", has_curriculum},
    {"te_fp8_", "precision", has_fp8, "te_fp8_mha"},
    {"wandb_", "use_wandb", has_wandb},
    {"gradient_noise_scale_", "log_gradient_noise_scale", has_noise_scale},
};

static const Feature *feature_of(const Key *key) {
    for (size_t i = 0; key->status == KEY_WORKS && i < COUNT_OF(features); i++) {
        const Feature *feature = &features[i];
        if (string_starts_with(key->name, feature->prefix) &&
            strcmp(key->name, feature->switch_key) != 0 &&
            !(feature->exception && strcmp(key->name, feature->exception) == 0))
            return feature;
    }
    return NULL;
}

bool key_tunes_feature(const Key *key) {
    return feature_of(key) != NULL;
}

bool feature_is_off(const Draft *draft, const Key *key) {
    const Feature *feature = feature_of(key);
    return feature && !feature->is_on(draft->config) && !is_unknown(draft, feature->switch_key);
}

bool feature_has_map(const char *map) {
    for (size_t i = 0; i < COUNT_OF(features); i++)
        if (string_starts_with(features[i].prefix, map) &&
            strcmp(features[i].prefix + strlen(map), ".") == 0)
            return true;
    return false;
}
