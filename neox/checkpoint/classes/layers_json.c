#include "checkpoint/classes/layers_json.h"

#include <string.h>

#include "base/memory.h"
#include "checkpoint/convert/config_json.h"
#include "config/key.h"

// Their window counts the token itself, and ours does not.
bool layers_json_read_window(const json_t *json, int64_t fallback, ModelConfig *model,
                             Error *error) {
    const json_t *value = json_object_get(json, "sliding_window");
    int64_t window = 1;
    if ((value ? !json_is_null(value) : fallback > 0) &&
        !config_json_size(json, "sliding_window", 2, fallback, &window, error))
        return false;
    model->sliding_window_width = window - 1;
    return true;
}

bool layers_json_read_common_window(const json_t *json, int64_t fallback, ModelConfig *model,
                                    Error *error) {
    const json_t *types = json_object_get(json, "layer_types");
    return json_array_size(types)
               ? config_json_refuse("layer_types", types, "one window for all layers", error)
               : layers_json_read_window(json, fallback, model, error);
}

void layers_json_describe_window(const ModelConfig *model, json_t *json) {
    bool is_used = layers_json_first(model, true) < model->num_layers;
    json_object_set_new(json, "sliding_window",
                        is_used ? json_integer(model->sliding_window_width + 1) : json_null());
}

int64_t layers_json_count(const ModelConfig *model) {
    return (double)model->num_layers <= key_find("num_layers")->maximum ? model->num_layers : 0;
}

int64_t layers_json_first(const ModelConfig *model, bool with_window) {
    int64_t block = 0;
    while (block < model->num_layers && (model_window(model, block) > 0) != with_window)
        block++;
    return block;
}

static bool names_span(const json_t *name, AttentionSpan span) {
    return json_is_string(name) && strcmp(json_string_value(name), attention_span_name(span)) == 0;
}

bool layers_json_read_types(const json_t *json, SlidingRule rule, ModelConfig *model,
                            Error *error) {
    const json_t *names = json_object_get(json, "layer_types");
    bool is_listed = names && !json_is_null(names), any_slides = false;
    int64_t count = layers_json_count(model);
    if (is_listed && count > 0 && (int64_t)json_array_size(names) != count)
        return config_json_refuse("layer_types", names, "a type for each layer", error);
    int *types = memory_new((size_t)count, sizeof *types);
    model->layer_types = (ChoiceList){types};
    for (int64_t block = 0; block < count; block++) {
        const json_t *name = json_array_get(names, (size_t)block);
        bool slides = is_listed ? names_span(name, ATTENTION_SPAN_SLIDING)
                                : rule.slides(model, block, rule.number);
        if (is_listed && !slides && !names_span(name, ATTENTION_SPAN_FULL))
            return config_json_refuse("an item of layer_types", name,
                                      "full_attention or sliding_attention", error);
        types[block] = slides ? ATTENTION_SPAN_SLIDING : ATTENTION_SPAN_FULL;
        any_slides |= slides;
    }
    if (any_slides && !model->sliding_window_width)
        return fail_input(error, "some layers are of sliding_attention, but there is no "
                                 "sliding_window, or use_sliding_window is off");
    if (any_slides)
        model->layer_types.count = count;
    else
        model->sliding_window_width = 0;
    return true;
}

bool layers_json_read_qwen_types(const json_t *json, Slides *slides, ModelConfig *model,
                                 Error *error) {
    SlidingRule rule = {slides};
    if (json_is_true(json_object_get(json, "use_sliding_window")) &&
        !(layers_json_read_window(json, 4096, model, error) &&
          config_json_size(json, "max_window_layers", 0, 28, &rule.number, error)))
        return false;
    return layers_json_read_types(json, rule, model, error);
}

void layers_json_describe_types(const ModelConfig *model, json_t *json) {
    json_t *names = json_array();
    for (int64_t block = 0; block < model->num_layers; block++) {
        AttentionSpan span =
            model_window(model, block) ? ATTENTION_SPAN_SLIDING : ATTENTION_SPAN_FULL;
        json_array_append_new(names, json_string(attention_span_name(span)));
    }
    json_object_set_new(json, "layer_types", names);
    layers_json_describe_window(model, json);
}
