// How a config differs from the one that a model was saved with.
#ifndef NEOX_CONFIG_DIFFERENCES_H
#define NEOX_CONFIG_DIFFERENCES_H

#include "config/config.h"

// A line for each key of those kinds (see schema.yml) that differs. The caller frees the text.
Text config_list_differences(const Config *config, const Config *stored, KeyKinds kinds);

// Those lines for the keys that decide what a model's weights mean.
Text config_list_contradictions(const Config *config, const Config *stored);

// Whether both have adapters of one rank on the same projections, or neither has any.
bool config_has_same_adapters(const Config *config, const Config *stored);

// And for the keys that change what it computes, but by little enough to train on.
Text config_list_adjustments(const Config *config, const Config *stored);

#endif
