#include "backend/cpu/tasks.h"

#include <omp.h>
#include <stdalign.h>

#ifdef __x86_64__
#include <pmmintrin.h>

// Subnormal numbers, which softmax and a decaying moment both produce, are many times slower on
// x86. Tasks treat them as zero; the caller's mode is put back afterwards.
static unsigned flush_subnormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
    return mode;
}

static void restore_float_mode(unsigned mode) {
    _mm_setcsr(mode);
}
#else
static unsigned flush_subnormals(void) {
    return 0;
}

static void restore_float_mode(unsigned mode) {
    (void)mode;
}
#endif

// A thread's first task has its own number. Only the rest go through the counter, which serves one
// thread at a time.
void run_tasks(Backend *backend, int64_t count, TaskFunction *function, const void *context) {
    if (backend->dry_run)
        return;
    alignas(BACKEND_ALIGNMENT) atomic_int_fast64_t claimed = 0;
#pragma omp parallel num_threads(((CpuBackend *)backend)->threads) if (count > 1)
    {
        int thread = omp_get_thread_num(), team = omp_get_num_threads();
        // A library called from a task must not start threads: their number would shape its sums.
        omp_set_num_threads(1);
        unsigned mode = flush_subnormals();
        for (int64_t task = thread; task < count;) {
            function(context, task, thread);
            task = count > team ? team + claimed++ : count;
        }
        restore_float_mode(mode);
    }
}

Scratch scratch_claim(Backend *backend, int64_t shared_floats, int64_t workspace_floats) {
    const int64_t aligned = BACKEND_ALIGNMENT / sizeof(float);
    shared_floats = round_up(shared_floats, aligned);
    workspace_floats = round_up(workspace_floats, aligned);
    int64_t total = shared_floats + ((CpuBackend *)backend)->threads * workspace_floats;
    float *shared = (float *)backend_scratch(backend, total * (int64_t)sizeof(float));
    return (Scratch){shared, shared + shared_floats, workspace_floats};
}
