// zlib's gzread is not used, because it drops whatever follows the last member without a word.
#include "base/text_stream.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>
#include <zlib.h>

#include "base/memory.h"

enum {
    PIECE_SIZE = 1 << 16,
    GZIP_WINDOW_BITS = 16 + MAX_WBITS,
};

typedef enum {
    ENCODING_UNKNOWN,
    ENCODING_UTF8,
    ENCODING_UTF16_LITTLE,
    ENCODING_UTF16_BIG,
} Encoding;

struct TextStream {
    FILE *file;
    int64_t position;
    z_stream zlib; // next_in and avail_in track `stored` for a plain file too
    bool is_gzip;
    bool inside_member;
    const char *damage; // what stopped the reading early
    bool ended;
    Encoding encoding;
    int32_t high_surrogate; // waiting for its other half
    bool after_carriage_return;
    uint8_t stored[PIECE_SIZE];
    uint8_t unpacked[PIECE_SIZE];
};

// False at the end of the file.
static bool refill(TextStream *stream) {
    if (stream->zlib.avail_in == 0) {
        stream->zlib.next_in = stream->stored;
        stream->zlib.avail_in = (uInt)fread(stream->stored, 1, PIECE_SIZE, stream->file);
        stream->position += stream->zlib.avail_in;
    }
    return stream->zlib.avail_in > 0;
}

TextStream *text_stream_open(const char *path, Error *error) {
    TextStream *stream = memory_new(1, sizeof *stream);
    stream->file = fopen(path, "rbe");
    if (!stream->file || (!refill(stream) && ferror(stream->file))) {
        error_set_errno(error, ERROR_INPUT, "cannot read %s", path);
        text_stream_close(stream);
        return NULL;
    }
    stream->is_gzip = memcmp(stream->stored, "\x1F\x8B", 2) == 0;
    if (stream->is_gzip && inflateInit2(&stream->zlib, GZIP_WINDOW_BITS) != Z_OK) {
        error_set(error, ERROR_RUN, "not enough memory to unpack %s", path);
        text_stream_close(stream);
        return NULL;
    }
    return stream;
}

void text_stream_close(TextStream *stream) {
    if (!stream)
        return;
    if (stream->is_gzip)
        inflateEnd(&stream->zlib);
    if (stream->file)
        fclose(stream->file);
    free(stream);
}

// Fills `unpacked`, short only where the data ends or is damaged, and returns the length.
static size_t unpack_gzip(TextStream *stream) {
    z_stream *zlib = &stream->zlib;
    zlib->next_out = stream->unpacked;
    zlib->avail_out = PIECE_SIZE;
    while (zlib->avail_out > 0 && !stream->damage && (refill(stream) || stream->inside_member)) {
        if (!stream->inside_member && *zlib->next_in == 0) { // padding, which gzip allows
            zlib->next_in++;
            zlib->avail_in--;
            continue;
        }
        int status = inflate(zlib, Z_NO_FLUSH);
        stream->inside_member = status != Z_STREAM_END;
        if (status == Z_STREAM_END)
            inflateReset(zlib);
        else if (status != Z_OK)
            stream->damage = status == Z_BUF_ERROR ? "cut off" : "damaged";
    }
    return PIECE_SIZE - zlib->avail_out;
}

static size_t unpack_plain(TextStream *stream) {
    refill(stream);
    size_t length = stream->zlib.avail_in;
    memcpy(stream->unpacked, stream->stored, length);
    stream->zlib.avail_in = 0;
    return length;
}

// Returns the length of the byte order mark.
static size_t detect_encoding(TextStream *stream, size_t length) {
    static const struct {
        const char *mark;
        Encoding encoding;
    } marks[] = {
        {"\xEF\xBB\xBF", ENCODING_UTF8},
        {"\xFF\xFE", ENCODING_UTF16_LITTLE},
        {"\xFE\xFF", ENCODING_UTF16_BIG},
    };
    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        size_t mark_length = strlen(marks[i].mark);
        if (length >= mark_length && memcmp(stream->unpacked, marks[i].mark, mark_length) == 0) {
            stream->encoding = marks[i].encoding;
            return mark_length;
        }
    }
    stream->encoding = ENCODING_UTF8;
    return 0;
}

// Half a surrogate pair, or half a code unit, becomes one byte that UTF-8 never holds.
static void append_malformed(Text *text) {
    text_append(text, "\xFF", 1);
}

static void append_utf16(TextStream *stream, const uint8_t *bytes, size_t length, Text *text) {
    size_t high_byte = stream->encoding == ENCODING_UTF16_LITTLE;
    for (size_t i = 0; i + 1 < length; i += 2) {
        int32_t unit = bytes[i + high_byte] << 8 | bytes[i + !high_byte];
        int32_t waiting = stream->high_surrogate;
        bool is_high = unit >> 10 == 0xD800 >> 10, is_low = unit >> 10 == 0xDC00 >> 10;
        stream->high_surrogate = is_high ? unit : 0;
        if (is_low != (waiting != 0))
            append_malformed(text);
        if (is_high || (is_low && !waiting))
            continue;
        int32_t character = is_low ? 0x10000 + ((waiting & 0x3FF) << 10 | (unit & 0x3FF)) : unit;
        uint8_t encoded[4];
        text_append(text, encoded, (size_t)utf8proc_encode_char(character, encoded));
    }
    if (stream->ended && (stream->high_surrogate || length % 2))
        append_malformed(text);
}

static void unify_line_ends(TextStream *stream, Text *text, size_t start) {
    if (!stream->after_carriage_return && !memchr(text->data + start, '\r', text->length - start))
        return;
    size_t kept = start;
    for (size_t i = start; i < text->length; i++) {
        char byte = text->data[i];
        if (byte != '\n' || !stream->after_carriage_return)
            text->data[kept++] = byte == '\r' ? '\n' : byte;
        stream->after_carriage_return = byte == '\r';
    }
    text->length = kept;
    text->data[kept] = '\0';
}

bool text_stream_read(TextStream *stream, Text *text, Error *error) {
    if (stream->damage)
        return fail_input(error, "the gzip data is %s; fetch or compress the file again",
                          stream->damage);
    size_t length = stream->is_gzip ? unpack_gzip(stream) : unpack_plain(stream);
    if (ferror(stream->file))
        return fail_errno(error, ERROR_INPUT, "cannot read on");
    stream->ended = length < PIECE_SIZE && !stream->damage;

    size_t mark = stream->encoding == ENCODING_UNKNOWN ? detect_encoding(stream, length) : 0;
    size_t start = text->length;
    text_append(text, "", 0); // so that `data` exists even for an empty file
    if (stream->encoding == ENCODING_UTF8)
        text_append(text, stream->unpacked + mark, length - mark);
    else
        append_utf16(stream, stream->unpacked + mark, length - mark, text);
    unify_line_ends(stream, text, start);
    return true;
}

bool text_stream_ended(const TextStream *stream) {
    return stream->ended;
}

int64_t text_stream_position(const TextStream *stream) {
    return stream->position;
}

bool text_stream_read_file(const char *path, size_t limit, Text *text, Error *error) {
    TextStream *stream = text_stream_open(path, error);
    bool ok = stream != NULL;
    for (size_t start = text->length; ok && !stream->ended;) {
        if (!text_stream_read(stream, text, error))
            ok = fail_within(error, "%s", path);
        else if (text->length - start > limit)
            ok = fail_input(error, "%s is larger than %s, the limit for a file of its kind", path,
                            label_bytes((double)limit).text);
    }
    text_stream_close(stream);
    return ok;
}
