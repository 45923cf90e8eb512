#include <stdio.h>

#include "backend/conformance/conformance.h"
#include "backend/cpu/cpu.h"
#include "cli/command.h"

typedef struct {
    int passed, failed;
} Tally;

static void check_backend(Backend *backend, DType precision, Tally *tally) {
    printf("%s, %s (errors up to %.0e pass)\n", backend->description, dtype_name(precision),
           conformance_tolerance(precision));
    for (size_t i = 0; i < conformance_case_count; i++) {
        const ConformanceCase *test = &conformance_cases[i];
        Error error;
        double worst;
        if (conformance_check(backend, precision, test, &worst, &error)) {
            printf("  ok      %-42s %.1e\n", test->name, worst);
            tally->passed++;
        } else {
            printf("  FAILED  %-42s %s\n", test->name, error.message);
            tally->failed++;
        }
        fflush(stdout);
    }
}

static bool run(const Arguments *arguments, Error *error) {
    (void)arguments;
    Tally tally = {0};
    for (int i = 0; cpu_instruction_set(i); i++) {
        Backend *backend = cpu_backend_create(cpu_instruction_set(i), error);
        if (!backend)
            return false;
        check_backend(backend, DTYPE_F32, &tally);
        backend_destroy(backend);
    }
    printf("%d passed, %d failed\n", tally.passed, tally.failed);
    return tally.failed == 0 || fail_run(error, "the back end disagrees with the reference");
}

const Command selftest_command = {
    .name = "selftest",
    .summary = "Check every operation of the back end against the reference.",
    .usage = "",
    .details = "On a CPU, every instruction set that the processor can run is checked.",
    .example = "neox selftest",
    .flags = (const Flag[]){{0}},
    .run = run,
};
