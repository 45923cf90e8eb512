#include "train/device.h"

#include "backend/cpu/cpu.h"

Backend *device_open(const Config *config, Error *error) {
    if (config->parallel.device != DEVICE_CHOICE_CUDA)
        return cpu_backend_create(NULL, error);
    error_set(error, ERROR_INPUT,
              "%s: device is cuda, but this build has no CUDA back end; set device: cpu",
              config_where(config, "device"));
    return NULL;
}

DType device_precision(const Backend *backend, Precision wanted) {
    if (wanted == PRECISION_FP32 || !backend->has_half_precision)
        return DTYPE_F32;
    return wanted == PRECISION_FP16 ? DTYPE_F16 : DTYPE_BF16;
}
