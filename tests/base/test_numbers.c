#include "unit.h"

#include <math.h>
#include <stdbool.h>

#include "base/dtype.h"
#include "base/random.h"

static uint16_t narrow(DType dtype, float value) {
    uint16_t half;
    dtype_narrow(dtype, &value, &half, 1);
    return half;
}

static float widen(DType dtype, uint16_t half) {
    float value;
    dtype_widen(dtype, &half, &value, 1);
    return value;
}

static void check_rounding(DType dtype, uint16_t infinity) {
    for (uint16_t half = 0; half + 1 < infinity; half++) {
        float low = widen(dtype, half), high = widen(dtype, half + 1);
        float middle = low + (high - low) / 2;
        assert_int_equal(narrow(dtype, -low), half | 0x8000);
        assert_int_equal(narrow(dtype, nextafterf(middle, low)), half);
        assert_int_equal(narrow(dtype, middle), half + half % 2);
        assert_int_equal(narrow(dtype, nextafterf(middle, high)), half + 1);
    }
    assert_int_equal(narrow(dtype, INFINITY), infinity);
    assert_true(isnan(widen(dtype, narrow(dtype, NAN))));
}

UNIT_TEST(every_half_precision_value_rounds_to_nearest_even) {
    check_rounding(DTYPE_BF16, 0x7f80);
    check_rounding(DTYPE_F16, 0x7c00);
    assert_int_equal(narrow(DTYPE_BF16, 1.5f), 0x3fc0);
    assert_int_equal(narrow(DTYPE_F16, 1.5f), 0x3e00);
    assert_int_equal(narrow(DTYPE_F16, 65519), 0x7bff);
    assert_int_equal(narrow(DTYPE_F16, 65520), 0x7c00);
    assert_true(widen(DTYPE_F16, 1) == 0x1p-24f);
}

// Checkpoints resume bit for bit only so long as these never change.
UNIT_TEST(the_generator_is_splitmix64) {
    assert_true(random_at(0, 0) == 0xe220a8397b1dcdafu);
    assert_true(random_at(0, 1) == 0x6e789e6aa1b965f4u);
}

static bool dropped(int64_t row, int64_t column) {
    return random_bits(random_at(42, row), column) < random_threshold(0.25f);
}

UNIT_TEST(dropout_masks_are_fair_and_independent) {
    const int64_t side = 1000, shifts[][2] = {{0, 1}, {0, 2}, {0, 16}, {0, 256}, {1, 0}, {1, 1}};
    for (size_t i = 0; i < sizeof shifts / sizeof *shifts; i++) {
        double alone = 0, both = 0;
        for (int64_t row = 0; row < side; row++) {
            for (int64_t column = 0; column < side; column++) {
                alone += dropped(row, column);
                both += dropped(row, column) && dropped(row + shifts[i][0], column + shifts[i][1]);
            }
        }
        // Within four standard deviations.
        assert_true(fabs(alone / (side * side) - 0.25) < 0.0018);
        assert_true(fabs(both / (side * side) - 0.0625) < 0.0012);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_half_precision_value_rounds_to_nearest_even),
        cmocka_unit_test(the_generator_is_splitmix64),
        cmocka_unit_test(dropout_masks_are_fair_and_independent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
