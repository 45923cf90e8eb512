// Bytes that someone else owns. They may hold zeros, and need not end in one.
#ifndef NEOX_BASE_SLICE_H
#define NEOX_BASE_SLICE_H

#include <string.h>

#include "base/text.h"

typedef struct {
    const char *data;
    size_t length;
} Slice;

static inline Slice slice_of(const char *string) {
    return (Slice){string, strlen(string)};
}

static inline Slice slice_of_text(const Text *text) {
    return (Slice){text->data, text->length};
}

static inline Slice slice_between(Slice slice, size_t begin, size_t end) {
    return (Slice){slice.data + begin, end - begin};
}

static inline bool slice_starts_with(Slice slice, Slice prefix) {
    return slice.length >= prefix.length && memcmp(slice.data, prefix.data, prefix.length) == 0;
}

static inline bool slice_ends_with(Slice slice, Slice suffix) {
    return slice.length >= suffix.length &&
           memcmp(slice.data + slice.length - suffix.length, suffix.data, suffix.length) == 0;
}

static inline bool slice_equals(Slice a, Slice b) {
    return a.length == b.length && slice_starts_with(a, b);
}

static inline bool slice_is(Slice slice, const char *string) {
    return slice_equals(slice, slice_of(string));
}

// For "%.*s" in a message, where a huge token should not drown the rest.
#define SLICE_SHOWN(slice) (int)((slice).length < 100 ? (slice).length : 100), (slice).data

static inline void text_append_slice(Text *text, Slice slice) {
    text_append(text, slice.data, slice.length);
}

#endif
