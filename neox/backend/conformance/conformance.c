#include "backend/conformance/conformance.h"

#include <inttypes.h>
#include <math.h>

#include "backend/conformance/reference.h"

const ConformanceCase *conformance_case(size_t index) {
    static const ConformanceCase *const families[] = {
        dense_cases, copy_cases, bins_cases, experts_cases, mamba_cases, muon_cases, fp8_cases};
    for (size_t family = 0; family < COUNT_OF(families); family++)
        for (const ConformanceCase *test = families[family]; test->name; test++)
            if (index-- == 0)
                return test;
    return NULL;
}

bool conformance_applies(const Backend *backend, DType precision, const ConformanceCase *test) {
    if (test->needs_fp32)
        return precision == DTYPE_F32 || backend->rounds_matmuls;
    return !test->fp8.enabled || (backend->has_fp8 && precision == DTYPE_BF16);
}

double conformance_tolerance(DType precision) {
    return precision == DTYPE_BF16 ? 4e-2 : precision == DTYPE_F16 ? 5e-3 : 2e-5;
}

static double root_mean_square(const double *values, int64_t count) {
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += isfinite(values[i]) ? values[i] * values[i] : 0;
    return sqrt(squares / count);
}

static bool compare(const Operand *actual, const Operand *expected, double tolerance, double *worst,
                    Error *error) {
    int64_t count = tensor_elements(expected->tensor), columns = expected->tensor.columns;
    double typical = root_mean_square(expected->values, count);
    for (int64_t i = 0; i < count; i++) {
        double got = actual->values[i], wanted = expected->values[i];
        if (got == wanted || (isnan(got) && isnan(wanted)))
            continue;
        double distance = fabs(got - wanted) / (fabs(wanted) + typical);
        if (!(distance <= tolerance))
            return fail_run(error, "`%s`[%" PRId64 ", %" PRId64 "] is %.9g, but should be %.9g",
                            expected->name, i / columns, i % columns, got, wanted);
        *worst = fmax(*worst, distance);
    }
    return true;
}

static bool run_on_backend(Trial *trial, const ConformanceCase *test) {
    Backend *backend = trial->backend;
    backend_begin_dry_run(backend);
    test->run(trial, test);
    trial_free(trial);

    // The scratch space is an operand too: it starts poisoned, and has guard zones.
    int64_t floats = divide_up(backend->scratch_needed, sizeof(float));
    backend_end_dry_run(backend, (Tensor){0});
    backend->scratch = trial_tensor(trial, "scratch", DTYPE_F32, 1, floats, NULL);
    test->run(trial, test);
    bool ok = trial_collect(trial);
    backend_begin_dry_run(backend);
    return ok;
}

bool conformance_check(Backend *backend, DType precision, const ConformanceCase *test,
                       double *worst, Error *error) {
    Trial expected = {.run = &reference_operations,
                      .precision = backend->rounds_matmuls ? DTYPE_F32 : precision,
                      .frozen = test->frozen,
                      .fits_bf16 = backend->rounds_matmuls};
    Trial actual = expected;
    actual.backend = backend;
    actual.run = backend->run;
    actual.error = error;
    trial_tensor(&expected, "scratch", DTYPE_F32, 0, 0, NULL);
    test->run(&expected, test);

    *worst = 0;
    bool ok = run_on_backend(&actual, test);
    for (int i = 1; ok && i < expected.count; i++)
        ok = compare(&actual.operands[i], &expected.operands[i], conformance_tolerance(precision),
                     worst, error);
    trial_free(&actual);
    trial_free(&expected);
    return ok;
}
