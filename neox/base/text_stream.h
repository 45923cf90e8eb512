// Text of any size, read a piece at a time, however it was saved.
//
// It may be UTF-8 or (with a byte order mark) UTF-16. What comes out is UTF-8 with no mark and with
// LF for CRLF and CR. It is not validated: what was malformed in the file is malformed here, for
// the reader to report by line.
#ifndef NEOX_BASE_TEXT_STREAM_H
#define NEOX_BASE_TEXT_STREAM_H

#include <stdint.h>

#include "base/byte_stream.h"
#include "base/text.h"

// What half a surrogate pair or half a code unit comes out as: a byte that UTF-8 never holds.
enum {
    MALFORMED_UTF16 = 0xFF
};

typedef enum {
    ENCODING_UNKNOWN,
    ENCODING_UTF8,
    ENCODING_UTF16_LITTLE,
    ENCODING_UTF16_BIG,
} Encoding;

// Start from {bytes}, which it then owns, or open a file.
typedef struct {
    ByteStream *bytes;
    bool ended;
    Encoding encoding;
    int32_t high_surrogate; // waiting for its other half
    bool after_carriage_return;
} TextStream;

bool text_stream_open(TextStream *stream, const char *path, Error *error); // gzip and zstd too
void text_stream_close(TextStream *stream);                                // harmless on {0}

// Appends the next piece, some tens of kilobytes.
void text_stream_read(TextStream *stream, Text *text);

// Fails if the stream has ended early. The message leaves it to the caller to name the file.
bool text_stream_check(const TextStream *stream, Error *error);

// Appends a whole file. Text longer than `limit` bytes is refused.
bool text_stream_read_file(const char *path, size_t limit, Text *text, Error *error);

#endif
