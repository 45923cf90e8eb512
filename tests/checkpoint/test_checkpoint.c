#include "checkpoint/scratch.h"

#include <float.h>
#include <math.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "checkpoint/save.h"
#include "checkpoint/save_folder.h"

static bool open_latest(Checkpoint *checkpoint) {
    *checkpoint = (Checkpoint){0};
    char *folder;
    bool ok = save_folder_resolve("save", STEP_LATEST, &folder, &error) == RESOLVED_FOUND &&
              checkpoint_open(checkpoint, folder, &error);
    free(folder);
    return ok;
}

// The matrix spans two blocks.
static Parameter rows[] = {
    {"matrix", .dimensions = 2, .shape = {1025, 1024}},
    {"bias", .dimensions = 1, .shape = {3}},
};
static const ParameterTable table = {rows, COUNT_OF(rows), 1025 * 1024 + 3};
static const Holding whole[] = {{0, {0, 1025}, {0, 1025 * 1024}}, {1, {0, 3}, {0, 3}}};
static const double awkward_reals[] = {0.1 + 0.2, -0.0, 3.0, 1e22, DBL_MAX, DBL_TRUE_MIN};

// Different for every element of every tensor.
static float value_at(int64_t row, StateKind kind, int64_t index) {
    return (float)((index * 2 + row) * STATE_KIND_COUNT + kind);
}

static bool give(void *context, const StateChunk *chunk, Error *unused) {
    (void)context, (void)unused;
    for (int64_t i = 0; i < chunk->count; i++)
        chunk->values[i] = value_at(chunk->holding, chunk->kind, chunk->first + i);
    return true;
}

static bool count_right_values(void *total, const StateChunk *chunk, Error *unused) {
    (void)unused;
    assert_in_range(chunk->count, 1, TENSOR_CHUNK_ELEMENTS);
    for (int64_t i = 0; i < chunk->count; i++)
        *(int64_t *)total +=
            chunk->values[i] == value_at(chunk->holding, chunk->kind, chunk->first + i);
    return true;
}

static bool save_state(const char *save, int64_t step, ModelState state) {
    json_t *reals = json_array();
    for (size_t i = 0; i < COUNT_OF(awkward_reals); i++)
        json_array_append_new(reals, json_real(awkward_reals[i]));
    RunRecord record = {step, json_pack("{si}", "seed", 1), json_pack("{ss#}", "text", "a\0b", 3),
                        json_pack("{so}", "reals", reals)};
    PendingSave pending;
    bool ok = pending_save_open(&pending, save, &record, &state, &error) &&
              pending_save_write(&pending, &error);
    if (ok) {
        pending_save_collect(&pending);
        ok = pending_save_publish(&pending, &error);
    }
    pending_save_close(&pending);
    json_decref(record.config);
    json_decref(record.tokenizer);
    json_decref(record.trainer);
    return ok;
}

static bool save_step(const char *save, int64_t step, int kind_count) {
    return save_state(save, step, (ModelState){&table, whole, COUNT_OF(whole), kind_count, give});
}

static bool load(int kind_count) {
    Checkpoint checkpoint;
    int64_t right = 0;
    ModelState state = {&table, whole, COUNT_OF(whole), kind_count, count_right_values, &right};
    bool ok = open_latest(&checkpoint) && checkpoint_load(&checkpoint, &state, &error);
    checkpoint_close(&checkpoint);
    if (ok)
        assert_int_equal(right, kind_count * table.elements);
    return ok;
}

static void flip_a_bit(const char *path, size_t from_end) {
    Text text = {0};
    assert_true(file_read(path, SIZE_MAX, &text, &error));
    text.data[text.length - from_end] ^= 1;
    assert_true(file_replace(path, text.data, text.length, &error));
    text_free(&text);
}

UNIT_TEST(all_that_is_saved_comes_back) {
    assert_true(save_step("save", 13, STATE_KIND_COUNT));
    expect_names("save/global_step13", "manifest.json optimizer.safetensors weights.safetensors");
    assert_true(load(STATE_KIND_COUNT));

    Checkpoint checkpoint;
    assert_true(open_latest(&checkpoint));
    const RunRecord *record = &checkpoint.manifest.record;
    assert_int_equal(record->step, 13);
    assert_int_equal(json_integer_value(json_object_get(record->config, "seed")), 1);
    assert_int_equal(json_string_length(json_object_get(record->tokenizer, "text")), 3);
    for (size_t i = 0; i < COUNT_OF(awkward_reals); i++) {
        double real = json_real_value(json_array_get(json_object_get(record->trainer, "reals"), i));
        assert_memory_equal(&real, &awkward_reals[i], sizeof real);
    }
    checkpoint_close(&checkpoint);
}

UNIT_TEST(weights_alone_cannot_restore_an_optimizer) {
    assert_true(save_step("save", 1, 1));
    expect_names("save/global_step1", "manifest.json weights.safetensors");
    assert_true(load(1));
    assert_false(load(STATE_KIND_COUNT));
    expect_error("no optimizer state for matrix");
}

UNIT_TEST(equal_runs_give_equal_bytes) {
    assert_true(save_step("a", 1, 1) && save_step("b", 1, 1));
    const char *const paths[] = {"a/global_step1/manifest.json", "b/global_step1/manifest.json"};
    Text texts[2] = {0};
    for (int i = 0; i < 2; i++)
        assert_true(file_read(paths[i], SIZE_MAX, &texts[i], &error));
    assert_string_equal(texts[0].data, texts[1].data); // and with them, the data's checksums
    text_free(&texts[0]);
    text_free(&texts[1]);
}

UNIT_TEST(a_read_checks_just_the_blocks_that_it_touches) {
    assert_true(save_step("save", 1, 1));
    flip_a_bit("save/global_step1/weights.safetensors", 100); // near the matrix's end
    assert_false(load(1));
    expect_error("weights.safetensors is damaged: matrix");

    Checkpoint checkpoint;
    assert_true(open_latest(&checkpoint));
    StoredTensor *matrix = manifest_find(&checkpoint.manifest, "matrix");
    float values[3];
    assert_true(checkpoint_read(&checkpoint, matrix, BLOCK_ELEMENTS - 3, 3, values, &error));
    assert_true(values[2] == value_at(0, STATE_WEIGHTS, BLOCK_ELEMENTS - 1));
    assert_false(checkpoint_read(&checkpoint, matrix, BLOCK_ELEMENTS - 2, 3, values, &error));
    checkpoint_close(&checkpoint);
}

UNIT_TEST(a_save_that_runs_out_of_room_leaves_the_last_one) {
    assert_true(save_step("save", 1, 1));
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){5 << 20, usual.rlim_max}), 0);
    bool saved = save_step("save", 1, STATE_KIND_COUNT) || save_step("save", 2, STATE_KIND_COUNT);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_false(saved);
    assert_int_equal(error.kind, ERROR_RUN);
    expect_error("optimizer.safetensors");
    expect_names("save", "global_step1 latest");
    assert_true(load(1));
}

static bool give_an_infinity(void *context, const StateChunk *chunk, Error *unused) {
    give(context, chunk, unused);
    chunk->values[chunk->count - 1] = chunk->holding == 1 ? -INFINITY : FLT_MAX;
    return true;
}

UNIT_TEST(weights_that_are_not_finite_are_not_saved) {
    assert_false(
        save_state("save", 1, (ModelState){&table, whole, COUNT_OF(whole), 1, give_an_infinity}));
    expect_error("bias is no longer finite");
    expect_names("save", "");
}

static bool die_at_the_optimizer(void *context, const StateChunk *chunk, Error *unused) {
    if (chunk->kind == STATE_SECOND_MOMENT)
        raise(SIGKILL);
    return give(context, chunk, unused);
}

UNIT_TEST(a_killed_save_is_harmless_and_cleared_by_the_next) {
    assert_true(save_step("save", 1, 1));
    pid_t child = fork();
    if (child == 0)
        _exit(save_state(
            "save", 1,
            (ModelState){&table, whole, COUNT_OF(whole), STATE_KIND_COUNT, die_at_the_optimizer}));
    assert_int_equal(waitpid(child, NULL, 0), child);
    expect_names("save", "global_step1 global_step1.partial latest");
    assert_true(load(1));
    assert_true(save_step("save", 2, 1));
    expect_names("save", "global_step1 global_step2 latest");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(all_that_is_saved_comes_back),
        scratch_test(weights_alone_cannot_restore_an_optimizer),
        scratch_test(weights_that_are_not_finite_are_not_saved),
        scratch_test(equal_runs_give_equal_bytes),
        scratch_test(a_read_checks_just_the_blocks_that_it_touches),
        scratch_test(a_save_that_runs_out_of_room_leaves_the_last_one),
        scratch_test(a_killed_save_is_harmless_and_cleared_by_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
