#include "backend/cuda/cudnn/attention.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/cudnn/check.h"
#include "backend/cuda/kernels/kernels.h"
#include "base/memory.h"

// Of workspace, for the smallest piece. Past this, our kernel's linear memory is the better trade.
#define MAX_DETERMINISTIC_BYTES (INT64_C(9) << 29)

typedef struct Choice {
    AttentionShape shape;
    const char *extra; // a mask or bias that the graphs lack, or NULL
    bool uses_cudnn;
    CudnnPasses passes;
    struct Choice *next;
} Choice;

typedef struct CudnnAttention {
    Cudnn cudnn;
    bool is_open;
    Error absence; // why it is not, if it was wanted
    Choice *choices;
    bool generates;     // with cached_attention
    size_t device_text; // how much of Backend.description is about the device
} CudnnAttention;

// Before any shape has been met, this says what will be tried.
static void describe(CudaBackend *cuda) {
    const CudnnAttention *self = cuda->attention;
    bool theirs = self->is_open && !self->choices && !self->generates, ours = self->generates;
    for (const Choice *choice = self->choices; choice; choice = choice->next)
        *(choice->uses_cudnn ? &theirs : &ours) = true;
    char *text = cuda->backend.description + self->device_text;
    size_t capacity = sizeof cuda->backend.description - self->device_text;
    if (theirs)
        snprintf(text, capacity, ", attention %sby cuDNN %s%s", ours ? "partly " : "",
                 self->cudnn.version.text,
                 cuda->options.deterministic ? "" : " (not deterministic)");
    else
        snprintf(text, capacity, ", attention by our own kernel");
}

void attention_open(CudaBackend *cuda) {
    CudnnAttention *self = cuda->attention = memory_new(1, sizeof *self);
    self->device_text = strlen(cuda->backend.description);
    self->is_open =
        cuda->options.use_cudnn && cudnn_open(&self->cudnn, cuda->stream, &self->absence);
    describe(cuda);
}

void attention_close(CudaBackend *cuda) {
    CudnnAttention *self = cuda->attention;
    if (!self)
        return;
    while (self->choices) {
        Choice *choice = self->choices;
        self->choices = choice->next;
        cudnn_passes_free(&choice->passes);
        free(choice);
    }
    cudnn_close(&self->cudnn);
    free(self);
    cuda->attention = NULL;
}

// Says why, and returns false. It is a warning where cuDNN should have served.
static bool fall_back(CudaBackend *cuda, bool is_warning, const char *reason) {
    char *message = string_format("attention uses our own, slower kernel, because %s", reason);
    backend_log_once(&cuda->backend, is_warning, message);
    free(message);
    return false;
}

static bool only_determinism_is_missing(const Cudnn *cudnn, AttentionShape shape) {
    if (!shape.deterministic)
        return false;
    shape.deterministic = false;
    CudnnPasses passes = {0};
    Error ignored;
    bool accepted = cudnn_passes_choose(&passes, cudnn, &shape, &ignored);
    cudnn_passes_free(&passes);
    return accepted;
}

static void explain_refusal(const Cudnn *cudnn, const AttentionShape *shape, Error *error) {
    if (only_determinism_is_missing(cudnn, *shape))
        error_set(error, ERROR_INPUT,
                  "cuDNN %s cannot be deterministic for heads of %" PRId64
                  " on this GPU; deterministic: false would allow it",
                  cudnn->version.text, shape->head_size);
    else
        error_prefix(error,
                     "cuDNN %s refuses heads of %" PRId64 " at length %" PRId64
                     " (it takes multiples of 8 up to 128, or 256 on an H100)",
                     cudnn->version.text, shape->head_size, shape->length);
}

static bool try_cudnn(CudaBackend *cuda, Choice *choice) {
    const AttentionShape *shape = &choice->shape;
    CudnnPasses *passes = &choice->passes;
    CudnnAttention *self = cuda->attention;
    const Cudnn *cudnn = &self->cudnn;
    if (!cuda->options.use_cudnn || shape->dtype == DTYPE_F32)
        return false;
    Error error;
    if (choice->extra) {
        error_set(&error, ERROR_INPUT, "a layer has %s, which neox cannot ask of cuDNN",
                  choice->extra);
        return fall_back(cuda, false, error.message);
    }
    if (!self->is_open)
        return fall_back(cuda, true, self->absence.message);
    if (shape->dropout > 0 && cuda->options.exact_dropout)
        return fall_back(cuda, false, "cuDNN's dropout masks differ from the CPU's");
    if (!cudnn_passes_choose(passes, cudnn, shape, &error)) {
        explain_refusal(cudnn, shape, &error);
        return fall_back(cuda, false, error.message);
    }
    if (shape->deterministic && cudnn_passes_workspace(passes) > MAX_DETERMINISTIC_BYTES) {
        error_set(&error, ERROR_INPUT,
                  "cuDNN %s needs %s to be deterministic at length %" PRId64
                  "; deterministic: false would allow it",
                  cudnn->version.text, label_bytes(cudnn_passes_workspace(passes)).text,
                  shape->length);
        return fall_back(cuda, false, error.message);
    }
    if (!cudnn_passes_compile(passes, &error)) {
        error_prefix(&error, "cuDNN %s cannot compile its own", cudnn->version.text);
        return fall_back(cuda, true, error.message);
    }
    if (!cudnn_check(cuda, cudnn, &passes->piece, &error)) {
        error_prefix(&error, "cuDNN %s fails a check against it", cudnn->version.text);
        return fall_back(cuda, true, error.message);
    }
    return true;
}

static AttentionShape shape_of(const CudaBackend *cuda, const Attention *operation) {
    const Heads *qkv = &operation->qkv;
    return (AttentionShape){
        .dtype = qkv->packed.value.dtype,
        .samples = qkv->packed.value.rows / qkv->sequence_length,
        .heads = qkv->heads,
        .key_heads = qkv->key_heads,
        .length = qkv->sequence_length,
        .head_size = qkv->head_size,
        .window = operation->mask.window,
        .documents = tensor_present(operation->mask.document_starts),
        .alibi = tensor_present(operation->bias.slopes),
        .scale = operation->scoring.scale,
        .dropout = operation->dropout.probability,
        .deterministic = cuda->options.deterministic,
    };
}

static bool same_shape(const AttentionShape *a, const AttentionShape *b) {
    return a->dtype == b->dtype && a->samples == b->samples && a->heads == b->heads &&
           a->key_heads == b->key_heads && a->length == b->length && a->head_size == b->head_size &&
           a->window == b->window && a->documents == b->documents && a->alibi == b->alibi &&
           a->scale == b->scale && a->dropout == b->dropout;
}

static const char *extra_of(const Attention *operation) {
    if (tensor_present(operation->bias.table.value))
        return "a table of relative positions";
    if (operation->scoring.softcap > 0)
        return "soft-capped scores";
    return tensor_present(operation->mask.layout) ? "a sparse layout" : NULL;
}

static const Choice *choice_for(CudaBackend *cuda, const Attention *operation) {
    CudnnAttention *self = cuda->attention;
    AttentionShape shape = shape_of(cuda, operation);
    const char *extra = extra_of(operation);
    for (const Choice *choice = self->choices; choice; choice = choice->next)
        if (same_shape(&choice->shape, &shape) && !choice->extra == !extra)
            return choice;
    assert(cuda->backend.dry_run && "this operation had no dry run");
    Choice *choice = memory_new(1, sizeof *choice);
    *choice = (Choice){shape, extra, .next = self->choices};
    choice->uses_cudnn = try_cudnn(cuda, choice);
    self->choices = choice;
    describe(cuda);
    return choice;
}

static void attend(CudaBackend *cuda, Pass pass, const Attention *operation) {
    if (cuda->failed)
        return;
    const Choice *choice = choice_for(cuda, operation);
    if (choice->uses_cudnn)
        cudnn_passes_run(&choice->passes, cuda, pass, operation);
    else if (pass == PASS_FORWARD)
        cuda_tiled_attention_forward(&cuda->backend, operation);
    else
        cuda_tiled_attention_backward(&cuda->backend, operation);
}

void cuda_attention_forward(Backend *backend, const Attention *operation) {
    attend(cuda_of(backend), PASS_FORWARD, operation);
}

void cuda_attention_backward(Backend *backend, const Attention *operation) {
    attend(cuda_of(backend), PASS_BACKWARD, operation);
}

void cuda_cached_attention(Backend *backend, const CachedAttention *operation) {
    CudaBackend *cuda = cuda_of(backend);
    if (backend->dry_run) {
        cuda->attention->generates = true;
        describe(cuda);
    }
    cuda_attend_to_cache(backend, operation);
}
