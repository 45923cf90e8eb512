// backend_repeat, as CUDA graphs.
#ifndef NEOX_BACKEND_CUDA_RECORDINGS_H
#define NEOX_BACKEND_CUDA_RECORDINGS_H

#include "backend/cuda/device.h"

void recordings_repeat(Backend *backend, RepeatedWork *work, const void *context);
void recordings_free(CudaBackend *cuda);

#endif
