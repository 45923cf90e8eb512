#include "checkpoint/adapters/peft_config.h"

#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "checkpoint/convert/config_json.h"
#include "checkpoint/convert/hugging_face.h"
#include "hub/name.h"

// Those that are read, that the tensors tell, or that matter only beside one that is refused.
static const char *const harmless[] = {
    "r",
    "lora_alpha",
    "lora_dropout",
    "use_rslora",
    "base_model_name_or_path",
    "revision",
    "target_modules",
    "target_parameters",
    "exclude_modules",
    "fan_in_fan_out",
    "auto_mapping",
    "inference_mode",
    "peft_version",
    "runtime_config",
    "layers_pattern",
    "megatron_core",
    "qalora_group_size",
    "eva_config",
    "ensure_weight_tying",
};

// The other ways to initialize adapters change the base, or how they train.
static const struct {
    const char *name, *allowed; // as a JSON list
} choices[] = {
    {"peft_type", "[\"LORA\"]"},
    {"task_type", "[\"CAUSAL_LM\", null]"},
    {"bias", "[\"none\"]"},
    {"init_lora_weights", "[true, false, \"gaussian\", \"eva\", \"orthogonal\"]"},
};

static bool is_among(const json_t *value, const char *list) {
    json_t *allowed = json_loads(list, 0, NULL);
    bool found = false;
    for (size_t i = 0; i < json_array_size(allowed); i++)
        found |= json_equal(value, json_array_get(allowed, i));
    json_decref(allowed);
    return found;
}

// PEFT gains options with each release, so one that is not known must be off.
static bool check_option(const char *name, const json_t *value, Error *error) {
    for (size_t i = 0; i < COUNT_OF(harmless); i++)
        if (strcmp(name, harmless[i]) == 0)
            return true;
    const char *allowed = "[null, false, {}, []]";
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (strcmp(name, choices[i].name) == 0)
            allowed = choices[i].allowed;
    if (is_among(value, allowed))
        return true;
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
    error_set(error, ERROR_INPUT,
              "%.100s is %.200s, and neox has only plain LoRA; merge the adapter with PEFT's "
              "merge_and_unload and load that model, or remove the key if it changes nothing",
              name, text);
    free(text);
    return false;
}

static bool read_number(const json_t *json, const char *name, double fallback, double *number,
                        Error *error) {
    *number = fallback;
    return !json_object_get(json, name) || config_json_number(json, name, number, error);
}

// As in transformers, it is a path if there is one, and else a name on the Hub.
static char *name_base(const json_t *json, const char *folder) {
    const char *name = json_string_value(json_object_get(json, "base_model_name_or_path"));
    const char *revision = json_string_value(json_object_get(json, "revision"));
    if (!name || !*name)
        return NULL;
    if (path_exists(name) || name[0] == '/')
        return string_format("%s", name);
    if (name[0] == '.' || folder_has(folder, name))
        return string_format("%s/%s", folder, name);
    return string_format(HUB_PREFIX "%s%s%s", name, revision ? "@" : "", revision ? revision : "");
}

static bool is_doubled(const json_t *json, const char *patterns, const char *plain) {
    const json_t *map = json_object_get(json, patterns), *usual = json_object_get(json, plain);
    return json_object_size(map) == 1 && json_is_number(usual) &&
           json_number_value(json_object_get(map, ".*\\.gate_up_proj")) ==
               2 * json_number_value(usual);
}

// What PEFT makes of the targets gate_proj and up_proj where experts are fused: one adapter of
// twice the rank. It takes the two patterns that say so out of `json`.
static bool take_doubling(json_t *json) {
    if (!is_doubled(json, "rank_pattern", "r") ||
        !is_doubled(json, "alpha_pattern", "lora_alpha") ||
        json_is_true(json_object_get(json, "use_rslora")))
        return false;
    json_object_del(json, "rank_pattern");
    json_object_del(json, "alpha_pattern");
    return true;
}

static bool read_options(json_t *json, const char *folder, PeftConfig *config, Error *error) {
    bool doubles = take_doubling(json);
    const char *name;
    json_t *value;
    json_object_foreach(json, name, value) {
        if (!check_option(name, value, error))
            return false;
    }
    if (!config_json_size(json, "r", 1, 8, &config->r, error) ||
        !read_number(json, "lora_alpha", 8, &config->alpha, error) ||
        !read_number(json, "lora_dropout", 0, &config->dropout, error))
        return false;
    const json_t *is_stabilized = json_object_get(json, "use_rslora");
    if (is_stabilized && !json_is_boolean(is_stabilized))
        return config_json_refuse("use_rslora", is_stabilized, "true or false", error);
    if (json_is_true(is_stabilized))
        config->alpha *= sqrt((double)config->r);
    config->gate_up_r = (doubles ? 2 : 1) * config->r;
    config->base = name_base(json, folder);
    return true;
}

bool peft_config_read(const char *folder, PeftConfig *config, Error *error) {
    *config = (PeftConfig){0};
    char *path = string_format("%s/" PEFT_CONFIG_NAME, folder);
    json_t *json = hugging_face_read_object(path, error);
    bool ok = json && (read_options(json, folder, config, error) || fail_within(error, "%s", path));
    json_decref(json);
    free(path);
    return ok;
}
