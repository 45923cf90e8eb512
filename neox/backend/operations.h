// The operations that a model is made of. Each is described by one struct, for both directions.
//
// Forward reads and writes values. Backward reads what forward left and its output's gradient; it
// overwrites the gradients of activations, and adds to those of parameters, which are always fp32.
// A parameter that is frozen has no gradient.
// Other tensors are in the working precision unless a comment says otherwise. `tokens` is
// samples * sequence_length. Whatever changes from step to step is a tensor, never a plain field,
// so that a device can record a step once and replay it.
//
// Results depend on the operands alone: not on the number of threads, nor on their timing.
#ifndef NEOX_BACKEND_OPERATIONS_H
#define NEOX_BACKEND_OPERATIONS_H

#include "backend/operations/bins.h"
#include "backend/operations/copy.h"
#include "backend/operations/dense.h"
#include "backend/operations/experts.h"
#include "backend/operations/mamba.h"
#include "backend/operations/muon.h"

// A back end, the reference and the cost model each name their function for one of these by a
// prefix, so a family that grows changes none of their tables.
// clang-format off
#define BACKEND_OPERATIONS(OPERATION) \
    DENSE_OPERATIONS(OPERATION) \
    BIN_OPERATIONS(OPERATION) \
    COPY_OPERATIONS(OPERATION) \
    EXPERT_OPERATIONS(OPERATION) \
    MAMBA_OPERATIONS(OPERATION) \
    MUON_OPERATIONS(OPERATION)
// clang-format on

typedef struct Backend Backend;

typedef struct {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the arguments are a name and a type
#define OPERATION_FIELD(name, Description) void (*name)(Backend *, const Description *);
    BACKEND_OPERATIONS(OPERATION_FIELD)
#undef OPERATION_FIELD
} Operations;

#endif
