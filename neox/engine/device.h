// Choosing what to compute on, and in which precision.
#ifndef NEOX_ENGINE_DEVICE_H
#define NEOX_ENGINE_DEVICE_H

#include "backend/backend.h"
#include "config/config.h"

// The back end that the `device` key asks for. The caller destroys it.
Backend *device_open(const Config *config, Error *error);

// What its tensors are stored in. For FP8 that is bf16.
DType dtype_of_precision(Precision precision);

// The precision that the config asks for, or fp32 if that is all the back end stores.
DType device_precision(const Backend *backend, Precision wanted);

// Whether a CPU trains with bf16 matmuls.
bool device_rounds_matmuls(const Backend *backend, Precision wanted);

// How the blocks' linear layers compute on that device: in FP8 if it is wanted and there.
Fp8 device_fp8(const Backend *backend, const PrecisionConfig *wanted);

#endif
