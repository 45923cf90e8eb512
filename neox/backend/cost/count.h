// What an operation's cost is written with. Each family of operations has a file in this folder.
#ifndef NEOX_BACKEND_COST_COUNT_H
#define NEOX_BACKEND_COST_COUNT_H

#include "backend/cost/cost_model.h"
#include "base/macros.h"

static inline WorkCount *work_of(Backend *backend) {
    return &((CostModel *)backend)->work;
}

static inline double bytes(Tensor tensor) {
    return (double)tensor.rows * (double)dtype_bytes(tensor.dtype, tensor.columns);
}

static inline void count(Backend *backend, double flops, double memory_bytes) {
    WorkCount *work = work_of(backend);
    work->flops += flops;
    work->memory_bytes += memory_bytes;
    work->operations++;
}

static inline void claim_scratch(Backend *backend, double size) {
    backend->scratch_needed = max_i64(backend->scratch_needed, (int64_t)size);
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a type
#define DECLARE_COST(name, Description) void cost_##name(Backend *, const Description *);
BACKEND_OPERATIONS(DECLARE_COST)

#endif
