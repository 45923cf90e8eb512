#include <stdio.h>
#include <string.h>

#include "backend/conformance/conformance.h"
#include "backend/cpu/cpu.h"
#include "backend/cuda/cuda.h"
#include "base/log.h"
#include "cli/command.h"

typedef struct {
    const char *only;
    int passed, failed;
} Session;

// What to check. It is made anew after each failure, which may have left it unusable.
typedef struct {
    const char *instruction_set; // NULL for the GPU
    CudaOptions cuda;
    DType precision;
    const char *only; // narrows the cases further
} Subject;

static Backend *create(const Subject *subject, Error *error) {
    if (!subject->instruction_set)
        return cuda_backend_create(&subject->cuda, error);
    Backend *backend = cpu_backend_create(subject->instruction_set, error);
    if (backend)
        backend->rounds_matmuls = subject->precision == DTYPE_BF16;
    return backend;
}

static bool check(Session *session, const Subject *subject, Error *error) {
    Backend *backend = create(subject, error);
    if (backend && backend->rounds_matmuls && !backend->has_bf16_matmuls) {
        backend_destroy(backend);
        return true;
    }
    if (backend)
        printf("%s, %s (errors up to %.0e pass)\n", backend->description,
               dtype_name(subject->precision), conformance_tolerance(subject->precision));
    for (size_t i = 0; backend && conformance_case(i); i++) {
        const ConformanceCase *test = conformance_case(i);
        if (!strstr(test->name, session->only) || !strstr(test->name, subject->only) ||
            !conformance_applies(backend, subject->precision, test))
            continue;
        double worst;
        if (conformance_check(backend, subject->precision, test, &worst, error)) {
            printf("  ok      %-42s %.1e\n", test->name, worst);
            session->passed++;
        } else {
            printf("  FAILED  %-42s %s\n", test->name, error->message);
            session->failed++;
            backend_destroy(backend);
            backend = create(subject, error);
        }
        fflush(stdout);
    }
    bool ok = backend != NULL;
    backend_destroy(backend);
    return ok;
}

static bool check_cpu(Session *session, Error *error) {
    for (int i = 0; cpu_instruction_set(i); i++) {
        const Subject subjects[] = {
            {cpu_instruction_set(i), .precision = DTYPE_F32, .only = ""},
            {cpu_instruction_set(i), .precision = DTYPE_BF16, .only = "linear"},
            {cpu_instruction_set(i), .precision = DTYPE_BF16, .only = "output_loss"},
        };
        for (size_t j = 0; j < COUNT_OF(subjects); j++)
            if (!check(session, &subjects[j], error))
                return false;
    }
    return true;
}

// Our own kernels first, since they are what cuDNN falls back on.
static bool check_gpu(Session *session, Error *error) {
    const CudaOptions cudnn = {.use_cudnn = true, .deterministic = true, .exact_dropout = true};
    const CudaOptions fastest = {.use_cudnn = true, .exact_dropout = true};
    const Subject subjects[] = {
        {.precision = DTYPE_F32, .only = ""},
        {.precision = DTYPE_BF16, .only = ""},
        {.precision = DTYPE_F16, .only = ""},
        {.cuda = cudnn, .precision = DTYPE_BF16, .only = "attention"},
        {.cuda = cudnn, .precision = DTYPE_F16, .only = "attention"},
        {.cuda = fastest, .precision = DTYPE_BF16, .only = "attention"},
    };
    for (size_t i = 0; i < COUNT_OF(subjects); i++)
        if (!check(session, &subjects[i], error))
            return false;
    return true;
}

static bool run(const Arguments *arguments, Error *error) {
    enum {
        AUTO,
        CPU,
        CUDA
    };
    int device = AUTO;
    if (!flag_choice(arguments, "--device", (const char *const[]){"auto", "cpu", "cuda", NULL},
                     &device, error))
        return false;
    bool on_gpu = device != CPU && cuda_find_device(error);
    if (device == CUDA && !on_gpu)
        return fail_input(error, "--device is cuda, but %s", error->message);
    if (device == AUTO && !on_gpu)
        log_notice("checking the CPU, because %s", error->message);

    const char *only = flag_text(arguments, "--only");
    Session session = {only ? only : ""};
    if (!(on_gpu ? check_gpu : check_cpu)(&session, error))
        return false;
    if (session.passed + session.failed == 0)
        return fail_input(error, "no case has '%s' in its name", session.only);
    printf("%d passed, %d failed\n", session.passed, session.failed);
    return session.failed == 0 || fail_run(error, "the back end disagrees with the reference");
}

const Command selftest_command = {
    .name = "selftest",
    .summary = "Check every operation of the back end against the reference.",
    .usage = "[options]",
    .details = "A GPU is checked in each precision, and a CPU with each instruction set that it\n"
               "can run. A failed case does not stop the others.",
    .example = "neox selftest --device cuda --only attention",
    .flags =
        (const Flag[]){
            {"--device", FLAG_VALUE, "NAME",
             "the device to check: cpu, cuda, or auto for a GPU if there is one",
             .by_default = "auto"},
            {"--only", FLAG_VALUE, "TEXT", "run only the cases that have TEXT in their name"},
            {0},
        },
    .run = run,
};
