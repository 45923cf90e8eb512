// Element types of tensors, and conversions between the floating-point ones on the host.
#ifndef NEOX_BASE_DTYPE_H
#define NEOX_BASE_DTYPE_H

#include <stdint.h>

typedef enum {
    DTYPE_F32,
    DTYPE_BF16,
    DTYPE_F16,
    DTYPE_F64,
    DTYPE_I32,
    DTYPE_I64,
    DTYPE_U8,
} DType;

int64_t dtype_size(DType dtype);
const char *dtype_name(DType dtype); // as PyTorch spells it: "float32", "bfloat16", ...

// `dtype` is F32, BF16 or F16, and its side need not be aligned. Narrowing rounds to nearest even.
void dtype_widen(DType dtype, const void *source, float *destination, int64_t count);
void dtype_narrow(DType dtype, const float *source, void *destination, int64_t count);

#endif
