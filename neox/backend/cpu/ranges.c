#include "backend/cpu/ranges.h"

enum {
    MIN_SHARED_COST = 1 << 15, // less than this is done before the other threads would be awake
    TASK_COST = 1 << 18,       // larger shares are cut again, so that a slow thread can be helped
    MAX_TASKS_PER_THREAD = 16,
};

typedef struct {
    Items items;
    int64_t tasks;
    RangeFunction *function;
    const void *context;
} Sharing;

static void run_range(const void *context, int64_t task, int thread) {
    const Sharing *sharing = context;
    Range range = share_of(sharing->items.count, sharing->items.grain, task, sharing->tasks);
    sharing->function(sharing->context, range, thread);
}

static int64_t count_tasks(int64_t cost, int64_t threads) {
    if (threads == 1 || cost < MIN_SHARED_COST)
        return 1;
    return threads * min_i64(divide_up(cost, threads * TASK_COST), MAX_TASKS_PER_THREAD);
}

void run_ranges(Backend *backend, Items items, RangeFunction *function, const void *context) {
    int64_t grains = divide_up(items.count, items.grain);
    int64_t tasks = count_tasks(items.count * items.cost, ((CpuBackend *)backend)->threads);
    Sharing sharing = {
        .items = items, .tasks = min_i64(tasks, grains), .function = function, .context = context};
    run_tasks(backend, sharing.tasks, run_range, &sharing);
}
