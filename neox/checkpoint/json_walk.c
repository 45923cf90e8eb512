#include "checkpoint/json_walk.h"

#include <string.h>

int json_walk_peek(FILE *stream) {
    int next = getc(stream);
    while (next == ' ' || next == '\n' || next == '\r' || next == '\t')
        next = getc(stream);
    return ungetc(next, stream);
}

static bool accept(FILE *stream, char mark) {
    return json_walk_peek(stream) == mark && getc(stream) == mark;
}

static bool complain(FILE *stream, const char *expected, Error *error) {
    return fail_input(error, "byte %ld: %s was expected", ftell(stream), expected);
}

static size_t read_some(void *buffer, size_t size, void *stream) {
    return fread(buffer, 1, size, stream);
}

json_t *json_walk_value(FILE *stream, Error *error) {
    const size_t flags =
        JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL;
    long start = ftell(stream);
    json_error_t problem;
    json_t *value = json_load_callback(read_some, stream, flags, &problem);
    fseek(stream, start + problem.position, SEEK_SET); // Jansson has read ahead
    if (!value)
        error_set(error, ERROR_INPUT, "byte %ld: %s", ftell(stream), problem.text);
    return value;
}

static bool walk_member(FILE *stream, json_t *seen, MemberReader read, void *context,
                        Error *error) {
    json_t *key = json_walk_value(stream, error);
    const char *text = json_string_value(key);
    bool is_new = text && strlen(text) == json_string_length(key) && !json_object_get(seen, text);
    json_object_set_new(seen, text, json_true());
    bool ok = key && (is_new || complain(stream, "a new key", error)) &&
              (accept(stream, ':') || complain(stream, "a colon", error)) &&
              read(context, stream, text, error);
    json_decref(key);
    return ok;
}

bool json_walk_object(FILE *stream, MemberReader read, void *context, Error *error) {
    if (!accept(stream, '{'))
        return complain(stream, "an object", error);
    json_t *seen = json_object();
    bool ok = true;
    for (bool is_first = true; ok && !accept(stream, '}'); is_first = false)
        ok = (is_first || accept(stream, ',') || complain(stream, "a comma", error)) &&
             walk_member(stream, seen, read, context, error);
    json_decref(seen);
    return ok;
}
