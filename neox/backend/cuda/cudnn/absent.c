// Attention in a build that found no cuDNN header.
#include <stdio.h>
#include <string.h>

#include "backend/cuda/cudnn/attention.h"
#include "backend/cuda/kernels/kernels.h"
#include "base/log.h"

void attention_open(CudaBackend *cuda) {
    char *text = cuda->backend.description;
    snprintf(text + strlen(text), sizeof cuda->backend.description - strlen(text),
             ", attention by our own kernel");
    if (cuda->options.use_cudnn)
        log_warning("attention uses our own, slower kernel, because this neox was built without "
                    "cuDNN; install it with its headers, and run make again");
}

void attention_close(CudaBackend *cuda) {
    (void)cuda;
}

void cuda_attention_forward(Backend *backend, const Attention *operation) {
    cuda_tiled_attention_forward(backend, operation);
}

void cuda_attention_backward(Backend *backend, const Attention *operation) {
    cuda_tiled_attention_backward(backend, operation);
}

void cuda_cached_attention(Backend *backend, const CachedAttention *operation) {
    cuda_attend_to_cache(backend, operation);
}
