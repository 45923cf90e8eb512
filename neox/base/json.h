// Small additions to Jansson. They are inline, so that base/ links without that library.
#ifndef NEOX_BASE_JSON_H
#define NEOX_BASE_JSON_H

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/slice.h"

static inline Slice slice_of_json(const json_t *string) { // with no `data` for any other value
    return (Slice){json_string_value(string), json_string_length(string)};
}

// A number, or null for one that is not finite, which JSON cannot spell.
static inline json_t *json_measure(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

// Indented, and complete or not at all. Takes the reference to `json`.
static inline bool json_write_file(const char *path, json_t *json, Error *error) {
    char *text = json_dumps(json, JSON_INDENT(1));
    bool ok = text ? file_replace(path, text, strlen(text), error)
                   : fail_run(error, "not enough memory to write %s", path);
    free(text);
    json_decref(json);
    return ok;
}

#endif
