// A text file of any size, read a piece at a time, however it was saved.
//
// The file may be plain or gzip, and UTF-8 or (with a byte order mark) UTF-16; its contents decide,
// not its name. What comes out is UTF-8 with no mark and with LF for CRLF and CR. It is not
// validated: what was malformed in the file is malformed here, for the reader to report by line.
#ifndef NEOX_BASE_TEXT_STREAM_H
#define NEOX_BASE_TEXT_STREAM_H

#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

typedef struct TextStream TextStream;

TextStream *text_stream_open(const char *path, Error *error);
void text_stream_close(TextStream *stream); // harmless on NULL

// Appends the next piece, some tens of kilobytes. A failure comes after all the text before it, and
// its message leaves it to the caller to name the file.
bool text_stream_read(TextStream *stream, Text *text, Error *error);

bool text_stream_ended(const TextStream *stream);
int64_t text_stream_position(const TextStream *stream); // in the file as stored

// Appends a whole file. Text longer than `limit` bytes is refused.
bool text_stream_read_file(const char *path, size_t limit, Text *text, Error *error);

#endif
