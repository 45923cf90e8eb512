// Fetching what the next matmul needs while this one runs. Asked for all at once, the lines would
// queue up and stall the processor, so the matmul asks for a few at a time.
#ifndef NEOX_BACKEND_CPU_KERNELS_LOOKAHEAD_H
#define NEOX_BACKEND_CPU_KERNELS_LOOKAHEAD_H

#include "backend/cpu/kernels/vector.h"
#include "base/macros.h"

enum {
    LINE = 16 // floats in a cache line
};

// `runs` of `length` floats that begin `stride` apart, and then those of `next`. {0} is nothing.
typedef struct Lookahead {
    const float *run;
    int64_t stride, length, runs, offset;
    const struct Lookahead *next;
} Lookahead;

// One of several equal shares of the runs.
static inline Lookahead share_of_runs(Lookahead ahead, int64_t share, int64_t shares) {
    int64_t first = share * ahead.runs / shares, end = (share + 1) * ahead.runs / shares;
    if (first == end)
        return (Lookahead){0};
    return (Lookahead){ahead.run + first * ahead.stride, ahead.stride, ahead.length, end - first};
}

static inline Lookahead followed_by(Lookahead ahead, const Lookahead *next) {
    ahead.next = next;
    return ahead.runs > 0 ? ahead : *next;
}

static inline int64_t lines_of(Lookahead ahead) {
    int64_t lines = 0;
    for (const Lookahead *part = &ahead; part; part = part->next)
        lines += part->runs * divide_up(part->length, LINE);
    return lines;
}

ALWAYS_INLINE void fetch_lines(Lookahead *ahead, int64_t lines) {
    for (; lines > 0 && ahead->runs > 0; lines--) {
        __builtin_prefetch(ahead->run + ahead->offset, 0, 2);
        ahead->offset += LINE;
        if (__builtin_expect(ahead->offset < ahead->length, 1))
            continue;
        ahead->offset = 0;
        ahead->run += ahead->stride;
        if (--ahead->runs == 0 && ahead->next)
            *ahead = *ahead->next;
    }
}

#endif
