#include "unit.h"

#include <string.h>

#include "base/error.h"
#include "base/text.h"

UNIT_TEST(labels_read_well) {
    assert_string_equal(label_count(0).text, "0");
    assert_string_equal(label_count(-123456).text, "-123,456");
    assert_string_equal(label_count(INT64_MAX).text, "9,223,372,036,854,775,807");
    assert_string_equal(label_bytes(1023).text, "1023 B");
    assert_string_equal(label_bytes(1.5 * 1024 * 1024).text, "1.5 MiB");
    assert_string_equal(label_duration(59.6).text, "1m00s");
    assert_string_equal(label_duration(7500).text, "2h05m");
    assert_string_equal(label_duration(90000).text, "1d01h");
}

UNIT_TEST(the_nearest_word_must_be_near) {
    const char *const words[] = {"train", "batch", "export"};
    assert_string_equal(string_nearest("Trian", words, 3), "train");
    assert_null(string_nearest("quux", words, 3));
}

UNIT_TEST(errors_gain_context_and_are_cut_visibly) {
    Error error;
    assert_false(fail_input(&error, "line %d is empty", 3));
    assert_false(fail_within(&error, "%s", "a.txt"));
    assert_string_equal(error.message, "a.txt: line 3 is empty");
    assert_int_equal(error.kind, ERROR_INPUT);

    error_prefix(&error, "%*s", ERROR_MESSAGE_CAPACITY, "long");
    assert_int_equal(strlen(error.message), ERROR_MESSAGE_CAPACITY - 1);
    assert_true(string_ends_with(error.message, "..."));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(labels_read_well),
        cmocka_unit_test(the_nearest_word_must_be_near),
        cmocka_unit_test(errors_gain_context_and_are_cut_visibly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
