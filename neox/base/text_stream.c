#include "base/text_stream.h"

#include <string.h>
#include <utf8proc.h>

#include "base/decompress.h"

enum {
    PIECE_SIZE = 1 << 16
};

bool text_stream_open(TextStream *stream, const char *path, Error *error) {
    ByteStream *file = byte_stream_open(path, error);
    *stream = (TextStream){file ? decompress(file) : NULL};
    return file != NULL;
}

void text_stream_close(TextStream *stream) {
    byte_stream_close(stream->bytes);
    *stream = (TextStream){0};
}

static Encoding read_mark(ByteStream *bytes) {
    static const struct {
        const char *mark;
        Encoding encoding;
    } marks[] = {
        {"\xEF\xBB\xBF", ENCODING_UTF8},
        {"\xFF\xFE", ENCODING_UTF16_LITTLE},
        {"\xFE\xFF", ENCODING_UTF16_BIG},
    };
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        char mark[3];
        if (byte_stream_has(bytes, 0, marks[i].mark, strlen(marks[i].mark))) {
            byte_stream_read(bytes, mark, strlen(marks[i].mark));
            return marks[i].encoding;
        }
    }
    return ENCODING_UTF8;
}

static size_t read_piece(TextStream *stream, void *bytes) {
    size_t length = byte_stream_read(stream->bytes, bytes, PIECE_SIZE);
    stream->ended = length < PIECE_SIZE;
    return length;
}

// Writes at most twice PIECE_SIZE bytes, and returns how many.
static size_t read_utf16(TextStream *stream, uint8_t *text) {
    uint8_t bytes[PIECE_SIZE], *end = text;
    size_t length = read_piece(stream, bytes);
    size_t high_byte = stream->encoding == ENCODING_UTF16_LITTLE;
    for (size_t i = 0; i + 1 < length; i += 2) {
        int32_t unit = bytes[i + high_byte] << 8 | bytes[i + !high_byte];
        int32_t waiting = stream->high_surrogate;
        bool is_high = unit >> 10 == 0xD800 >> 10, is_low = unit >> 10 == 0xDC00 >> 10;
        stream->high_surrogate = is_high ? unit : 0;
        if (is_low != (waiting != 0))
            *end++ = MALFORMED_UTF16;
        if (unit < 0x80)
            *end++ = (uint8_t)unit;
        else if (is_low && waiting)
            end += utf8proc_encode_char(0x10000 + ((waiting & 0x3FF) << 10 | (unit & 0x3FF)), end);
        else if (!is_low && !is_high)
            end += utf8proc_encode_char(unit, end);
    }
    if (stream->ended && (stream->high_surrogate || length % 2))
        *end++ = MALFORMED_UTF16;
    return (size_t)(end - text);
}

// Returns the new length.
static size_t unify_line_ends(TextStream *stream, char *text, size_t length) {
    size_t kept = 0;
    for (size_t next = 0; next < length;) {
        next += stream->after_carriage_return && text[next] == '\n';
        const char *found = memchr(text + next, '\r', length - next);
        size_t run = found ? (size_t)(found - text) + 1 - next : length - next;
        if (kept < next)
            memmove(text + kept, text + next, run);
        kept += run;
        next += run;
        if (found)
            text[kept - 1] = '\n';
        stream->after_carriage_return = found != NULL;
    }
    return kept;
}

void text_stream_read(TextStream *stream, Text *text) {
    if (stream->encoding == ENCODING_UNKNOWN)
        stream->encoding = read_mark(stream->bytes);
    char *piece = text_make_room(text, 2 * PIECE_SIZE);
    size_t length = stream->encoding == ENCODING_UTF8 ? read_piece(stream, piece)
                                                      : read_utf16(stream, (uint8_t *)piece);
    text->length += unify_line_ends(stream, piece, length);
    text->data[text->length] = '\0';
}

bool text_stream_check(const TextStream *stream, Error *error) {
    const char *problem = byte_stream_problem(stream->bytes);
    return !stream->ended || !problem || fail_input(error, "%s", problem);
}

bool text_stream_read_file(const char *path, size_t limit, Text *text, Error *error) {
    TextStream stream;
    bool ok = text_stream_open(&stream, path, error);
    for (size_t start = text->length; ok && !stream.ended;) {
        text_stream_read(&stream, text);
        if (!text_stream_check(&stream, error))
            ok = fail_within(error, "%s", path);
        else if (text->length - start > limit)
            ok = fail_input(error, "%s is larger than %s, the limit for a file of its kind", path,
                            label_bytes((double)limit).text);
    }
    text_stream_close(&stream);
    return ok;
}
