// The conformance suite with nothing but the C library around it, so that a cross compiler can
// build it and an emulator run it.
#include <stdio.h>

#include "backend/conformance/conformance.h"
#include "backend/cpu/cpu.h"

int main(void) {
    Error error;
    Backend *backend = cpu_backend_create(NULL, &error);
    if (!backend)
        return 1;
    size_t failed = 0;
    for (size_t i = 0; i < conformance_case_count; i++) {
        double worst;
        if (!conformance_check(backend, DTYPE_F32, &conformance_cases[i], &worst, &error)) {
            printf("%s: %s\n", conformance_cases[i].name, error.message);
            failed++;
        }
    }
    printf("%s: %zu of %zu cases conform\n", backend->description, conformance_case_count - failed,
           conformance_case_count);
    backend_destroy(backend);
    return failed > 0;
}
