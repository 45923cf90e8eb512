// Runs a Program a step at a time. Each tensor is held in floats, at the offsets that its strides
// give, and is rounded to its own type. Nothing here knows what the graph is for.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/memory.h"
#include "base/random.h"
#include "cuda_sim/cudnn/program.h"

#define EACH(at, tensor)                                                                           \
    for (int64_t at[AXES] = {0}; (at)[0] < (tensor)->sizes[0]; advance(at, tensor))

static void advance(int64_t *at, const SimTensor *tensor) {
    for (int axis = AXES - 1; ++at[axis] == tensor->sizes[axis] && axis > 0; axis--)
        at[axis] = 0;
}

// An axis of size 1 is broadcast.
static int64_t offset_of(const SimTensor *tensor, const int64_t *at) {
    int64_t offset = 0;
    for (int axis = 0; axis < AXES; axis++)
        offset += tensor->sizes[axis] > 1 ? at[axis] * tensor->strides[axis] : 0;
    return offset;
}

typedef struct {
    const SimTensor *tensor;
    float *values;
} Held;

static float *element(Held held, const int64_t *at) {
    return held.values + offset_of(held.tensor, at);
}

// Indices and truth values fit a float.
static DType dtype_of(const SimTensor *tensor) {
    return tensor->type == CUDNN_DATA_BFLOAT16 ? DTYPE_BF16
           : tensor->type == CUDNN_DATA_HALF   ? DTYPE_F16
                                               : DTYPE_F32;
}

static char *in_memory(const SimTensor *tensor, const int64_t *at) {
    return tensor->address + offset_of(tensor, at) * element_size(tensor->type);
}

static Held hold(const SimTensor *tensor) {
    size_t bytes = element_span(tensor) * sizeof(float);
    Held held = {tensor, memset(memory_new(bytes, 1), 0xff, bytes)};
    if (tensor->by_value)
        held.values[0] = tensor->value;
    else if (!tensor->is_result && tensor->type != CUDNN_DATA_INT64)
        EACH(at, tensor)
            dtype_widen(dtype_of(tensor), in_memory(tensor, at), element(held, at), 1);
    return held;
}

static void round_and_store(Held held, float factor) {
    const SimTensor *tensor = held.tensor;
    if (tensor->is_virtual && dtype_of(tensor) == DTYPE_F32)
        return;
    EACH(at, tensor) {
        char unstored[sizeof(float)];
        char *rounded = tensor->is_virtual ? unstored : in_memory(tensor, at);
        dtype_narrow(dtype_of(tensor), &(float){*element(held, at) * factor}, rounded, 1);
        dtype_widen(dtype_of(tensor), rounded, element(held, at), 1);
    }
}

static void matmul(Held a, Held b, Held c) {
    EACH(at, c.tensor) {
        const float *row = element(a, (int64_t[]){at[0], at[1], at[2], 0});
        const float *column = element(b, (int64_t[]){at[0], at[1], 0, at[3]});
        float sum = 0;
        for (int64_t k = 0; k < a.tensor->sizes[3]; k++)
            sum += row[k * a.tensor->strides[3]] * column[k * b.tensor->strides[2]];
        *element(c, at) = sum;
    }
}

static float evaluate(const Step *step, const float *x, const int64_t *at) {
    switch (step->mode) {
    case CUDNN_POINTWISE_ADD:
        return x[0] + x[1];
    case CUDNN_POINTWISE_SUB:
        return x[0] - x[1];
    case CUDNN_POINTWISE_MUL:
        return x[0] * x[1];
    case CUDNN_POINTWISE_DIV:
        return x[0] / x[1];
    case CUDNN_POINTWISE_EXP:
        return expf(x[0]);
    case CUDNN_POINTWISE_LOG:
        return logf(x[0]);
    case CUDNN_POINTWISE_IDENTITY:
        return x[0];
    case CUDNN_POINTWISE_GEN_INDEX:
        return at[step->axis];
    case CUDNN_POINTWISE_CMP_GE:
        return x[0] >= x[1];
    case CUDNN_POINTWISE_BINARY_SELECT:
        return x[2] != 0 ? x[0] : x[1];
    default:
        sim_abort("the stand-in for cuDNN lacks pointwise mode %d", step->mode);
    }
}

static void pointwise(const Step *step, const Held *held) {
    Held y = held[step->result];
    EACH(at, y.tensor) {
        float x[] = {NAN, NAN, NAN};
        for (int i = 0; i < step->input_count; i++)
            x[i] = *element(held[step->inputs[i]], at);
        *element(y, at) = evaluate(step, x, at);
    }
}

static void reduce(bool adds, Held x, Held y) {
    EACH(at, y.tensor)
        *element(y, at) = adds ? 0 : -INFINITY;
    EACH(at, x.tensor) {
        float *so_far = element(y, at), next = *element(x, at);
        *so_far = adds ? *so_far + next : fmaxf(*so_far, next);
    }
}

static void log_seed(uint64_t seed) {
    const char *path = getenv("NEOX_SIM_CUDNN_SEEDS");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (file) {
        fprintf(file, "%" PRIu64 "\n", seed);
        fclose(file);
    }
}

static void bernoulli(const Program *program, const Step *step, Held y) {
    uint64_t seed = *(const uint64_t *)program->tensors[step->inputs[0]].address;
    uint64_t offset = *(const uint64_t *)program->tensors[step->inputs[1]].address;
    log_seed(seed);
    uint64_t key = random_at(seed, offset);
    if (sim_setting("NEOX_SIM_CUDNN_FICKLE_RNG", 0))
        key = random_at(key, program->step_count);
    double probability = step->probability - sim_setting("NEOX_SIM_CUDNN_RNG_BIAS", 0) / 100.0;
    EACH(at, y.tensor)
        *element(y, at) = random_uniform(key, offset_of(y.tensor, at)) < probability;
}

static void run_step(const Program *program, const Step *step, const Held *held) {
    Held x = held[step->inputs[0]], y = held[step->result];
    if (step->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
        matmul(x, held[step->inputs[1]], y);
    else if (step->type == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
        pointwise(step, held);
    else if (step->type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
        reduce(step->mode == CUDNN_REDUCE_TENSOR_ADD, x, y);
    else if (step->type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) // a view of the same memory
        memcpy(y.values, x.values, element_span(x.tensor) * sizeof(float));
    else
        bernoulli(program, step, y);
}

// So that an input which overlaps the workspace or a result is spoiled, as it might be on a GPU.
static void poison_what_is_written(const Program *program) {
    memset(program->workspace, 0xff, program->workspace_bytes);
    for (const SimTensor *tensor = program->tensors;
         tensor < program->tensors + program->tensor_count; tensor++)
        if (tensor->is_result && !tensor->is_virtual)
            EACH(at, tensor)
                memset(in_memory(tensor, at), 0xff, element_size(tensor->type));
}

void program_run(const void *context) {
    const Program *program = context;
    poison_what_is_written(program);
    Held *held = memory_new(program->tensor_count, sizeof *held);
    for (int place = 0; place < program->tensor_count; place++)
        held[place] = hold(&program->tensors[place]);
    int64_t spoiled = sim_setting("NEOX_SIM_CUDNN_SPOIL_RESULT", 0), stored = 0;
    if (program->step_count < sim_setting("NEOX_SIM_CUDNN_SPOIL_FROM", 0))
        spoiled = 0;
    for (const Step *step = program->steps; step < program->steps + program->step_count; step++) {
        run_step(program, step, held);
        bool spoil = !program->tensors[step->result].is_virtual && ++stored == spoiled;
        round_and_store(held[step->result], spoil ? 1.1f : 1);
    }
    for (int place = 0; place < program->tensor_count; place++)
        free(held[place].values);
    free(held);
}
