#include "unit.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/random.h"
#include "base/utf8.h"

static size_t valid_by_utf8proc(const uint8_t *bytes, size_t length) {
    size_t valid = 0;
    int32_t character;
    for (utf8proc_ssize_t width; valid < length; valid += (size_t)width)
        if ((width = utf8proc_iterate(bytes + valid, length - valid, &character)) < 0)
            break;
    return valid;
}

// Every four of the bytes at which a rule changes, somewhere in text of several lengths and
// scripts.
UNIT_TEST(the_first_bad_byte_is_where_utf8proc_finds_it) {
    static const uint8_t edges[] = {0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0, 0xC1, 0xC2,
                                    0xDF, 0xE0, 0xE1, 0xED, 0xEF, 0xF0, 0xF1, 0xF4, 0xF5, 0xFF};
    const size_t count = COUNT_OF(edges);
    for (size_t trial = 0; trial < 2 * count * count * count * count; trial++) {
        size_t length = 4 + random_at(1, trial) % 120, at = random_at(2, trial) % (length - 3);
        uint8_t *bytes = memset(malloc(length), 'a', length);
        for (size_t i = 0; trial % 2 && i + 3 <= at; i += 3)
            utf8proc_encode_char(0x6F22, bytes + i);
        for (size_t i = 0, rest = trial / 2; i < 4; i++, rest /= count)
            bytes[at + i] = edges[rest % count];
        assert_int_equal(utf8_valid_length((char *)bytes, length),
                         valid_by_utf8proc(bytes, length));
        free(bytes);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_bad_byte_is_where_utf8proc_finds_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
