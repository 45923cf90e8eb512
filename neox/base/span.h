// A run of indices.
#ifndef NEOX_BASE_SPAN_H
#define NEOX_BASE_SPAN_H

#include "base/macros.h"

typedef struct {
    int64_t begin, end; // `end` is excluded
} Span;

static inline int64_t span_length(Span span) {
    return span.end - span.begin;
}

// What both have. It may be empty.
static inline Span span_overlap(Span a, Span b) {
    int64_t begin = max_i64(a.begin, b.begin);
    return (Span){begin, max_i64(begin, min_i64(a.end, b.end))};
}

// Share `index` of 0..total, divided as evenly as it can be into `shares`.
static inline Span span_share(int64_t total, int64_t index, int64_t shares) {
    return (Span){total * index / shares, total * (index + 1) / shares};
}

#endif
