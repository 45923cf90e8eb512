#include "backend/cpu/cpu.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "backend/cpu/host_memory.h"
#include "backend/cpu/onednn.h"
#include "backend/cpu/ranges.h"
#include "base/memory.h"
#include "base/text.h"

extern const Operations operations_avx512, operations_avx2, operations_portable;
#ifdef NEOX_QUICK_BUILD // which links one set alone: the address of any other is NULL
#pragma weak operations_avx512
#pragma weak operations_avx2
#pragma weak operations_portable
#endif

typedef struct {
    const char *name;
    const Operations *operations;
    bool supported;
} InstructionSet;

static InstructionSet supported_set(int index) {
    const InstructionSet sets[] = {
#ifdef __x86_64__
        {"avx512", &operations_avx512,
         __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")},
        {"avx2", &operations_avx2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
#endif
        {"portable", &operations_portable, true},
    };
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        if (sets[i].operations && sets[i].supported && index-- == 0)
            return sets[i];
    return (InstructionSet){0};
}

const char *cpu_instruction_set(int index) {
    return supported_set(index).name;
}

static bool allocate(Backend *backend, int64_t bytes, uintptr_t *address, Error *error) {
    (void)backend;
    const int64_t huge_page = 2 << 20;
    void *block;
    if (posix_memalign(&block, bytes >= huge_page ? huge_page : BACKEND_ALIGNMENT, bytes) != 0)
        return fail_run(error, "cannot allocate %s of memory", label_bytes((double)bytes).text);
    // Matmuls stride across many pages. This is only a hint, so its failure is harmless.
    if (bytes >= huge_page)
        madvise(block, bytes, MADV_HUGEPAGE);
    *address = (uintptr_t)block;
    return true;
}

static void release(Backend *backend, uintptr_t address) {
    (void)backend;
    free((void *)address);
}

static void *allocate_staging(Backend *backend, int64_t bytes, Error *error) {
    (void)backend;
    return memory_new_large(bytes, 1, "a batch", error);
}

static void release_staging(Backend *backend, void *block) {
    (void)backend;
    free(block);
}

static int64_t available_bytes(Backend *backend) {
    (void)backend;
    return host_memory_available();
}

static void upload(Backend *backend, Tensor destination, const void *source) {
    (void)backend;
    memcpy((void *)destination.address, source, tensor_bytes(destination));
}

static void download(Backend *backend, void *destination, Tensor source) {
    (void)backend;
    memcpy(destination, (const void *)source.address, tensor_bytes(source));
}

static void clear_words(const void *context, Range words, int thread) {
    (void)thread;
    const Tensor *tensor = context;
    int64_t first = 4 * words.first, end = min_i64(4 * words.end, tensor_bytes(*tensor));
    memset((char *)tensor->address + first, 0, end - first);
}

// On all threads, because the first touch of a page decides which socket's memory holds it.
static void clear(Backend *backend, Tensor tensor) {
    run_ranges(backend, (Items){divide_up(tensor_bytes(tensor), 4), 1024, 1}, clear_words, &tensor);
}

static bool synchronize(Backend *backend, Error *error) {
    return !((CpuBackend *)backend)->bf16.failed ||
           fail_run(error, "a matmul failed, most likely for want of memory");
}

static void destroy(Backend *backend) {
    free(backend);
}

static const Runtime runtime = {
    .allocate = allocate,
    .release = release,
    .allocate_staging = allocate_staging,
    .release_staging = release_staging,
    .available_bytes = available_bytes,
    .upload = upload,
    .download = download,
    .clear = clear,
    .synchronize = synchronize,
    .destroy = destroy,
};

static bool choose_set(const char *wanted, InstructionSet *set, Error *error) {
    if (!cpu_instruction_set(0))
        return fail_input(error, "this is the quick build of make demo, with kernels for another "
                                 "processor; run make");
    Text names = {0};
    for (int i = 0; (*set = supported_set(i)).name; i++) {
        if (!wanted || !*wanted || strcmp(wanted, set->name) == 0)
            break;
        text_printf(&names, "%s%s", i ? ", " : "", set->name);
    }
    bool ok = set->name || fail_input(error, "NEOX_CPU_KERNELS is '%s'; this processor can run: %s",
                                      wanted, names.data);
    text_free(&names);
    return ok;
}

static bool has_avx512_bf16(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512bw");
#else
    return false;
#endif
}

// On a Xeon of AMX's generation, those instructions are slower than fp32. Cooper Lake, their first
// processor, has not been timed.
static bool avx512_bf16_pays(void) {
#ifdef __x86_64__
    return !__builtin_cpu_is("intel") || __builtin_cpu_is("cooperlake");
#else
    return false;
#endif
}

// AVX-512's kernels have bf16 by its own instructions or not at all. The others can emulate them.
static bool choose_bf16(CpuBackend *cpu, const char *set, Error *error) {
    bool is_avx512 = strcmp(set, "avx512") == 0, is_native = is_avx512 && has_avx512_bf16();
    const char *wanted = getenv("NEOX_CPU_BF16");
    if (!wanted || !*wanted)
        wanted = !is_native           ? "off"
                 : onednn_has_amx()   ? "onednn"
                 : avx512_bf16_pays() ? "own"
                                      : "off";
    else if (strcmp(wanted, "off") != 0 && strcmp(wanted, "own") != 0 &&
             strcmp(wanted, "onednn") != 0)
        return fail_input(error, "NEOX_CPU_BF16 is '%s'; it can be own, onednn or off", wanted);
    cpu->bf16.by_onednn = strcmp(wanted, "onednn") == 0 && is_native && onednn_is_built_in();
    cpu->backend.has_bf16_matmuls = strcmp(wanted, "off") != 0 && (is_native || !is_avx512);
    return true;
}

Backend *cpu_backend_create(const char *instruction_set, Error *error) {
    InstructionSet set;
    if (!choose_set(instruction_set ? instruction_set : getenv("NEOX_CPU_KERNELS"), &set, error))
        return NULL;
    CpuBackend *cpu = memory_new(1, sizeof *cpu);
    cpu->threads = (int)min_i64(omp_get_max_threads(), omp_get_thread_limit());
    cpu->backend = (Backend){.run = set.operations, .runtime = &runtime};
    snprintf(cpu->backend.description, sizeof cpu->backend.description,
             "CPU, %d thread%s, %s kernels", cpu->threads, cpu->threads == 1 ? "" : "s", set.name);
    if (!choose_bf16(cpu, set.name, error)) {
        free(cpu);
        return NULL;
    }
    backend_begin_dry_run(&cpu->backend);
    return &cpu->backend;
}
