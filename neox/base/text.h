// Strings: building them, and writing quantities for people to read.
#ifndef NEOX_BASE_TEXT_H
#define NEOX_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macros.h"

// A growing run of bytes. Start from {0}; after any append, `data` ends in a zero byte.
typedef struct {
    char *data;
    size_t length;
    size_t capacity;
} Text;

void text_append(Text *text, const void *bytes, size_t length);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_free(Text *text);

// Returns where `length` more bytes and a terminator can be written. The caller adds to the length.
char *text_make_room(Text *text, size_t length);

// A new string, which the caller frees.
char *string_format(const char *format, ...) PRINTF_LIKE(1, 2) __attribute__((returns_nonnull));

bool string_starts_with(const char *string, const char *prefix);
bool string_ends_with(const char *string, const char *suffix); // ignoring ASCII case

// For "did you mean": the candidate that is the fewest edits from `word`, or NULL if none is near.
const char *string_nearest(const char *word, const char *const *candidates, size_t count);

// A short string returned by value, for use inside one call: printf("%s", label_bytes(n).text).
typedef struct {
    char text[32];
} Label;

Label label_count(int64_t count);     // 14,067,712
Label label_bytes(double bytes);      // 53.7 MiB
Label label_duration(double seconds); // 42s, 3m07s, 2h05m, 12d04h

#endif
