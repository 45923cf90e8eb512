// cuDNN draws its own dropout masks, from a seed and an offset in the device's memory.
#ifndef NEOX_BACKEND_CUDA_KERNELS_CUDNN_SEED_H
#define NEOX_BACKEND_CUDA_KERNELS_CUDNN_SEED_H

#include "backend/cuda/device.h"

#ifdef __cplusplus
extern "C" {
#endif

// Writes one i64 at each address, for the part of a micro-batch that begins at `row` and `head`.
// It is a kernel because dropout.first_token changes under a recorded step.
void cuda_cudnn_seed(Backend *backend, const Dropout *dropout, int64_t row, int64_t head,
                     uintptr_t seed, uintptr_t offset);

#ifdef __cplusplus
}
#endif

#endif
