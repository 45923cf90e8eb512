// The CPU's attention cuts its work by the shapes and the threads. These check what the conformance
// suite is too small for: that no cut shows in a result.
#include "unit.h"

#include <math.h>
#include <string.h>

#include "backend/conformance/exercises.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/tasks.h"

typedef struct {
    Trial trial;
    Error error;
} Outcome;

static void run(Outcome *outcome, const char *set, int threads, const ConformanceCase *test) {
    Backend *backend = cpu_backend_create(set, &outcome->error);
    ((CpuBackend *)backend)->threads = threads;
    Trial *trial = &outcome->trial;
    *trial = (Trial){backend, backend->run, DTYPE_F32, .error = &outcome->error};
    test->run(trial, test);
    trial_free(trial);
    Tensor scratch;
    assert_true(backend_allocate(backend, backend->scratch_needed, &scratch, trial->error));
    backend_end_dry_run(backend, scratch);
    test->run(trial, test);
    assert_true(trial_collect(trial));
    backend_release(backend, scratch);
}

static void outcome_free(Outcome *outcome) {
    Backend *backend = outcome->trial.backend;
    trial_free(&outcome->trial);
    backend_destroy(backend);
}

// clang-format off
static const ConformanceCase cases[] = {
    {"plain", exercise_attention, 1, 300, .width = 20, .count = 3},
    {"rising peaks", exercise_attention, 1, 300, .width = 4, .count = 3, .range = 4},
    {"everything", exercise_attention, 2, 270, .width = 5, .count = 4, .key_heads = 2,
     .window = 150, .block_size = 5, .layout_by_head = true, .slopes = true, .buckets = 17,
     .dropout = 0.25f},
    {"documents", exercise_attention, 1, 270, .width = 8, .count = 2, .key_heads = 1,
     .documents = true, .softcap = 2},
    {"cached", exercise_cached_attention, 3, 1100, .width = 20, .count = 2, .extra = 2, .range = 2},
    {"cached, masked", exercise_cached_attention, 3, 1100, .width = 5, .count = 2, .key_heads = 1,
     .extra = 1, .window = 700, .block_size = 300, .slopes = true},
};
// clang-format on

static void expect_same_bits(const char *set, const ConformanceCase *test) {
    static const int threads[] = {2, 3, 16}; // some key heads split, or all, and narrow groups
    Outcome alone, shared;
    run(&alone, set, 1, test);
    for (size_t t = 0; t < COUNT_OF(threads); t++) {
        run(&shared, set, threads[t], test);
        for (int i = 0; i < alone.trial.count; i++) {
            const Operand *wanted = &alone.trial.operands[i];
            size_t bytes = tensor_elements(wanted->tensor) * sizeof(double);
            if (memcmp(wanted->values, shared.trial.operands[i].values, bytes) != 0)
                fail_msg("%s, %s: `%s` differs on %d threads", set, test->name, wanted->name,
                         threads[t]);
        }
        outcome_free(&shared);
    }
    outcome_free(&alone);
}

UNIT_TEST(bits_do_not_depend_on_the_threads) {
    for (int set = 0; cpu_instruction_set(set); set++)
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            expect_same_bits(cpu_instruction_set(set), &cases[i]);
}

// Scores so far apart are too much for 16 bits, so the suite leaves them out.
UNIT_TEST(rising_peaks_agree_with_the_reference) {
    for (int set = 0; cpu_instruction_set(set); set++) {
        Error error;
        double worst;
        Backend *backend = cpu_backend_create(cpu_instruction_set(set), &error);
        if (!conformance_check(backend, DTYPE_F32, &cases[1], &worst, &error))
            fail_msg("%s", error.message);
        backend_destroy(backend);
    }
}

// Many samples get cells that hold several groups of queries, which would take the reference long.
// But the first sample has the same values as it has alone, in cells like those of the suite.
UNIT_TEST(wide_cells_agree_with_narrow_ones) {
    ConformanceCase test = {"", exercise_attention, 1, 400, .width = 1, .count = 2, .window = 100};
    Outcome narrow, wide;
    run(&narrow, NULL, 2, &test);
    test.samples = 240;
    run(&wide, NULL, 2, &test);
    for (int i = 0; i < narrow.trial.count; i++) {
        const Operand *wanted = &narrow.trial.operands[i];
        for (int64_t j = 0; j < tensor_elements(wanted->tensor); j++)
            assert_true(fabs(wide.trial.operands[i].values[j] - wanted->values[j]) < 1e-5);
    }
    outcome_free(&narrow);
    outcome_free(&wide);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(bits_do_not_depend_on_the_threads),
                                       cmocka_unit_test(rising_peaks_agree_with_the_reference),
                                       cmocka_unit_test(wide_cells_agree_with_narrow_ones)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
