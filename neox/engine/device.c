#include "engine/device.h"

#include <omp.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/placement.h"
#include "backend/cuda/cuda.h"
#include "base/log.h"
#include "comm/job.h"

// A launcher either shows every rank all of the machine's GPUs, or shows each one its own.
static Backend *open_gpu(const Config *config, Error *error) {
    const HardwareConfig *hardware = &config->hardware;
    int count = cuda_count_devices();
    bool sees_only_its_own = job()->local_size > 1 && count == 1 && getenv("SLURM_STEP_GPUS");
    if (sees_only_its_own)
        log_warning("Slurm shows each rank one GPU, as with --gpus-per-task, and then NCCL often "
                    "fails with \"invalid device ordinal\"; give srun a GPU for each task, and "
                    "--gpu-bind=none");
    if (job()->local_size > count && !sees_only_its_own) {
        error_set(error, ERROR_INPUT,
                  "%d ranks are on a machine with %d GPU%s, and each needs its own; lower num_gpus "
                  "(%s), or set device: cpu",
                  job()->local_size, count, count == 1 ? "" : "s",
                  config_where(config, "num_gpus"));
        return NULL;
    }
    if (hardware->cuda_graphs && job()->size > 1)
        log_notice("%s: cuda_graphs has no effect with several ranks",
                   config_where(config, "cuda_graphs"));
    return cuda_backend_create(&(CudaOptions){.device = job()->local_rank % count,
                                              .use_cudnn = hardware->cudnn_attention,
                                              .deterministic = hardware->deterministic,
                                              .use_graphs = hardware->cuda_graphs},
                               error);
}

// Placed only once, since a second time would share out the rank's own share.
static Backend *open_cpu(Error *error) {
    static bool is_placed;
    if (!is_placed) {
        Topology topology = topology_read();
        bool shares = !job()->is_bound;
        placement_apply(&topology, shares ? job()->local_rank : 0, shares ? job()->local_size : 1,
                        omp_get_max_threads());
    }
    is_placed = true;
    return cpu_backend_create(NULL, error);
}

// A GPU that is there but cannot be used is an error even under `auto`: its owner would not want
// a run that is a thousand times slower.
Backend *device_open(const Config *config, Error *error) {
    const HardwareConfig *hardware = &config->hardware;
    if (hardware->device == DEVICE_CHOICE_CPU)
        return open_cpu(error);
    if (cuda_find_device(error))
        return open_gpu(config, error);
    if (hardware->device == DEVICE_CHOICE_AUTO) {
        log_notice("running on the CPU, because %s", error->message);
        return open_cpu(error);
    }
    error_set(error, ERROR_INPUT, "%s: device is cuda, but %s; device: cpu runs without a GPU",
              config_where(config, "device"), error->message);
    return NULL;
}

DType dtype_of_precision(Precision precision) {
    return precision == PRECISION_FP32   ? DTYPE_F32
           : precision == PRECISION_FP16 ? DTYPE_F16
                                         : DTYPE_BF16;
}

DType device_precision(const Backend *backend, Precision wanted) {
    return backend->is_gpu ? dtype_of_precision(wanted) : DTYPE_F32;
}

bool device_rounds_matmuls(const Backend *backend, Precision wanted) {
    return wanted == PRECISION_BFLOAT16 && backend->has_bf16_matmuls;
}

Fp8 device_fp8(const Backend *backend, const PrecisionConfig *wanted) {
    if (wanted->precision != PRECISION_FP8 || !backend->has_fp8)
        return (Fp8){0};
    return (Fp8){.enabled = true,
                 .wide_gradients = wanted->te_fp8_format == FP8FORMAT_HYBRID,
                 .weight_gradients = wanted->te_fp8_wgrad,
                 .margin = (int)wanted->te_fp8_margin};
}
