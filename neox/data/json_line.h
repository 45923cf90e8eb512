// The text in one line of a JSON Lines corpus.
#ifndef NEOX_DATA_JSON_LINE_H
#define NEOX_DATA_JSON_LINE_H

#include <stddef.h>

#include "base/error.h"
#include "base/text.h"

bool json_line_is_blank(const char *line, size_t length);

// Sets texts[i] to the value of keys[i]: a string, or a list of them joined by blank lines. For one
// key, the line may also be a bare string. An error leaves it to the caller to say where.
bool json_line_read(const char *line, size_t length, const char *const *keys, size_t key_count,
                    Text *texts, Error *error);

#endif
