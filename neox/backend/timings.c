#include "backend/timings.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/text.h"

#define OPERATION_NUMBER(name, Description) NUMBER_OF_##name,
enum {
    BACKEND_OPERATIONS(OPERATION_NUMBER) OPERATION_COUNT
};

typedef struct {
    const char *name;
    int64_t calls;
    double seconds;
} Row;

typedef struct Timings {
    const Operations *untimed;
    Row rows[OPERATION_COUNT];
} Timings;

// A failure stays with the back end, for whoever next waits in earnest.
static double seconds_when_idle(Backend *backend) {
    Error ignored;
    backend_synchronize(backend, &ignored);
    return clock_seconds();
}

#define TIMED_OPERATION(operation, Description)                                                    \
    static void operation(Backend *backend, const Description *description) {                      \
        double started = seconds_when_idle(backend);                                               \
        backend->timings->untimed->operation(backend, description);                                \
        Row *row = &backend->timings->rows[NUMBER_OF_##operation];                                 \
        double seconds = seconds_when_idle(backend) - started;                                     \
        *row = (Row){#operation, row->calls + 1, row->seconds + seconds};                          \
    }
BACKEND_OPERATIONS(TIMED_OPERATION)

#define TABLE_ENTRY(name, Description) .name = (name),
static const Operations timed_operations = {BACKEND_OPERATIONS(TABLE_ENTRY)};

void timings_start(Backend *backend) {
    if (backend->timings)
        return;
    backend->timings = memory_new(1, sizeof(Timings));
    backend->timings->untimed = backend->run;
    backend->run = &timed_operations;
}

static int slowest_first(const void *a, const void *b) {
    double first = ((const Row *)a)->seconds, second = ((const Row *)b)->seconds;
    return (first < second) - (first > second);
}

void timings_finish(Backend *backend) {
    Timings *timings = backend->timings;
    if (!timings)
        return;
    qsort(timings->rows, OPERATION_COUNT, sizeof(Row), slowest_first);
    double total = 0;
    for (int i = 0; i < OPERATION_COUNT; i++)
        total += timings->rows[i].seconds;
    log_info("%-26s %9s %12s %11s %6s", "operation", "calls", "total ms", "ms a call", "share");
    for (const Row *row = timings->rows; row < timings->rows + OPERATION_COUNT; row++)
        if (row->calls)
            log_info("%-26s %9s %12.1f %11.3f %5.1f%%", row->name, label_count(row->calls).text,
                     1e3 * row->seconds, 1e3 * row->seconds / row->calls,
                     100 * row->seconds / total);
    backend->run = timings->untimed;
    backend->timings = NULL;
    free(timings);
}
