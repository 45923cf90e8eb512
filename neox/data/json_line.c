#include "data/json_line.h"

#include <jansson.h>
#include <string.h>

#include "base/utf8.h"

enum {
    // Integers are read as reals so that a 128-bit hash in another field is no obstacle.
    PARSER_FLAGS = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL,
    NAMED_KEYS = 12,
};

static size_t prefix_length(const char *bytes, size_t length, const char *prefix) {
    size_t wanted = strlen(prefix);
    return length >= wanted && memcmp(bytes, prefix, wanted) == 0 ? wanted : 0;
}

// Joining files with `cat` leaves their byte order marks at the starts of lines.
static size_t mark_length(const char *line, size_t length) {
    return prefix_length(line, length, "\xEF\xBB\xBF");
}

bool json_line_is_blank(const char *line, size_t length) {
    for (size_t i = mark_length(line, length); i < length; i++)
        if (line[i] != ' ' && line[i] != '\t')
            return false;
    return true;
}

// Python writes NaN and Infinity, and reads them back, though JSON has neither. They become zeros.
static json_t *parse_as_python(const char *line, size_t length, json_error_t *problem) {
    Text copy = {0};
    bool in_string = false;
    for (size_t i = 0, step; i < length; i += step) {
        size_t number = in_string ? 0
                                  : prefix_length(line + i, length - i, "NaN") +
                                        prefix_length(line + i, length - i, "Infinity");
        bool is_escape = line[i] == '\\' && i + 1 < length;
        step = number ? number : 1U + is_escape;
        in_string ^= line[i] == '"';
        text_append(&copy, number ? "0       " : line + i, step);
    }
    json_t *record = json_loadb(copy.data, copy.length, PARSER_FLAGS, problem);
    text_free(&copy);
    return record;
}

static json_t *parse(const char *line, size_t length, Error *error) {
    json_error_t problem;
    json_t *record = json_loadb(line, length, PARSER_FLAGS, &problem);
    if (!record)
        record = parse_as_python(line, length, &problem);
    if (record)
        return record;
    size_t valid = utf8_valid_length(line, length);
    if (valid < length)
        error_set(error, ERROR_INPUT, "the byte 0x%02X is not UTF-8; convert the file with iconv",
                  (uint8_t)line[valid]);
    else
        error_set(error, ERROR_INPUT,
                  "bad JSON at column %d: %s; make the line one whole {\"text\": ...}",
                  problem.column, problem.text);
    return NULL;
}

static bool fail_missing(json_t *record, const char *key, Error *error) {
    Text names = {0};
    int count = 0;
    const char *name;
    json_t *value;
    json_object_foreach(record, name, value) {
        if (count++ < NAMED_KEYS)
            text_printf(&names, "%s\"%.60s\"", count > 1 ? ", " : "", name);
    }
    error_set(error, ERROR_INPUT,
              "there is no key \"%s\" (the line has %s%s); name the right one with --jsonl-keys",
              key, count ? names.data : "none", count > NAMED_KEYS ? ", ..." : "");
    text_free(&names);
    return false;
}

static bool append_string(const json_t *value, const char *key, Text *text, Error *error) {
    if (!json_is_string(value))
        return fail_input(error, "\"%s\" is %s; make it a string or a list of strings", key,
                          json_is_null(value) ? "null" : "not text");
    text_append(text, json_string_value(value), json_string_length(value));
    return true;
}

static bool read_field(json_t *record, const char *key, Text *text, Error *error) {
    const json_t *value = json_is_string(record) ? record : json_object_get(record, key);
    text->length = 0;
    if (!value)
        return fail_missing(record, key, error);
    if (!json_is_array(value))
        return append_string(value, key, text, error);
    for (size_t i = 0; i < json_array_size(value); i++) {
        if (i > 0)
            text_append(text, "\n\n", 2);
        if (!append_string(json_array_get(value, i), key, text, error))
            return false;
    }
    return true;
}

bool json_line_read(const char *line, size_t length, const char *const *keys, size_t key_count,
                    Text *texts, Error *error) {
    size_t mark = mark_length(line, length);
    json_t *record = parse(line + mark, length - mark, error);
    if (!record)
        return false;
    bool ok = json_is_object(record) || (json_is_string(record) && key_count == 1) ||
              fail_input(error, "the line is not an object; make it {\"%s\": ...}", keys[0]);
    for (size_t i = 0; ok && i < key_count; i++)
        ok = read_field(record, keys[i], &texts[i], error);
    json_decref(record);
    return ok;
}
