// One run of a conformance case, on a back end or on the reference.
//
// A case asks its Trial for tensors and calls operations on them. It is run on both sides, gets the
// same seeded values on each, and afterwards every tensor is compared, the inputs too.
#ifndef NEOX_BACKEND_CONFORMANCE_TRIAL_H
#define NEOX_BACKEND_CONFORMANCE_TRIAL_H

#include "backend/backend.h"

enum {
    TRIAL_MAX_OPERANDS = 32
};

typedef struct {
    const char *name;
    Tensor tensor;
    Tensor block;   // on a back end: the tensor, between two guard zones
    double *values; // for the reference, the tensor itself; otherwise set by trial_collect
} Operand;

typedef struct {
    Backend *backend; // NULL for the reference
    const Operations *run;
    DType precision;
    bool frozen;    // parameters are made without gradients
    bool fits_bf16; // random f32 values do, so that rounding them does not count as an error
    Operand operands[TRIAL_MAX_OPERANDS];
    int count;
    bool failed;
    Error *error;
} Trial;

// Holding `values`, rounded to the dtype; or with NULL, NaNs that an operation must overwrite.
Tensor trial_tensor(Trial *trial, const char *name, DType dtype, int64_t rows, int64_t columns,
                    const double *values);

// Uniform from `low` up to `high`; rounded down, for an integer dtype.
Tensor trial_random(Trial *trial, const char *name, DType dtype, int64_t rows, int64_t columns,
                    double low, double high);

// Waits for the back end, and fetches every tensor. Fails if a guard zone was written to.
bool trial_collect(Trial *trial);

void trial_free(Trial *trial);

#endif
