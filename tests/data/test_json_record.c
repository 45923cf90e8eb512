// Seeded records, whole and damaged, must be read as Jansson reads them.
#include "unit.h"

#include "base/random.h"
#include "data/json_reference.h"

#define PICK(choices) (choices)[draw(COUNT_OF(choices))]

static size_t draw(size_t limit) {
    static uint64_t count;
    return random_at(6, count++) % limit;
}

static void write_string(Text *line) {
    static const char *const parts[] = {
        "a",       "plain words that fill a vector or two, or more",
        "é",       "漢🙂",
        "\\n",     "\\\\",
        "\\\"",    "\\/\\b\\f\\r\\t",
        "\\u0000", "\\u00e9\\u6F22",
        "],}",     "\\ud83d\\uDE42",
    };
    text_printf(line, "\"");
    for (size_t count = draw(10); count > 0; count--)
        text_printf(line, "%s", PICK(parts));
    text_printf(line, "\"");
}

static void write_value(Text *line, size_t kind, int depth) {
    static const char *const scalars[] = {"0", "-1.5e+3", "10E2", "true", "false", "null"};
    static const char *const keys[] = {"text", "text", "t\\u0065xt", "tex", "texts", ""};
    static const char *const spaces[] = {"", "", " ", "\t\n "};
    text_printf(line, "%s", PICK(spaces));
    if (kind < 2 && depth < 4) {
        text_printf(line, "%c%s", "{["[kind], PICK(spaces));
        for (size_t count = draw(4), i = 0; i < count; i++) {
            text_printf(line, "%s", i ? "," : "");
            if (kind == 0)
                text_printf(line, "%s\"%s\"%s:", PICK(spaces), PICK(keys), PICK(spaces));
            write_value(line, draw(6), depth + 1);
        }
        text_printf(line, "%c", "}]"[kind]);
    } else if (kind == 2) {
        text_printf(line, "%s", PICK(scalars));
    } else {
        write_string(line);
    }
    text_printf(line, "%s", PICK(spaces));
}

static void damage(Text *line) {
    static const char strays[] = "\"\\{}[],:u0d8-e. \t\x80\xED";
    size_t at = draw(line->length);
    size_t kind = draw(3);
    if (kind == 0)
        line->length = at;
    else if (kind == 1)
        memmove(line->data + at, line->data + at + 1, line->length-- - at);
    else
        line->data[at] = strays[draw(sizeof strays - 1)];
}

UNIT_TEST(records_are_read_as_jansson_reads_them) {
    int counts[THEY_DIFFER] = {0};
    Text line = {0};
    for (int trial = 0; trial < 40000; trial++) {
        line.length = 0;
        write_value(&line, trial % 10 ? 0 : draw(4), 0);
        if (draw(2))
            damage(&line);
        Verdict verdict = compare_with_jansson(line.data, line.length);
        if (verdict == THEY_DIFFER)
            fail_msg("trial %d: %.*s", trial, (int)line.length, line.data);
        else
            counts[verdict]++;
    }
    text_free(&line);
    assert_true(counts[BOTH_READ] > 5000 && counts[BOTH_REFUSE] > 5000);
    assert_true(counts[NOT_COMPARABLE] < 400);
}

static bool reads_at_depth(int depth) {
    Text line = {0};
    text_printf(&line, "{\"text\": \"a\", \"deep\": ");
    for (int i = 0; i < 2 * (depth - 1); i++)
        text_printf(&line, i < depth - 1 ? "[" : "]");
    text_printf(&line, "}");
    Verdict verdict = compare_with_jansson(line.data, line.length);
    text_free(&line);
    return verdict != BOTH_REFUSE;
}

UNIT_TEST(the_limit_on_nesting_is_exact) {
    assert_true(reads_at_depth(JSON_DEPTH_LIMIT));
    assert_false(reads_at_depth(JSON_DEPTH_LIMIT + 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(records_are_read_as_jansson_reads_them),
        cmocka_unit_test(the_limit_on_nesting_is_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
