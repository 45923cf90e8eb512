// One suite for every back end: each operation, forward and backward, at round and ragged sizes,
// against the reference.
#ifndef NEOX_BACKEND_CONFORMANCE_CONFORMANCE_H
#define NEOX_BACKEND_CONFORMANCE_CONFORMANCE_H

#include <stddef.h>

#include "backend/conformance/trial.h"

typedef struct ConformanceCase ConformanceCase;

// Each `run` reads the fields that make sense for its operation.
struct ConformanceCase {
    const char *name;
    void (*run)(Trial *trial, const ConformanceCase *sizes);
    int64_t samples, length;
    int64_t width; // of the input, or of a head
    int64_t count; // of outputs, heads, words, or norms
    int64_t extra; // branches, rotated pairs, or other ranks
    float dropout;
    double range;   // inputs lie within this of zero; 1 if it is left out
    bool bare;      // optional operands are left out
    bool in_halves; // the input's gradient apart from the parameters'
    bool in_place;
    bool frozen;  // parameters have no gradients
    DType packed; // of a linear layer's weight, unless it is f32
    bool accumulates;
    bool forward_only; // a linear layer's output has no gradient
    int64_t first;     // the id, head or row that this rank's part begins at
    Nonlinearity function;
    bool gated;
    Normalizer normalizer;
    bool parameterless; // no weight or bias; or no moment
    bool closes;        // the second norm has a gradient and no output
    int64_t key_heads;  // as many as the heads if it is left out
    int64_t window, block_size, buckets;
    bool documents, slopes, layout_by_head;
    bool with_bias;  // for the output layer
    bool needs_fp32; // to store its logits, which are too large for 16 bits to tell apart
    float z_loss;
    float scale, softcap, weight_offset;
    bool across_heads, shared_by_heads; // a head_norm's statistics; and its parameters
    UpdateRule rule;
    Fp8 fp8;
    const void *more; // for a family whose sizes these do not describe
};

// Each family of operations lists its own, in cases/, and ends them with {0}.
extern const ConformanceCase dense_cases[], copy_cases[], bins_cases[], experts_cases[],
    mamba_cases[], muon_cases[], fp8_cases[];

// Counts through all the families from 0, and gives NULL after the last.
const ConformanceCase *conformance_case(size_t index);

// False for a case that needs what the back end lacks in that precision.
bool conformance_applies(const Backend *backend, DType precision, const ConformanceCase *test);

// An element's error is its distance from the reference, over the sum of the reference's magnitude
// and its tensor's root mean square. This gives the largest that a precision is allowed.
double conformance_tolerance(DType precision);

// Sets *worst to the largest error. On failure, names the tensor and the element. Leaves the back
// end in a dry run. For one that rounds its matmuls, the precision is bf16.
bool conformance_check(Backend *backend, DType precision, const ConformanceCase *test,
                       double *worst, Error *error);

#endif
