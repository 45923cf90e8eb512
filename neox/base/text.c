#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

char *text_make_room(Text *text, size_t length) {
    size_t needed = text->length + length + 1;
    if (!text->data || needed > text->capacity) {
        text->capacity = needed > 2 * text->capacity ? needed : 2 * text->capacity;
        text->data = memory_resize(text->data, text->capacity, 1);
    }
    return text->data + text->length;
}

void text_append(Text *text, const void *bytes, size_t length) {
    char *end = text_make_room(text, length);
    if (length)
        memcpy(end, bytes, length);
    end[length] = '\0';
    text->length += length;
}

PRINTF_LIKE(2, 0) static void append_formatted(Text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
    vsnprintf(text_make_room(text, length), length + 1, format, again);
    text->length += length;
    va_end(again);
}

void text_printf(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_formatted(text, format, arguments);
    va_end(arguments);
}

void text_free(Text *text) {
    free(text->data);
    *text = (Text){0};
}

char *string_format(const char *format, ...) {
    Text text = {0};
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&text, format, arguments);
    va_end(arguments);
    return text.data;
}

bool string_starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

bool string_ends_with(const char *string, const char *suffix) {
    size_t length = strlen(string), suffix_length = strlen(suffix);
    return length >= suffix_length && strcasecmp(string + length - suffix_length, suffix) == 0;
}

enum {
    LONGEST_COMPARED = 128
};

// Levenshtein's distance, ignoring case, between the first LONGEST_COMPARED bytes of each.
static int64_t edit_distance(const char *from, const char *to) {
    int64_t from_length = (int64_t)strnlen(from, LONGEST_COMPARED);
    int64_t to_length = (int64_t)strnlen(to, LONGEST_COMPARED);
    int64_t row[LONGEST_COMPARED + 1];
    for (int64_t j = 0; j <= LONGEST_COMPARED; j++)
        row[j] = j;
    for (int64_t i = 1; i <= from_length; i++) {
        int64_t diagonal = row[0];
        row[0] = i;
        for (int64_t j = 1; j <= to_length; j++) {
            bool same = tolower((unsigned char)from[i - 1]) == tolower((unsigned char)to[j - 1]);
            int64_t best = min_i64(diagonal + !same, min_i64(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = best;
        }
    }
    return row[to_length];
}

const char *string_nearest(const char *word, const char *const *candidates, size_t count) {
    const char *nearest = NULL;
    int64_t too_far = max_i64(2, (int64_t)strlen(word) / 2) + 1;
    for (size_t i = 0; i < count; i++) {
        int64_t distance = edit_distance(word, candidates[i]);
        if (distance < too_far) {
            too_far = distance;
            nearest = candidates[i];
        }
    }
    return nearest;
}

PRINTF_LIKE(1, 2) static Label label_format(const char *format, ...) {
    Label label;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label.text, sizeof label.text, format, arguments);
    va_end(arguments);
    return label;
}

Label label_count(int64_t count) {
    Label plain = label_format("%" PRId64, count), label = {{0}};
    size_t length = strlen(plain.text), written = 0;
    for (size_t i = 0; i < length; i++) {
        if (i > 0 && plain.text[i - 1] != '-' && (length - i) % 3 == 0)
            label.text[written++] = ',';
        label.text[written++] = plain.text[i];
    }
    return label;
}

Label label_bytes(double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    return label_format("%.*f %s", unit > 0, bytes, units[unit]);
}

Label label_duration(double seconds) {
    long long whole = llround(fmin(seconds, 1e15));
    long long minutes = whole / 60, hours = minutes / 60, days = hours / 24;
    if (days)
        return label_format("%lldd%02lldh", days, hours % 24);
    if (hours)
        return label_format("%lldh%02lldm", hours, minutes % 60);
    if (minutes)
        return label_format("%lldm%02llds", minutes, whole % 60);
    return label_format("%llds", whole);
}
