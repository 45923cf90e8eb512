#include "checkpoint/convert/config_json.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

#define LARGEST_SIZE 1e12

bool config_json_refuse(const char *name, const json_t *value, const char *wanted, Error *error) {
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    error_set(error, ERROR_INPUT, "%s is %.80s, but neox can compute only with %s", name,
              text ? text : "missing", wanted);
    free(text);
    return false;
}

bool config_json_size(const json_t *json, const char *name, int64_t least, int64_t fallback,
                      int64_t *size, Error *error) {
    const json_t *value = json_object_get(json, name);
    double number = value ? json_number_value(value) : (double)fallback;
    bool ok = (!value || json_is_number(value)) && number == floor(number) &&
              number >= (double)least && number <= LARGEST_SIZE;
    *size = ok ? (int64_t)number : 0;
    char wanted[48];
    snprintf(wanted, sizeof wanted, "a whole number from %" PRId64, max_i64(least, 1));
    return ok || config_json_refuse(name, value, wanted, error);
}

bool config_json_number(const json_t *json, const char *name, double *number, Error *error) {
    const json_t *value = json_object_get(json, name);
    *number = json_number_value(value);
    return json_is_number(value) || config_json_refuse(name, value, "a number", error);
}

static bool is_set(const json_t *json, const char *name) {
    const json_t *value = json_object_get(json, name);
    return json_object_size(value) || json_array_size(value) || json_number_value(value) != 0;
}

static bool has_type(const json_t *json, const char *type) {
    const char *name = json_string_value(json_object_get(json, "model_type"));
    return name && strcmp(name, type) == 0;
}

void config_json_warn(const json_t *json, const char *path, bool has_window) {
    static bool has_warned; // a command opens its one model several times
    if (has_warned)
        return;
    has_warned = true;
    static const char in_cache[] = "transformers applies it to this class only while generating";
    const struct {
        const char *name, *reason;
        bool applies;
    } members[] = {
        {"auto_map", "the model's own code is not run, and may compute something else", true},
        {"layerdrop", "no layer is skipped in training", has_type(json, "opt")},
        {"router_jitter_noise", "moe_jitter_eps is the nearest, and spares the experts' input",
         has_type(json, "mixtral")},
        {"sliding_window", in_cache, !has_window},
        {"vision_config", "only the language model is loaded, and an export has no other", true},
        {"attention_chunk_size", in_cache, true},
    };
    for (size_t i = 0; i < COUNT_OF(members); i++)
        if (members[i].applies && is_set(json, members[i].name))
            log_warning("%s: %s is not used: %s", path, members[i].name, members[i].reason);
}

bool config_json_check(const json_t *json, Error *error) {
    const char *weights = json_string_value(json_object_get(json, "transformers_weights"));
    const struct {
        const char *name, *wanted;
        bool is_refused;
    } members[] = {
        {"quantization_config", "plain weights",
         json_is_object(json_object_get(json, "quantization_config"))},
        {"is_causal", "causal attention", json_is_false(json_object_get(json, "is_causal"))},
        {"use_bidirectional_attention", "causal attention",
         json_is_true(json_object_get(json, "use_bidirectional_attention"))},
        {"per_layer_config", "layers that are all alike", is_set(json, "per_layer_config")},
        {"pruned_heads", "all the heads", is_set(json, "pruned_heads")},
        {"transformers_weights", "model.safetensors; rename that file, and remove the member",
         weights && strcmp(weights, "model.safetensors") != 0 &&
             strcmp(weights, "model.safetensors.index.json") != 0},
    };
    for (size_t i = 0; i < COUNT_OF(members); i++)
        if (members[i].is_refused)
            return config_json_refuse(members[i].name, json_object_get(json, members[i].name),
                                      members[i].wanted, error);
    return true;
}
