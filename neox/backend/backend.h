// The seam between the model and the hardware.
//
// It assumes a device, even on a CPU: memory is opaque, and work is queued in order and may not
// have happened until backend_synchronize, which also reports whatever went wrong on the way.
//
// Nothing is allocated while training. A back end starts in a *dry run*, where operations touch no
// memory and only note how much scratch space they would need. The caller goes through its work
// once, allocates all that it needs in one block, and calls backend_end_dry_run.
#ifndef NEOX_BACKEND_BACKEND_H
#define NEOX_BACKEND_BACKEND_H

#include "backend/operations.h"
#include "base/error.h"
#include "base/text.h"

enum {
    BACKEND_ALIGNMENT = 256 // of every allocation, in bytes
};

typedef void RepeatedWork(const void *context);

// What a back end provides besides its operations. Callers use the functions further down.
typedef struct {
    bool (*allocate)(Backend *backend, int64_t bytes, uintptr_t *address, Error *error);
    void (*release)(Backend *backend, uintptr_t address);
    void *(*allocate_staging)(Backend *backend, int64_t bytes, Error *error);
    void (*release_staging)(Backend *backend, void *block);
    int64_t (*available_bytes)(Backend *backend);
    void (*upload)(Backend *backend, Tensor destination, const void *source);
    void (*download)(Backend *backend, void *destination, Tensor source);
    void (*clear)(Backend *backend, Tensor tensor);
    void (*repeat)(Backend *backend, RepeatedWork *work, const void *context); // optional
    bool (*synchronize)(Backend *backend, Error *error);
    void (*destroy)(Backend *backend);
} Runtime;

struct Backend {
    const Operations *run;
    const Runtime *runtime;
    char description[160]; // for the banner: "CPU, 2 threads, AVX-512"
    bool is_gpu;           // which has memory of its own, and 16-bit arithmetic
    bool has_fp8;          // a Linear in bf16 may ask for it
    // A CPU's tensors are always fp32. If it has bf16 matmuls, its owner may set rounds_matmuls:
    // Linear and OutputLoss then round their factors to bf16, and still sum in fp32.
    bool has_bf16_matmuls, rounds_matmuls;
    bool dry_run;
    int64_t scratch_needed; // in bytes: the most that one operation has asked for
    Tensor scratch;
    struct Timings *timings; // see timings.h
    Text notices, warnings;  // what backend_log_once has been given, each ended by a zero byte
};

void backend_destroy(Backend *backend); // harmless on NULL

// The contents start undefined. The caller releases the tensor; releasing {0} is harmless.
bool backend_allocate(Backend *backend, int64_t bytes, Tensor *block, Error *error);
void backend_release(Backend *backend, Tensor block);
int64_t backend_available_bytes(Backend *backend);

// Host memory that transfers can use without making the host wait: on a GPU, pinned memory.
void *backend_allocate_staging(Backend *backend, int64_t bytes, Error *error);
void backend_release_staging(Backend *backend, void *block); // harmless on NULL

// Queued like operations: the host's side must stay in place until the next backend_synchronize.
void backend_upload(Backend *backend, Tensor destination, const void *source);
void backend_download(Backend *backend, void *destination, Tensor source);
void backend_clear(Backend *backend, Tensor tensor);

// Calls work(context), or replays a recording of an earlier call. So with that context it must
// queue the same operations on the same tensors every time, and no transfers.
void backend_repeat(Backend *backend, RepeatedWork *work, const void *context);

bool backend_synchronize(Backend *backend, Error *error);

void backend_begin_dry_run(Backend *backend);
void backend_end_dry_run(Backend *backend, Tensor scratch); // of scratch_needed bytes or more

// For operations: an address with room for `bytes`, theirs until they return.
uintptr_t backend_scratch(Backend *backend, int64_t bytes);

// For a back end that takes a slower way. Only rank 0 logs, so the banner repeats the other ranks'.
void backend_log_once(Backend *backend, bool is_warning, const char *message);

#endif
