// How CPU kernels share out work.
//
// A sum is cut by its shapes alone, into partial sums that are added in order. Only cuts that
// change no sum may suit the number of threads. So neither that nor who runs a task shows in a
// result. A dry run has no memory and runs no task, so code outside tasks must check for it.
#ifndef NEOX_BACKEND_CPU_TASKS_H
#define NEOX_BACKEND_CPU_TASKS_H

#include <stdatomic.h>
#include <stddef.h>

#include "backend/backend.h"

typedef struct {
    bool by_onednn; // otherwise by our own kernel
    atomic_bool failed;
} Bf16Matmuls;

typedef struct {
    Backend backend;
    int threads;
    Bf16Matmuls bf16;
} CpuBackend;

// NULL while matmuls are in fp32.
static inline Bf16Matmuls *bf16_matmuls_of(Backend *backend) {
    return backend->rounds_matmuls ? &((CpuBackend *)backend)->bf16 : NULL;
}

typedef void TaskFunction(const void *context, int64_t task, int thread);

// Runs tasks 0 to count - 1, the lower ones first, and waits for them. In a dry run, runs none.
void run_tasks(Backend *backend, int64_t count, TaskFunction *function, const void *context);

// An operation's scratch space: one part that its tasks share, and a private workspace for each
// thread.
typedef struct {
    float *shared;
    float *workspaces;
    int64_t workspace_floats;
} Scratch;

Scratch scratch_claim(Backend *backend, int64_t shared_floats, int64_t workspace_floats);

static inline float *thread_workspace(Scratch scratch, int thread) {
    return scratch.workspaces + thread * scratch.workspace_floats;
}

// Some consecutive indices.
typedef struct {
    int64_t first, count, end;
} Range;

static inline Range range_between(int64_t first, int64_t end) {
    return (Range){first, end - first, end};
}

// Up to `size` positions from `first` on, short of `limit`. Its count may be zero or less.
static inline Range range_from(int64_t first, int64_t size, int64_t limit) {
    return range_between(first, min_i64(first + size, limit));
}

// Piece `index` of a whole that is cut into pieces of `size`. The last may be short.
static inline Range piece_of(Range whole, int64_t index, int64_t size) {
    return range_from(whole.first + index * size, size, whole.end);
}

// The same of 0..total.
static inline Range range_of(int64_t index, int64_t size, int64_t total) {
    return range_from(index * size, size, total);
}

// Share `index` of `count`, where all but the last end on a multiple of `unit`.
static inline Range share_of(int64_t total, int64_t unit, int64_t index, int64_t count) {
    int64_t units = divide_up(total, unit);
    return range_between(index * units / count * unit,
                         min_i64((index + 1) * units / count * unit, total));
}

// The same of a whole that begins anywhere. Units count from there.
static inline Range share_within(Range whole, int64_t unit, int64_t index, int64_t count) {
    Range share = share_of(whole.count, unit, index, count);
    return range_between(whole.first + share.first, whole.first + share.end);
}

static inline float *floats(Tensor tensor) {
    return (float *)tensor.address;
}

static inline float *row_of(Tensor tensor, int64_t row) {
    return floats(tensor) + row * tensor.columns;
}

static inline float *row_or_null(Tensor tensor, int64_t row) {
    return tensor_present(tensor) ? row_of(tensor, row) : NULL;
}

#endif
