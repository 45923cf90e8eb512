#include "unit.h"

#include <inttypes.h>

#include "base/text.h"
#include "checkpoint/save_schedule.h"

static void expect_saves(CheckpointConfig config, int64_t last_step, const char *expected) {
    Text steps = {0};
    text_append(&steps, "", 0);
    for (int64_t step = 0; step <= last_step; step++)
        if (save_is_scheduled(&config, step))
            text_printf(&steps, "%s%" PRId64, steps.length ? " " : "", step);
    assert_string_equal(steps.data, expected);
    for (int64_t step = 0; step < last_step; step++)
        assert_int_equal(save_next_scheduled(&config, step),
                         save_is_scheduled(&config, step + 1)
                             ? step + 1
                             : save_next_scheduled(&config, step + 1));
    text_free(&steps);
}

static CheckpointConfig powers_of(double factor) {
    return (CheckpointConfig){
        .save = "save", .checkpoint_factor = factor, .checkpoint_scale = CHECKPOINT_SCALE_LOG};
}

UNIT_TEST(multiples_and_extra_steps) {
    CheckpointConfig config = {.save = "save", .checkpoint_factor = 4};
    expect_saves(config, 13, "4 8 12");
    config.extra_save_iters = (IntList){(int64_t[]){5, 0}, 2};
    expect_saves(config, 13, "0 4 5 8 12");
    config.checkpoint_factor = 0;
    expect_saves(config, 13, "0 5");
    config.save = NULL;
    expect_saves(config, 13, "");
}

UNIT_TEST(powers_are_truncated) {
    expect_saves(powers_of(10), 2000, "1 10 100 1000");
    expect_saves(powers_of(1.5), 100, "1 2 3 5 7 11 17 25 38 57 86");
    expect_saves(powers_of(1 + 1e-9), 5, "1 2 3 4 5");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(multiples_and_extra_steps),
        cmocka_unit_test(powers_are_truncated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
