// Plays a training run out on many threads, using one. See threads.py for what that can show.
//
// This is linked into a copy of neox with the linker's --wrap, so the product knows nothing of it.
// The kernels cut their work as for SIMULATED_THREADS threads. Each task really runs, is timed, and
// is charged to the thread that would have been free first. Every step prints a line of JSON.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/tasks.h"
#include "base/clock.h"
#include "base/memory.h"
#include "train/monitor.h"

#define WRAP(name)                                                                                 \
    __typeof__(name) real_##name __asm__("__real_" #name), wrapped_##name __asm__("__wrap_" #name)
WRAP(cpu_backend_create);
WRAP(run_tasks);
WRAP(monitor_end_step);

#define OPERATION_NUMBER(name, Description) NUMBER_OF_##name,
enum {
    BACKEND_OPERATIONS(OPERATION_NUMBER) CLEAR,
    HOST,
    ROW_COUNT
};

#define OPERATION_NAME(name, Description) #name,
static const char *const names[] = {BACKEND_OPERATIONS(OPERATION_NAME) "clear", "host"};

typedef struct {
    double work, elapsed; // seconds, on one thread and on all
    long regions, tasks;
} Row;

static struct {
    int threads;
    double region_seconds; // to wake the threads and wait for the last
    double claim_seconds;  // to take a task from the shared counter, which serves one at a time
    double *free_at;       // for each thread, since the region began
    const Operations *operations;
    Row rows[ROW_COUNT];
    int current;
    double lap_began, descheduled;
} simulation = {.current = HOST};

static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void begin_lap(void) {
    simulation.lap_began = clock_seconds();
}

// Leaves out the time that other programs had the core. Asking for that takes a system call, which
// would swamp a short task, and a short lap cannot have been interrupted.
static double end_lap(void) {
    double now = clock_seconds(), seconds = now - simulation.lap_began;
    if (seconds < 50e-6)
        return seconds;
    double before = simulation.descheduled, running = thread_seconds();
    simulation.descheduled = clock_seconds() - running;
    return fmax(0, seconds - (simulation.descheduled - before));
}

// Whatever runs outside a task keeps all the other threads waiting.
static void charge_serial_time(int next) {
    Row *row = &simulation.rows[simulation.current];
    double seconds = end_lap();
    row->work += seconds;
    row->elapsed += seconds;
    simulation.current = next;
    begin_lap();
}

typedef struct {
    int64_t count;
    TaskFunction *function;
    const void *context;
    Row *row;
} Region;

static int first_free_thread(void) {
    int first = 0;
    for (int thread = 1; thread < simulation.threads; thread++)
        if (simulation.free_at[thread] < simulation.free_at[first])
            first = thread;
    return first;
}

static void play_region(const void *context, int64_t only_task, int only_thread) {
    (void)only_task, (void)only_thread;
    const Region *region = context;
    bool is_parallel = region->count > 1 && simulation.threads > 1;
    double counter_free_at = 0, last = 0;
    memset(simulation.free_at, 0, simulation.threads * sizeof(double));
    for (int64_t task = 0; task < region->count; task++) {
        int thread = first_free_thread();
        if (task >= simulation.threads) // the first of each thread is its own
            counter_free_at = fmax(counter_free_at, simulation.free_at[thread]) +
                              is_parallel * simulation.claim_seconds;
        begin_lap();
        region->function(region->context, task, thread);
        double seconds = end_lap();
        simulation.free_at[thread] = counter_free_at + seconds;
        last = fmax(last, simulation.free_at[thread]);
        region->row->work += seconds;
    }
    region->row->elapsed += last + is_parallel * simulation.region_seconds;
    region->row->regions++;
    region->row->tasks += region->count;
}

void wrapped_run_tasks(Backend *backend, int64_t count, TaskFunction *function,
                       const void *context) {
    charge_serial_time(simulation.current);
    Region region = {.count = count,
                     .function = function,
                     .context = context,
                     .row =
                         &simulation.rows[simulation.current == HOST ? CLEAR : simulation.current]};
    real_run_tasks(backend, 1, play_region, &region);
    begin_lap();
}

#define CHARGED_OPERATION(name, Description)                                                       \
    static void charged_##name(Backend *backend, const Description *description) {                 \
        charge_serial_time(NUMBER_OF_##name);                                                      \
        simulation.operations->name(backend, description);                                         \
        charge_serial_time(HOST);                                                                  \
    }
BACKEND_OPERATIONS(CHARGED_OPERATION)

#define TABLE_ENTRY(name, Description) .name = charged_##name,
static const Operations charged_operations = {BACKEND_OPERATIONS(TABLE_ENTRY)};

static double setting(const char *name, double by_default) {
    const char *text = getenv(name);
    return text ? strtod(text, NULL) : by_default;
}

Backend *wrapped_cpu_backend_create(const char *instruction_set, Error *error) {
    Backend *backend = real_cpu_backend_create(instruction_set, error);
    if (!backend)
        return NULL;
    simulation.threads = ((CpuBackend *)backend)->threads = (int)setting("SIMULATED_THREADS", 1);
    simulation.region_seconds = setting("SIMULATED_REGION_SECONDS", 0);
    simulation.claim_seconds = setting("SIMULATED_CLAIM_SECONDS", 0);
    simulation.free_at = memory_resize(simulation.free_at, simulation.threads, sizeof(double));
    simulation.operations = backend->run;
    backend->run = &charged_operations;
    return backend;
}

// A step is everything since the end of the one before, so the first holds the start of the run.
void wrapped_monitor_end_step(Monitor *monitor, const StepReport *report) {
    real_monitor_end_step(monitor, report);
    charge_serial_time(HOST);
    const char *separator = "simulated {";
    for (int i = 0; i < ROW_COUNT; i++) {
        Row row = simulation.rows[i];
        if (row.work == 0)
            continue;
        printf("%s\"%s\": [%g, %g, %ld, %ld]", separator, names[i], row.work, row.elapsed,
               row.regions, row.tasks);
        separator = ", ";
    }
    puts("}");
    fflush(stdout);
    memset(simulation.rows, 0, sizeof simulation.rows);
    begin_lap();
}
