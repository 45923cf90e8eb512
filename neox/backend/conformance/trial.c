#include "backend/conformance/trial.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

enum {
    GUARD_BYTES = BACKEND_ALIGNMENT,
    POISON = 0xff, // a NaN in every floating-point type
};

static void encode(DType dtype, double value, uint8_t *element) {
    if (dtype == DTYPE_F64)
        *(double *)element = value;
    else if (dtype == DTYPE_I64)
        *(int64_t *)element = (int64_t)floor(value);
    else if (dtype == DTYPE_I32)
        *(int32_t *)element = (int32_t)floor(value);
    else if (dtype == DTYPE_U8)
        *element = (uint8_t)value;
    else
        dtype_narrow(dtype, &(float){(float)value}, element, 1);
}

static double decode(DType dtype, const uint8_t *element) {
    if (dtype == DTYPE_F64)
        return *(const double *)element;
    if (dtype == DTYPE_I64)
        return (double)*(const int64_t *)element;
    if (dtype == DTYPE_I32)
        return *(const int32_t *)element;
    if (dtype == DTYPE_U8)
        return *element;
    float value;
    dtype_widen(dtype, element, &value, 1);
    return value;
}

static double *decode_all(Tensor tensor, const uint8_t *bytes) {
    double *values = memory_new(tensor_elements(tensor), sizeof *values);
    float block[NF4_BLOCK];
    for (int64_t i = 0; i < tensor_elements(tensor); i++) {
        const uint8_t *element = bytes + dtype_bytes(tensor.dtype, i);
        if (tensor.dtype == DTYPE_NF4 && i % NF4_BLOCK == 0)
            dtype_widen(DTYPE_NF4, element, block, NF4_BLOCK);
        values[i] =
            tensor.dtype == DTYPE_NF4 ? block[i % NF4_BLOCK] : decode(tensor.dtype, element);
    }
    return values;
}

static void encode_all(Tensor tensor, const double *values, uint8_t *bytes) {
    float block[NF4_BLOCK];
    for (int64_t i = 0; i < tensor_elements(tensor); i++) {
        uint8_t *element = bytes + dtype_bytes(tensor.dtype, i);
        block[i % NF4_BLOCK] = (float)values[i];
        if (tensor.dtype != DTYPE_NF4)
            encode(tensor.dtype, values[i], element);
        else if ((i + 1) % NF4_BLOCK == 0)
            dtype_narrow(DTYPE_NF4, block, element, NF4_BLOCK);
    }
}

// After a failure the back end goes back to a dry run, so that the case can finish harmlessly.
static void place(Trial *trial, Operand *operand, const uint8_t *bytes, int64_t size) {
    Backend *backend = trial->backend;
    if (!backend->dry_run) {
        bool ok = backend_allocate(backend, size, &operand->block, trial->error);
        if (ok)
            backend_upload(backend, operand->block, bytes);
        if (!ok || !backend_synchronize(backend, trial->error)) {
            trial->failed = true;
            backend_begin_dry_run(backend);
        }
    }
    operand->tensor.address = operand->block.address + GUARD_BYTES;
}

Tensor trial_tensor(Trial *trial, const char *name, DType dtype, int64_t rows, int64_t columns,
                    const double *values) {
    assert(trial->count < TRIAL_MAX_OPERANDS);
    Operand *operand = &trial->operands[trial->count++];
    *operand = (Operand){name, {0, dtype, rows, columns}};
    int64_t size = tensor_bytes(operand->tensor) + 2 * GUARD_BYTES;
    uint8_t *bytes = memset(memory_new(size, 1), POISON, size);
    if (values)
        encode_all(operand->tensor, values, bytes + GUARD_BYTES);
    if (trial->backend) {
        place(trial, operand, bytes, size);
    } else {
        operand->values = decode_all(operand->tensor, bytes + GUARD_BYTES);
        operand->tensor = (Tensor){(uintptr_t)operand->values, DTYPE_F64, rows, columns};
    }
    free(bytes);
    return operand->tensor;
}

Tensor trial_random(Trial *trial, const char *name, DType dtype, int64_t rows, int64_t columns,
                    double low, double high) {
    uint64_t key = random_named(trial->count, name);
    double *values = memory_new(rows * columns, sizeof *values);
    for (int64_t i = 0; i < rows * columns; i++)
        values[i] = low == high ? low : low + (high - low) * random_uniform(key, i);
    for (int64_t i = 0; trial->fits_bf16 && dtype == DTYPE_F32 && i < rows * columns; i++) {
        uint16_t narrow;
        encode(DTYPE_BF16, values[i], (uint8_t *)&narrow);
        values[i] = decode(DTYPE_BF16, (uint8_t *)&narrow);
    }
    Tensor tensor = trial_tensor(trial, name, dtype, rows, columns, values);
    free(values);
    return tensor;
}

static bool guards_are_intact(const uint8_t *bytes, int64_t size) {
    for (int64_t i = 0; i < GUARD_BYTES; i++)
        if (bytes[i] != POISON || bytes[size - 1 - i] != POISON)
            return false;
    return true;
}

bool trial_collect(Trial *trial) {
    bool ok = !trial->failed;
    for (int i = 0; ok && i < trial->count; i++) {
        Operand *operand = &trial->operands[i];
        int64_t size = tensor_bytes(operand->block);
        uint8_t *bytes = memory_new(size, 1);
        backend_download(trial->backend, bytes, operand->block);
        ok = backend_synchronize(trial->backend, trial->error) &&
             (guards_are_intact(bytes, size) ||
              fail_run(trial->error, "memory just outside `%s` was written to", operand->name));
        operand->values = decode_all(operand->tensor, bytes + GUARD_BYTES);
        free(bytes);
    }
    return ok;
}

void trial_free(Trial *trial) {
    for (int i = 0; i < trial->count; i++) {
        free(trial->operands[i].values);
        if (trial->backend)
            backend_release(trial->backend, trial->operands[i].block);
    }
    trial->count = 0;
}
