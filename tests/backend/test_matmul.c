// The CPU's linear layers at sizes that span their blocks, in each arithmetic, on many threads.
#include "unit.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/tasks.h"
#include "base/memory.h"
#include "base/random.h"

typedef struct {
    int64_t tokens, in, out;
} Shape;

static Tensor next_tensor(float **next, int64_t rows, int64_t columns) {
    Tensor tensor = {(uintptr_t)*next, DTYPE_F32, rows, columns};
    *next += rows * columns;
    return tensor;
}

static Variable next_variable(float **next, int64_t rows, int64_t columns) {
    Tensor value = next_tensor(next, rows, columns);
    return (Variable){value, next_tensor(next, rows, columns)};
}

static int64_t floats_of(Shape shape) {
    return 2 * ((shape.tokens + shape.out) * shape.in + (shape.tokens + 1) * shape.out);
}

static Linear linear_in(float *memory, Shape shape) {
    Linear linear = {next_variable(&memory, shape.tokens, shape.in)};
    linear.weight = next_variable(&memory, shape.out, shape.in);
    linear.bias = next_variable(&memory, 1, shape.out);
    linear.output = next_variable(&memory, shape.tokens, shape.out);
    return linear;
}

// Returns a copy of `start` after both passes.
static float *run(Backend *backend, int threads, const float *start, Shape shape) {
    float *memory = memory_new(floats_of(shape), sizeof(float));
    memcpy(memory, start, floats_of(shape) * sizeof(float));
    Linear linear = linear_in(memory, shape);
    ((CpuBackend *)backend)->threads = threads;
    backend_begin_dry_run(backend);
    Tensor scratch = {0};
    Error error;
    for (int pass = 0; pass < 2; pass++) {
        backend->run->linear_forward(backend, &linear);
        backend->run->linear_backward(backend, &linear);
        if (pass == 0)
            assert_true(backend_allocate(backend, backend->scratch_needed, &scratch, &error));
        backend_end_dry_run(backend, scratch);
    }
    assert_true(backend_synchronize(backend, &error));
    backend_release(backend, scratch);
    return memory;
}

static double factor(const Backend *backend, Tensor tensor, int64_t row, int64_t column) {
    float value = row_of(tensor, row)[column];
    uint16_t narrow;
    if (backend->rounds_matmuls) {
        dtype_narrow(DTYPE_BF16, &value, &narrow, 1);
        dtype_widen(DTYPE_BF16, &narrow, &value, 1);
    }
    return value;
}

// Even in bf16 the bound is fp32's, so the factors must be rounded exactly so, and nothing else.
static void check_some(const Backend *backend, Linear before, Linear after, Shape shape) {
    for (uint64_t i = 0; i < 900; i += 3) {
        int64_t token = (int64_t)(random_at(1, i) % shape.tokens);
        int64_t in = (int64_t)(random_at(1, i + 1) % shape.in);
        int64_t out = (int64_t)(random_at(1, i + 2) % shape.out);
        double output = floats(before.bias.value)[out], input_gradient = 0;
        double weight_gradient = row_of(before.weight.gradient, out)[in];
        for (int64_t k = 0; k < shape.in; k++)
            output += factor(backend, before.input.value, token, k) *
                      factor(backend, before.weight.value, out, k);
        for (int64_t k = 0; k < shape.out; k++)
            input_gradient += factor(backend, before.output.gradient, token, k) *
                              factor(backend, before.weight.value, k, in);
        for (int64_t k = 0; k < shape.tokens; k++)
            weight_gradient += factor(backend, before.output.gradient, k, out) *
                               factor(backend, before.input.value, k, in);
        assert_true(fabs(row_of(after.output.value, token)[out] - output) < 1e-5);
        assert_true(fabs(row_of(after.input.gradient, token)[in] - input_gradient) < 1e-5);
        assert_true(fabs(row_of(after.weight.gradient, out)[in] - weight_gradient) < 1e-5);
    }
}

static void check(Backend *backend, Shape shape) {
    float *start = memory_new(floats_of(shape), sizeof(float));
    for (int64_t i = 0; i < floats_of(shape); i++)
        start[i] = (float)random_uniform(0, i) - 0.5f;
    float *alone = run(backend, 1, start, shape);
    check_some(backend, linear_in(start, shape), linear_in(alone, shape), shape);
    static const int thread_counts[] = {2, 7, 24};
    for (size_t i = 0; i < COUNT_OF(thread_counts); i++) {
        float *shared = run(backend, thread_counts[i], start, shape);
        assert_true(memcmp(alone, shared, floats_of(shape) * sizeof(float)) == 0);
        free(shared);
    }
    free(alone);
    free(start);
}

// Where the processor lacks what is asked for, the kernels emulate it or stay in fp32.
static void check_arithmetic(const char *bf16) {
    static const Shape shapes[] = {{590, 37, 70}, {45, 555, 301}, {101, 70, 1100}, {530, 270, 290}};
    setenv("NEOX_CPU_BF16", bf16, 1);
    for (int set = 0; cpu_instruction_set(set); set++) {
        Error error;
        Backend *backend = cpu_backend_create(cpu_instruction_set(set), &error);
        backend->rounds_matmuls = backend->has_bf16_matmuls;
        // The largest is made in rounds, which all the sets do alike.
        for (size_t i = 0; i < COUNT_OF(shapes) - (set > 0); i++)
            if (set == 0 || strcmp(bf16, "onednn") != 0)
                check(backend, shapes[i]);
        backend_destroy(backend);
    }
}

UNIT_TEST(fp32_is_right_and_the_same_on_any_threads) {
    check_arithmetic("off");
}

UNIT_TEST(so_is_bf16) {
    check_arithmetic("own");
}

UNIT_TEST(so_is_bf16_by_onednn) {
    check_arithmetic("onednn");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(fp32_is_right_and_the_same_on_any_threads),
                                       cmocka_unit_test(so_is_bf16),
                                       cmocka_unit_test(so_is_bf16_by_onednn)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
