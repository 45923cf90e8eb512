// Text as the stages of encoding pass it to each other.
#ifndef NEOX_TOKENIZER_BYTES_H
#define NEOX_TOKENIZER_BYTES_H

#include <stdint.h>
#include <string.h>

#include "base/byte_vector.h"
#include "base/slice.h"

#define SPACE_MARKER "\u2581" // SentencePiece's spelling of a space

// Of "padded" text, this many bytes past the end may be read, though what they hold means nothing.
enum {
    TEXT_PADDING = 80
};

static inline Slice text_pad(Text *text) {
    static const char zeros[TEXT_PADDING];
    text_append(text, zeros, TEXT_PADDING);
    text->length -= TEXT_PADDING;
    return slice_of_text(text);
}

#endif
