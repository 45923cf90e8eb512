#include "checkpoint/classes/rope_json.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "checkpoint/convert/config_json.h"
#include "config/key.h"
#include "config/rope_scaling.h"

#define ORIGINAL_LENGTH "original_max_position_embeddings"

static const json_t *member_of_either(const json_t *first, const char *name, const json_t *second,
                                      const char *second_name) {
    const json_t *value = json_object_get(first, name);
    bool is_empty = json_is_object(value) && !json_object_size(value);
    return value && !json_is_null(value) && !is_empty ? value
                                                      : json_object_get(second, second_name);
}

// Leaves the number alone if the member is missing or null.
static bool read_optional(const json_t *json, const char *name, double *number, Error *error) {
    const json_t *value = json_object_get(json, name);
    return !value || json_is_null(value) || config_json_number(json, name, number, error);
}

static bool read_factors(const json_t *rope, const char *name, FloatList *list, Error *error) {
    const json_t *array = json_object_get(rope, name);
    size_t count = json_array_size(array);
    double *items = memory_new(count, sizeof *items);
    *list = (FloatList){items, (int64_t)count};
    bool ok = count > 0;
    for (size_t i = 0; ok && i < count; i++) {
        ok = json_is_number(json_array_get(array, i));
        items[i] = json_number_value(json_array_get(array, i));
    }
    return ok || config_json_refuse(name, array, "a list of numbers", error);
}

// Without a factor, yarn and longrope take the ratio of the two lengths.
static bool read_factors_of_length(const json_t *rope, ModelConfig *model, Error *error) {
    model->rope_factor =
        fmax(1, (double)model->max_position_embeddings / (double)model->rope_original_length);
    return read_optional(rope, "factor", &model->rope_factor, error) &&
           read_optional(rope, "attention_factor", &model->rope_attention_factor, error);
}

// mscale and mscale_all_dim are only another way to give the attention_factor.
static bool read_yarn(const json_t *rope, ModelConfig *model, Error *error) {
    double mscale = 0, all_dim = 0;
    if (!read_factors_of_length(rope, model, error) ||
        !read_optional(rope, "beta_fast", &model->rope_beta_fast, error) ||
        !read_optional(rope, "beta_slow", &model->rope_beta_slow, error) ||
        !read_optional(rope, "mscale", &mscale, error) ||
        !read_optional(rope, "mscale_all_dim", &all_dim, error))
        return false;
    double growth = 0.1 * log(fmax(model->rope_factor, 1));
    if (model->rope_attention_factor == 0 && mscale > 0 && all_dim > 0)
        model->rope_attention_factor = (1 + growth * mscale) / (1 + growth * all_dim);
    const json_t *truncate = json_object_get(rope, "truncate");
    model->rope_truncate = !json_is_false(truncate);
    return !truncate || json_is_boolean(truncate) ||
           config_json_refuse("truncate", truncate, "true or false", error);
}

// Their max_position_embeddings is where the scaling begins, and ours is where samples must end.
static bool read_dynamic(const json_t *rope, ModelConfig *model, Error *error) {
    if (!config_json_number(rope, "factor", &model->rope_factor, error))
        return false;
    model->rope_original_length = model->max_position_embeddings;
    model->max_position_embeddings =
        (int64_t)fmin((double)model->rope_original_length * fmax(model->rope_factor, 1),
                      key_find("max_position_embeddings")->maximum);
    return true;
}

static bool read_type(const json_t *rope, ModelConfig *model, Error *error) {
    const Key *key = key_find("rope_scaling.rope_type");
    for (const Choice *choice = key->choices; choice->name; choice++) {
        model->rope_type = choice->value;
        if (strcmp(choice->name, rope_json_type(rope)) == 0)
            return true;
    }
    return config_json_refuse("rope_type", member_of_either(rope, "rope_type", rope, "type"),
                              key->expects, error);
}

// An original length beside the object wins over one in it.
static bool read_original_length(const json_t *json, const json_t *rope, ModelConfig *model,
                                 Error *error) {
    return config_json_size(json_object_get(json, ORIGINAL_LENGTH) ? json : rope, ORIGINAL_LENGTH,
                            1, model->max_position_embeddings, &model->rope_original_length, error);
}

static bool read_scaling(const json_t *json, const json_t *rope, ModelConfig *model, Error *error) {
    switch (model->rope_type) {
    case ROPE_TYPE_DEFAULT:
        break;
    case ROPE_TYPE_LINEAR:
        return config_json_number(rope, "factor", &model->rope_factor, error);
    case ROPE_TYPE_DYNAMIC:
        return read_dynamic(rope, model, error);
    case ROPE_TYPE_LLAMA3:
        return config_json_number(rope, "factor", &model->rope_factor, error) &&
               config_json_number(rope, "low_freq_factor", &model->rope_low_turns, error) &&
               config_json_number(rope, "high_freq_factor", &model->rope_high_turns, error) &&
               read_original_length(json, rope, model, error);
    case ROPE_TYPE_YARN:
        return read_original_length(json, rope, model, error) && read_yarn(rope, model, error);
    case ROPE_TYPE_LONGROPE:
        return read_original_length(json, rope, model, error) &&
               read_factors_of_length(rope, model, error) &&
               read_factors(rope, "short_factor", &model->rope_short_factors, error) &&
               read_factors(rope, "long_factor", &model->rope_long_factors, error);
    }
    return true;
}

const json_t *rope_json_settings(const json_t *json) {
    return member_of_either(json, "rope_scaling", json, "rope_parameters");
}

const char *rope_json_type(const json_t *settings) {
    const json_t *type = member_of_either(settings, "rope_type", settings, "type");
    return !type ? "default" : json_is_string(type) ? json_string_value(type) : "";
}

bool rope_json_read(const json_t *json, const char *base_name, const char *share_name,
                    ModelConfig *model, Error *error) {
    const json_t *rope = rope_json_settings(json);
    if (rope && !json_is_null(rope) && !json_is_object(rope))
        return config_json_refuse("rope_scaling", rope, "an object", error);
    if (json_object_get(rope, "full_attention") || json_object_get(rope, "sliding_attention"))
        return config_json_refuse("rope_parameters", rope, "one setting for all layers", error);
    const json_t *share = member_of_either(rope, "partial_rotary_factor", json, share_name);
    if (share && !json_is_null(share) && !json_is_number(share))
        return config_json_refuse(share_name, share, "a number", error);
    if (json_is_number(share))
        model->rotary_pct = json_number_value(share);
    model->pos_emb = POSITION_KIND_ROTARY;
    bool is_nested = json_object_get(rope, "rope_theta");
    return config_json_size(is_nested ? rope : json, is_nested ? "rope_theta" : base_name, 1,
                            model->rotary_emb_base, &model->rotary_emb_base, error) &&
           read_type(rope, model, error) && read_scaling(json, rope, model, error);
}

// Our keys have their names.
void rope_json_describe_scaling(const ModelConfig *model, json_t *json) {
    if (model->rope_type == ROPE_TYPE_DEFAULT)
        return;
    json_t *rope = json_object();
    for (const Key *key = config_keys; key->status == KEY_WORKS; key++) {
        if (!string_starts_with(key->name, ROPE_SCALING_PREFIX) ||
            !rope_type_reads(model->rope_type, key->name))
            continue;
        json_t *value = key_value(key, &(Config){.model = *model});
        if (!json_is_null(value))
            json_object_set(rope, key->name + strlen(ROPE_SCALING_PREFIX), value);
        json_decref(value);
    }
    if (model->rope_type == ROPE_TYPE_DYNAMIC) {
        json_object_set(json, "max_position_embeddings", json_object_get(rope, ORIGINAL_LENGTH));
        json_object_del(rope, ORIGINAL_LENGTH);
    }
    json_object_set_new(json, "rope_scaling", rope);
}
