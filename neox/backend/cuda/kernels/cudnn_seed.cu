#include "backend/cuda/kernels/cudnn_seed.h"

#include "backend/cuda/kernels/common.cuh"

namespace {

__global__ void cudnn_seed(Dropout dropout, int64_t row, int64_t head, uint64_t *seed,
                           uint64_t *offset) {
    int64_t token = *(const int64_t *)dropout.first_token.address + row;
    *seed = random_at(random_at(dropout.key, head), token);
    *offset = 0;
}

} // namespace

void cuda_cudnn_seed(Backend *backend, const Dropout *dropout, int64_t row, int64_t head,
                     uintptr_t seed, uintptr_t offset) {
    launch(backend, cudnn_seed, 1, 1, *dropout, row, head, (uint64_t *)seed, (uint64_t *)offset);
}
