// The members of a Hugging Face config.json, whatever its class. The caller adds the file's name to
// an error.
#ifndef NEOX_CHECKPOINT_CONVERT_CONFIG_JSON_H
#define NEOX_CHECKPOINT_CONVERT_CONFIG_JSON_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

// A whole number from `least`, or if it is absent `fallback`.
bool config_json_size(const json_t *json, const char *name, int64_t least, int64_t fallback,
                      int64_t *size, Error *error);

bool config_json_number(const json_t *json, const char *name, double *number, Error *error);

// Fails, saying that `name` has this value and what would work.
bool config_json_refuse(const char *name, const json_t *value, const char *wanted, Error *error);

// Refuses the members that make any class compute something else.
bool config_json_check(const json_t *json, Error *error);

// Warns, once, of those that only may. `has_window` is the class's.
void config_json_warn(const json_t *json, const char *path, bool has_window);

#endif
