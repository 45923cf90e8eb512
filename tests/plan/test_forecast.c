// A forecast simulates only some ranks, for a few micro-batches. Here all of them are, in full.
#include "unit.h"

#include <omp.h>
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "base/random.h"
#include "config/layout.h"
#include "engine/engine.h"
#include "plan/layout_search.h"

static Error error;

enum {
    CORES = 12,
    RANKS_PER_MACHINE = 8
};

static int64_t largest_plan(const Config *config) {
    int64_t largest = 0;
    omp_set_num_threads(CORES / (int)min_i64(config->parallel.global_num_gpus, RANKS_PER_MACHINE));
    for (int rank = 0; rank < config->parallel.global_num_gpus; rank++) {
        Backend *backend = cpu_backend_create("", &error);
        Comm comm = comm_describe(backend, layout_of(&config->parallel), rank);
        Engine engine;
        engine_create(&engine, config, &comm, DTYPE_F32);
        largest = max_i64(largest, engine.plan.total);
        engine_free(&engine);
        backend_destroy(backend);
    }
    return largest;
}

static int64_t draw(int64_t least, int64_t most) {
    static uint64_t draws;
    return least + (int64_t)(random_at(7, draws++) % (uint64_t)(most - least + 1));
}

UNIT_TEST(the_forecast_is_of_the_rank_that_needs_the_most) {
    const char *const keys[] = {"num_layers=23",         "hidden_size=64",
                                "num_attention_heads=4", "seq_length=64",
                                "ffn_hidden_size=99",    "max_position_embeddings=64"};
    Config config;
    assert_true(config_load(&(ConfigSources){.overrides = keys, .override_count = COUNT_OF(keys)},
                            CONFIG_FOR_SHOW, &config, &error));
    ParallelConfig *parallel = &config.parallel;
    int worst_in_the_middle = 0;
    unsetenv("OMP_NUM_THREADS"); // so that the ranks share out the cores
    for (int trial = 0; trial < 200; trial++) {
        int64_t stages = draw(1, 8), tensor = draw(1, 2), replicas = draw(1, 2);
        config.model.padded_vocab_size = draw(10, 3000);
        config.model.no_weight_tying = draw(0, 1);
        config.model.checkpoint_activations = draw(0, 1);
        parallel->pipe_parallel_size = stages;
        parallel->virtual_pipe_size = stages > 1 ? draw(1, 3) : 1;
        parallel->zero_bubble =
            parallel->virtual_pipe_size == 1 && !config.model.checkpoint_activations && trial % 2;
        parallel->model_parallel_size = tensor;
        parallel->global_num_gpus = stages * tensor * replicas;
        parallel->zero_stage = draw(0, 3);
        config.training.train_micro_batch_size_per_gpu = 1;
        config.training.gradient_accumulation_steps = draw(1, 50);
        config.training.train_batch_size = config.training.gradient_accumulation_steps * replicas;
        omp_set_num_threads(CORES);
        Forecast forecast = forecast_run(&config, &(Cluster){false, RANKS_PER_MACHINE}, INT64_MAX);
        assert_int_equal(forecast.memory.total, largest_plan(&config));
        worst_in_the_middle += forecast.stage > 0 && forecast.stage < stages - 1;
    }
    assert_true(worst_in_the_middle > 10);
    config_free(&config);
}

UNIT_TEST(a_job_on_fewer_ranks_keeps_its_expert_ranks_unless_nothing_then_fits) {
    const char *const keys[] = {"num_layers=2",
                                "hidden_size=32",
                                "num_attention_heads=2",
                                "seq_length=8",
                                "max_position_embeddings=8",
                                "padded_vocab_size=64",
                                "moe_num_experts=6",
                                "moe_router_type=topk",
                                "moe_expert_parallel_size=6",
                                "num_gpus=12",
                                "train_batch_size=12",
                                "train_micro_batch_size_per_gpu=1"};
    Config config;
    assert_true(config_load(&(ConfigSources){.overrides = keys, .override_count = COUNT_OF(keys)},
                            CONFIG_FOR_SHOW, &config, &error));
    Cluster cluster = {.ranks_per_machine = 2, .rank_bytes = INT64_MAX / 2};
    Candidate found;
    assert_true(layout_search_fewer(&config, 10, &cluster, &found));
    assert_int_equal(found.config.parallel.moe_expert_parallel_size, 6);
    assert_true(layout_search_fewer(&config, 4, &cluster, &found));
    assert_in_range(found.config.parallel.moe_expert_parallel_size, 1, 3);
    assert_int_equal(found.config.training.train_batch_size, 12);
    assert_int_equal(layout_faults(&found.config), 0);
    config_free(&config);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_forecast_is_of_the_rank_that_needs_the_most),
        cmocka_unit_test(a_job_on_fewer_ranks_keeps_its_expert_ranks_unless_nothing_then_fits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
