// Checking UTF-8, and finding its characters.
#ifndef NEOX_BASE_UTF8_H
#define NEOX_BASE_UTF8_H

#include <stddef.h>

#include "base/text.h"

static inline bool is_trail_byte(char byte) {
    return (byte & 0xC0) == 0x80;
}

// In bytes, of the character that starts so.
static inline size_t unicode_width(char lead) {
    uint8_t byte = (uint8_t)lead;
    return (size_t)1 + (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0);
}

// How many bytes come before the first that is not part of a well-formed character.
size_t utf8_valid_length(const char *bytes, size_t length);

// How many bytes at the end begin a character that more bytes may complete.
size_t utf8_unfinished_length(const char *bytes, size_t length);

// Appends `bytes` with U+FFFD in place of each malformed byte, and returns how many there were.
size_t utf8_append_repaired(Text *text, const char *bytes, size_t length);

#endif
