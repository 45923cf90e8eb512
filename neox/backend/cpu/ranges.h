// Sharing out work that passes over memory, whose results do not depend on where it is cut.
//
// So the cuts can suit the threads: one range if the work is small or there is one thread, and
// otherwise equal ranges, as many for each thread. A thread then tends to meet the same rows in one
// operation after another, and to find them in its own cache.
#ifndef NEOX_BACKEND_CPU_RANGES_H
#define NEOX_BACKEND_CPU_RANGES_H

#include "backend/cpu/tasks.h"

typedef void RangeFunction(const void *context, Range range, int thread);

// The items 0 to count - 1.
typedef struct {
    int64_t count;
    int64_t grain; // ranges begin at its multiples
    int64_t cost;  // of one item: about how many floats it reads and writes
} Items;

// Runs `function` on ranges that cover the items, as run_tasks does.
void run_ranges(Backend *backend, Items items, RangeFunction *function, const void *context);

// For work that reads and writes about a row of the tensor for each.
static inline Items rows_of(Tensor tensor) {
    return (Items){tensor.rows, 1, 2 * tensor.columns};
}

// The grain keeps whole vectors and cache lines together.
static inline Items elements_of(Tensor tensor, int64_t cost) {
    return (Items){tensor_elements(tensor), 64, cost};
}

#endif
