#include "backend/cuda/device.h"

#include <stdarg.h>
#include <stdio.h>

void cuda_fail(CudaBackend *cuda, const char *format, ...) {
    if (cuda->failed)
        return;
    cuda->failed = true;
    cuda->failure.kind = ERROR_RUN;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cuda->failure.message, sizeof cuda->failure.message, format, arguments);
    va_end(arguments);
}

bool cuda_check(CudaBackend *cuda, cudaError_t status, const char *action) {
    if (status == cudaErrorMemoryAllocation)
        cuda_fail(cuda,
                  "the GPU ran out of memory while %s; nvidia-smi shows what else is using it",
                  action);
    else if (status != cudaSuccess)
        cuda_fail(cuda, "the GPU failed while %s: %s (%s)", action, cudaGetErrorString(status),
                  cudaGetErrorName(status));
    return status == cudaSuccess;
}
