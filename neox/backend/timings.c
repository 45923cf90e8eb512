#include "backend/timings.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

#define OPERATION_NUMBER(name, Description) NUMBER_OF_##name,
enum {
    BACKEND_OPERATIONS(OPERATION_NUMBER) OPERATION_COUNT
};

enum {
    MAX_NESTING = 4
};

typedef struct {
    const char *name;
    int64_t calls;
    double seconds;
} Row;

typedef struct {
    Phase phase;
    TimedSpan span;
} Entered;

struct Timings {
    Backend *backend;
    const Operations *untimed;
    int flags;
    Row rows[OPERATION_COUNT];
    double seconds[PHASE_COUNT];
    Entered entered[MAX_NESTING];
    int depth;
    TimedSpan *spans;
    size_t span_count, span_capacity;
};

const char *phase_name(Phase phase) {
    static const char *const names[PHASE_COUNT] = {"data", "forward", "backward", "optimizer",
                                                   "communication"};
    return names[phase];
}

// A failure stays with the back end, for whoever next waits in earnest.
static double seconds_when_idle(Backend *backend) {
    Error ignored;
    backend->runtime->synchronize(backend, &ignored);
    return clock_seconds();
}

static void keep_span(Timings *timings, TimedSpan span) {
    if (!(timings->flags & TIME_SPANS))
        return;
    if (timings->span_count == timings->span_capacity) {
        timings->span_capacity = 2 * timings->span_capacity + 256;
        timings->spans = memory_resize(timings->spans, timings->span_capacity, sizeof span);
    }
    timings->spans[timings->span_count++] = span;
}

static void count_operation(Timings *timings, int number, const char *name, double began) {
    double ended = seconds_when_idle(timings->backend);
    Row *row = &timings->rows[number];
    if (timings->flags & TIME_OPERATIONS)
        *row = (Row){name, row->calls + 1, row->seconds + (ended - began)};
    keep_span(timings, (TimedSpan){"operation", name, .began = began, .ended = ended});
}

#define TIMED_OPERATION(operation, Description)                                                    \
    static void operation(Backend *backend, const Description *description) {                      \
        double began = seconds_when_idle(backend);                                                 \
        backend->timings->untimed->operation(backend, description);                                \
        count_operation(backend->timings, NUMBER_OF_##operation, #operation, began);               \
    }
BACKEND_OPERATIONS(TIMED_OPERATION)

#define TABLE_ENTRY(name, Description) .name = (name),
static const Operations timed_operations = {BACKEND_OPERATIONS(TABLE_ENTRY)};

Timings *timings_create(Backend *backend) {
    Timings *timings = memory_new(1, sizeof *timings);
    timings->backend = backend;
    timings->untimed = backend->run;
    return timings;
}

void timings_free(Timings *timings) {
    if (!timings)
        return;
    timings_start(timings, 0);
    free(timings->spans);
    free(timings);
}

void timings_start(Timings *timings, int flags) {
    timings->flags = flags;
    timings->span_count = 0;
    memset(timings->seconds, 0, sizeof timings->seconds);
    timings->backend->timings = flags ? timings : NULL;
    timings->backend->run =
        flags & (TIME_OPERATIONS | TIME_SPANS) ? &timed_operations : timings->untimed;
}

Timed timings_read(const Timings *timings) {
    Timed timed = {.spans = timings->spans, .span_count = timings->span_count};
    memcpy(timed.seconds, timings->seconds, sizeof timed.seconds);
    return timed;
}

bool timings_watch_operations(const Backend *backend) {
    return backend->run == &timed_operations;
}

static void enter(Backend *backend, Phase phase, TimedSpan span) {
    Timings *timings = backend->timings;
    if (!timings)
        return;
    assert(timings->depth < MAX_NESTING);
    span.began = seconds_when_idle(backend);
    timings->entered[timings->depth++] = (Entered){phase, span};
}

void timings_enter(Backend *backend, Phase phase) {
    enter(backend, phase, (TimedSpan){"phase", phase_name(phase)});
}

void timings_enter_collective(Backend *backend, const char *name, const char *group,
                              int64_t bytes) {
    enter(backend, PHASE_COMMUNICATION, (TimedSpan){"collective", name, group, bytes});
}

void timings_leave(Backend *backend) {
    Timings *timings = backend->timings;
    if (!timings)
        return;
    Entered left = timings->entered[--timings->depth];
    left.span.ended = seconds_when_idle(backend);
    double seconds = left.span.ended - left.span.began;
    timings->seconds[left.phase] += seconds;
    if (timings->depth > 0)
        timings->seconds[timings->entered[timings->depth - 1].phase] -= seconds;
    keep_span(timings, left.span);
}

static int slowest_first(const void *a, const void *b) {
    double first = ((const Row *)a)->seconds, second = ((const Row *)b)->seconds;
    return (first < second) - (first > second);
}

void timings_log_operations(const Timings *timings) {
    Row rows[OPERATION_COUNT];
    memcpy(rows, timings->rows, sizeof rows);
    qsort(rows, OPERATION_COUNT, sizeof(Row), slowest_first);
    double total = 0;
    for (int i = 0; i < OPERATION_COUNT; i++)
        total += rows[i].seconds;
    if (total > 0)
        log_info("%-26s %9s %12s %11s %6s", "operation", "calls", "total ms", "ms a call", "share");
    for (const Row *row = rows; row < rows + OPERATION_COUNT; row++)
        if (row->calls)
            log_info("%-26s %9s %12.1f %11.3f %5.1f%%", row->name, label_count(row->calls).text,
                     1e3 * row->seconds, 1e3 * row->seconds / row->calls,
                     100 * row->seconds / total);
}
