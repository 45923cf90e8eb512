#include "train/device.h"

#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "base/log.h"

// A GPU that is there but cannot be used is an error even under `auto`: its owner would not want
// a run that is a thousand times slower.
Backend *device_open(const Config *config, Error *error) {
    const HardwareConfig *hardware = &config->hardware;
    if (hardware->device == DEVICE_CHOICE_CPU)
        return cpu_backend_create(NULL, error);
    if (cuda_find_device(error))
        return cuda_backend_create(&(CudaOptions){.use_cudnn = hardware->cudnn_attention,
                                                  .deterministic = hardware->deterministic,
                                                  .use_graphs = hardware->cuda_graphs},
                                   error);
    if (hardware->device == DEVICE_CHOICE_AUTO) {
        log_notice("training on the CPU, because %s", error->message);
        return cpu_backend_create(NULL, error);
    }
    error_set(error, ERROR_INPUT, "%s: device is cuda, but %s; device: cpu trains without a GPU",
              config_where(config, "device"), error->message);
    return NULL;
}

DType device_precision(const Backend *backend, Precision wanted) {
    if (wanted == PRECISION_FP32 || !backend->has_half_precision)
        return DTYPE_F32;
    return wanted == PRECISION_FP16 ? DTYPE_F16 : DTYPE_BF16;
}
