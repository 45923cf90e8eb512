// config.json's sliding window, and the layers that have it.
#ifndef NEOX_CHECKPOINT_CLASSES_LAYERS_JSON_H
#define NEOX_CHECKPOINT_CLASSES_LAYERS_JSON_H

#include <jansson.h>

#include "config/config.h"

// A `fallback` of 0 is null.
bool layers_json_read_window(const json_t *json, int64_t fallback, ModelConfig *model,
                             Error *error);

// For a class that gives it to every layer, whatever layer_types says.
bool layers_json_read_common_window(const json_t *json, int64_t fallback, ModelConfig *model,
                                    Error *error);

void layers_json_describe_window(const ModelConfig *model, json_t *json);

// Which layers slide if there is no layer_types: a function of the class's, and a number for it.
typedef bool Slides(const ModelConfig *model, int64_t block, int64_t number);

typedef struct {
    Slides *slides;
    int64_t number;
} SlidingRule;

// After the window, which it takes away if no layer slides.
bool layers_json_read_types(const json_t *json, SlidingRule rule, ModelConfig *model, Error *error);

// Both, as the Qwens have them: behind use_sliding_window, with max_window_layers for the number.
bool layers_json_read_qwen_types(const json_t *json, Slides *slides, ModelConfig *model,
                                 Error *error);

// With the window.
void layers_json_describe_types(const ModelConfig *model, json_t *json);

// The length of a list by layer: 0 for a num_layers that the config's rules will refuse.
int64_t layers_json_count(const ModelConfig *model);

// The first layer that has a window, or that has none; num_layers if there is no such layer.
int64_t layers_json_first(const ModelConfig *model, bool with_window);

#endif
