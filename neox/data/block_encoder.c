#include "data/block_encoder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "data/json_line.h"

void block_encoder_open(BlockEncoder *encoder, const PreprocessOptions *options) {
    *encoder = (BlockEncoder){options, encoder_new(options->tokenizer)};
    encoder->texts = memory_new(options->key_count, sizeof *encoder->texts);
    encoder->fields = memory_new(options->key_count, sizeof *encoder->fields);
}

void block_encoder_close(BlockEncoder *encoder) {
    for (size_t key = 0; key < encoder->options->key_count; key++) {
        text_free(&encoder->texts[key]);
        free(encoder->fields[key].tokens.ids);
        free(encoder->fields[key].ends);
    }
    free(encoder->texts);
    free(encoder->fields);
    free(encoder->first_problem);
    encoder_free(encoder->encoder);
}

static bool add_text(BlockEncoder *encoder, size_t key, const Text *text, bool ends_document,
                     Error *error) {
    EncodedField *field = &encoder->fields[key];
    if (!encoder_encode(encoder->encoder, text->data, text->length, &field->tokens, error))
        return false;
    if (!ends_document)
        return true;
    if (field->end_count == field->end_capacity) {
        field->end_capacity = 2 * field->end_capacity + 1;
        field->ends = memory_resize(field->ends, field->end_capacity, sizeof *field->ends);
    }
    field->ends[field->end_count++] = field->tokens.count;
    return true;
}

// Places the problem in `error` in its file, and says whether the work goes on.
static bool tolerate(BlockEncoder *encoder, const Block *block, int64_t line, const char *effect,
                     Error *error) {
    error_prefix(error, "%s:%" PRId64, block->file->path, line);
    if (!encoder->options->skip_bad)
        return fail_input(error, "%s, or pass --skip-bad to %s", error->message, effect);
    if (!encoder->first_problem)
        encoder->first_problem = string_format("%s", error->message);
    return true;
}

static bool encode_text(BlockEncoder *encoder, const Block *block, Error *error) {
    const Text *text = &block->text;
    size_t valid = utf8_valid_length(text->data, text->length);
    if (valid < text->length) {
        error_set(error, ERROR_INPUT, "the byte 0x%02X is not UTF-8; convert the file with iconv",
                  (uint8_t)text->data[valid]);
        if (!tolerate(encoder, block, block_line_at(block, valid), "replace such bytes", error))
            return false;
        Text *repaired = &encoder->texts[0];
        repaired->length = 0;
        encoder->replaced_bytes = (int64_t)utf8_append_repaired(repaired, text->data, text->length);
        text = repaired;
    }
    return add_text(encoder, 0, text, block->ends_file, error);
}

static bool encode_line(BlockEncoder *encoder, const Block *block, int64_t number, const char *line,
                        size_t length, Error *error) {
    const PreprocessOptions *options = encoder->options;
    if (!json_line_read(line, length, options->keys, options->key_count, encoder->texts, error)) {
        encoder->bad_lines++;
        return tolerate(encoder, block, number, "drop such lines", error);
    }
    for (size_t key = 0; key < options->key_count; key++)
        if (!add_text(encoder, key, &encoder->texts[key], true, error))
            return false;
    return true;
}

static bool encode_lines(BlockEncoder *encoder, const Block *block, Error *error) {
    int64_t number = block->first_line;
    for (size_t start = 0, length; start < block->text.length; start += length + 1, number++) {
        const char *line = block->text.data + start;
        const char *end = memchr(line, '\n', block->text.length - start);
        length = end ? (size_t)(end - line) : block->text.length - start;
        if (!json_line_is_blank(line, length) &&
            !encode_line(encoder, block, number, line, length, error))
            return false;
    }
    return true;
}

bool block_encoder_encode(BlockEncoder *encoder, const Block *block, Error *error) {
    for (size_t key = 0; key < encoder->options->key_count; key++)
        encoder->fields[key].tokens.count = encoder->fields[key].end_count = 0;
    encoder->bad_lines = encoder->replaced_bytes = 0;
    free(encoder->first_problem);
    encoder->first_problem = NULL;
    return block->file->format == CORPUS_JSON_LINES ? encode_lines(encoder, block, error)
                                                    : encode_text(encoder, block, error);
}
