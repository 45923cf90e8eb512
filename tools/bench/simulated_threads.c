// Times the tasks of a training run that is cut for many threads, using one. threads.py plays them.
//
// This is linked into a copy of neox with the linker's --wrap, so the product knows nothing of it.
// The kernels cut their work as for SIMULATED_THREADS threads. Every step prints a line of JSON:
// for each parallel region, and each stretch between, the operation and the seconds of its tasks.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/tasks.h"
#include "base/array.h"
#include "base/clock.h"
#include "train/monitor.h"

#define WRAP(name)                                                                                 \
    __typeof__(name) real_##name __asm__("__real_" #name), wrapped_##name __asm__("__wrap_" #name)
WRAP(cpu_backend_create);
WRAP(run_tasks);
WRAP(monitor_end_step);

static const char HOST[] = "host";

typedef struct {
    const char *operation; // NULL if it continues the region of the lap before
    double seconds;
} Lap;

static struct {
    int workspaces;
    const Operations *operations;
    const char *operation;
    Lap *laps;
    size_t count;
    double lap_began, descheduled;
} simulation = {.operation = HOST};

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
static double lap_seconds(void) {
    double now = clock_seconds(), seconds = now - simulation.lap_began;
    if (seconds < 50e-6)
        return seconds;
    double before = simulation.descheduled, running = thread_seconds();
    simulation.descheduled = clock_seconds() - running;
    return fmax(0, seconds - (simulation.descheduled - before));
}

static void end_lap(const char *operation) {
    Lap lap = {operation, lap_seconds()};
    simulation.laps = array_make_space(simulation.laps, simulation.count, sizeof lap);
    simulation.laps[simulation.count++] = lap;
}

static void turn_to(const char *operation) {
    end_lap(simulation.operation);
    simulation.operation = operation;
    begin_lap();
}

typedef struct {
    int64_t count;
    TaskFunction *function;
    const void *context;
} Region;

// A real thread's workspace may have stayed in its core's cache. One core cannot hold them all, so
// taking them in turn errs on the slow side, and SIMULATED_WARM, which reuses one, on the fast.
static void time_tasks(const void *context, int64_t only_task, int only_thread) {
    (void)only_task, (void)only_thread;
    const Region *region = context;
    const char *operation = simulation.operation == HOST ? "clear" : simulation.operation;
    for (int64_t task = 0; task < region->count; task++) {
        begin_lap();
        region->function(region->context, task, (int)(task % simulation.workspaces));
        end_lap(task == 0 ? operation : NULL);
    }
}

void wrapped_run_tasks(Backend *backend, int64_t count, TaskFunction *function,
                       const void *context) {
    end_lap(simulation.operation);
    real_run_tasks(backend, 1, time_tasks, &(Region){count, function, context});
    begin_lap();
}

#define NAMED_OPERATION(name, Description)                                                         \
    static void named_##name(Backend *backend, const Description *description) {                   \
        turn_to(#name);                                                                            \
        simulation.operations->name(backend, description);                                         \
        turn_to(HOST);                                                                             \
    }
BACKEND_OPERATIONS(NAMED_OPERATION)

#define TABLE_ENTRY(name, Description) .name = named_##name,
static const Operations named_operations = {BACKEND_OPERATIONS(TABLE_ENTRY)};

Backend *wrapped_cpu_backend_create(const char *instruction_set, Error *error) {
    Backend *backend = real_cpu_backend_create(instruction_set, error);
    if (!backend)
        return NULL;
    const char *threads = getenv("SIMULATED_THREADS");
    CpuBackend *cpu = (CpuBackend *)backend;
    cpu->threads = threads ? (int)strtol(threads, NULL, 10) : 1;
    simulation.workspaces = getenv("SIMULATED_WARM") ? 1 : cpu->threads;
    simulation.operations = backend->run;
    backend->run = &named_operations;
    return backend;
}

// A step is everything since the end of the one before, so the first holds the start of the run.
void wrapped_monitor_end_step(Monitor *monitor, const StepReport *report) {
    real_monitor_end_step(monitor, report);
    end_lap(HOST);
    for (size_t i = 0; i < simulation.count; i++) {
        Lap lap = simulation.laps[i];
        if (lap.operation)
            printf("%s[\"%s\", [%.4g", i ? "]], " : "simulated [", lap.operation, lap.seconds);
        else
            printf(", %.4g", lap.seconds);
    }
    puts("]]]");
    fflush(stdout);
    simulation.count = 0;
    lap_seconds(); // or the next lap would be credited with any wait to print
    begin_lap();
}
