// The CUDA back end of a build that has none.
#include "backend/cuda/cuda.h"

#include <stddef.h>

bool cuda_find_device(Error *error) {
    return fail_input(error, "this neox was built without CUDA (run make where nvcc is on PATH)");
}

int cuda_count_devices(void) {
    return 0;
}

Backend *cuda_backend_create(const CudaOptions *options, Error *error) {
    (void)options;
    cuda_find_device(error);
    return NULL;
}
