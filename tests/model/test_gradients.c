// The backward pass against finite differences, with dropout on: no outside library has our masks.
#include "unit.h"

#include <math.h>

#include "backend/cpu/cpu.h"
#include "base/random.h"
#include "model/initial_values.h"
#include "model/model.h"

enum {
    SAMPLES = 2,
    LENGTH = 9,
    TOKENS = SAMPLES * LENGTH,
    VOCABULARY = 23
};

// A CPU's tensors are in host memory, so the test reads and writes them directly.
typedef struct {
    Model model;
    Tensor memory;
    int32_t ids[TOKENS + 1];
    int64_t first_token;
    float loss_weight;
    double loss_sum;
} Bench;

static Tensor on_host(void *data, DType dtype, int64_t rows) {
    return (Tensor){(uintptr_t)data, dtype, rows, 1};
}

static double run(Bench *bench, bool with_backward) {
    MicroBatch batch = {
        on_host(bench->ids, DTYPE_I32, TOKENS),     on_host(bench->ids + 1, DTYPE_I32, TOKENS),
        on_host(&bench->first_token, DTYPE_I64, 1), on_host(&bench->loss_weight, DTYPE_F32, 1),
        on_host(&bench->loss_sum, DTYPE_F64, 1),    true};
    bench->loss_sum = 0;
    bench->loss_weight = with_backward;
    model_forward(&bench->model, &batch);
    if (with_backward)
        model_backward(&bench->model, &batch);
    return bench->loss_sum;
}

static void set_up(Bench *bench, const ModelConfig *config) {
    Error error;
    Backend *backend = cpu_backend_create(NULL, &error);
    *bench = (Bench){model_create(config, backend, DTYPE_F32, SAMPLES, 1), .first_token = 90};
    MemoryPlan plan = memory_plan_dry();
    model_place(&bench->model, &plan);
    run(bench, true);
    int64_t scratch = backend->scratch_needed;
    assert_true(backend_allocate(backend, plan.total + scratch, &bench->memory, &error));
    plan = memory_plan_over(bench->memory);
    model_place(&bench->model, &plan);
    backend_end_rehearsal(backend, memory_plan_take(&plan, MEMORY_SCRATCH, DTYPE_U8, 1, scratch));
    backend_clear(backend, bench->memory);
    assert_true(model_prepare(&bench->model, &error));
    for (int64_t i = 0; i < bench->model.table.extent; i++)
        ((float *)bench->model.weights.address)[i] = random_uniform(2, i) - 0.5;
    for (int i = 0; i <= TOKENS; i++)
        bench->ids[i] = random_at(3, i) % VOCABULARY;
}

static double loss_moved(Bench *bench, Tensor weights, const float *direction, double distance) {
    float *values = (float *)weights.address, original[1024];
    for (int64_t i = 0; i < tensor_elements(weights); i++) {
        original[i] = values[i];
        values[i] += distance * direction[i];
    }
    double loss = run(bench, false);
    for (int64_t i = 0; i < tensor_elements(weights); i++)
        values[i] = original[i];
    return loss;
}

// Along a tensor's gradient the loss should climb as steeply as that gradient is long.
static void check_gradients(ModelConfig config) {
    config.num_layers = 3;
    config.hidden_size = 12;
    config.ffn_hidden_size = 20;
    config.num_attention_heads = 2;
    config.seq_length = config.max_position_embeddings = LENGTH;
    config.padded_vocab_size = VOCABULARY;
    config.layernorm_epsilon = 1e-5;
    config.hidden_dropout = config.attention_dropout = 0.25;
    Bench bench;
    set_up(&bench, &config);
    run(&bench, true);
    for (int64_t row = 0; row < bench.model.table.count; row++) {
        const Parameter *parameter = &bench.model.table.rows[row];
        Tensor weights = model_slice(bench.model.weights, parameter);
        const float *gradient =
            (const float *)model_slice(bench.model.gradients, parameter).address;
        double squares = 0;
        for (int64_t i = 0; i < tensor_elements(weights); i++)
            squares += gradient[i] * gradient[i];
        double norm = sqrt(squares), step = 0.01;
        double rise = loss_moved(&bench, weights, gradient, step / norm) -
                      loss_moved(&bench, weights, gradient, -step / norm);
        if (!(fabs(rise / (2 * step) / norm - 1) < 0.01))
            fail_msg("%s: the slope is %g, not %g", parameter->name, rise / (2 * step), norm);
    }
    backend_release(bench.model.backend, bench.memory);
    backend_destroy(bench.model.backend);
    model_free(&bench.model);
}

UNIT_TEST(sequential_blocks_with_learned_positions_and_tying) {
    check_gradients((ModelConfig){.use_bias_in_attn_linear = true, .use_bias_in_mlp = true});
}

UNIT_TEST(parallel_blocks_with_rotary_positions_recomputed) {
    check_gradients((ModelConfig){.pos_emb = POSITION_KIND_ROTARY,
                                  .rotary_pct = 0.7,
                                  .rotary_emb_base = 10,
                                  .gpt_j_residual = true,
                                  .no_weight_tying = true,
                                  .bias_gelu_fusion = true,
                                  .checkpoint_activations = true,
                                  .checkpoint_num_layers = 2});
}

UNIT_TEST(any_part_of_a_tensor_can_be_initialized_alone) {
    ModelConfig config = {.num_layers = 1, .init_method_std = 1};
    Parameter parameter = {"w", .dimensions = 2, .shape = {4, 5}, .initializer = INITIALIZER_INPUT};
    InitialValues source;
    Error error;
    assert_true(initial_values_open(&source, &config, 7, &parameter, &error));
    float whole[20], part[8];
    initial_values_read(&source, 0, 20, whole);
    initial_values_read(&source, 5, 8, part);
    assert_memory_equal(part, whole + 5, sizeof part);
    initial_values_close(&source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sequential_blocks_with_learned_positions_and_tying),
        cmocka_unit_test(parallel_blocks_with_rotary_positions_recomputed),
        cmocka_unit_test(any_part_of_a_tensor_can_be_initialized_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
