// Checking UTF-8.
#ifndef NEOX_BASE_UTF8_H
#define NEOX_BASE_UTF8_H

#include <stddef.h>

#include "base/text.h"

// How many bytes come before the first that is not part of a well-formed character.
size_t utf8_valid_length(const char *bytes, size_t length);

// Appends `bytes` with U+FFFD in place of each such byte, and returns how many there were.
size_t utf8_append_repaired(Text *text, const char *bytes, size_t length);

#endif
