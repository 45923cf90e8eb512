// What characters are, as Hugging Face's library sees them: it has Unicode 16 in its patterns and
// Unicode 9 in its normalizers. This module corrects the installed PCRE2 and utf8proc to that.
//
// All text here is valid UTF-8.
#ifndef NEOX_TOKENIZER_UNICODE_H
#define NEOX_TOKENIZER_UNICODE_H

#include <stdatomic.h>

#include "base/utf8.h"
#include "tokenizer/bytes.h"

typedef enum {
    FORM_NFC,
    FORM_NFD,
    FORM_NFKC,
    FORM_NFKD,
    FORM_COUNT
} NormalForm;

enum {
    TRAIT_LETTER = 1,
    TRAIT_NUMBER = 2,
    TRAIT_SPACE = 4,
    TRAIT_RECENT = 8,    // its category dates from after Unicode 14
    TRAIT_UNSTABLE = 16, // shifted left by a form: that may change it, or join it to the one before
    TRAIT_KNOWN = TRAIT_UNSTABLE << FORM_COUNT, // every character has it
};

enum {
    UNICODE_TABLE_SIZE = 0x10000
};

// An entry is 0 until some thread has asked for it: most texts have few of the characters.
extern _Atomic uint16_t unicode_trait_table[UNICODE_TABLE_SIZE];

unsigned unicode_find_traits(int32_t character);

static inline unsigned unicode_traits(int32_t character) {
    unsigned traits =
        character < UNICODE_TABLE_SIZE
            ? atomic_load_explicit(&unicode_trait_table[character], memory_order_relaxed)
            : 0;
    return traits ? traits : unicode_find_traits(character);
}

static inline int32_t unicode_read(const char *text) {
    const uint8_t *bytes = (const uint8_t *)text;
    if (bytes[0] < 0x80)
        return bytes[0];
    if (bytes[0] < 0xE0)
        return (bytes[0] & 0x1F) << 6 | (bytes[1] & 0x3F);
    if (bytes[0] < 0xF0)
        return (bytes[0] & 0x0F) << 12 | (bytes[1] & 0x3F) << 6 | (bytes[2] & 0x3F);
    return (bytes[0] & 7) << 18 | (bytes[1] & 0x3F) << 12 | (bytes[2] & 0x3F) << 6 |
           (bytes[3] & 0x3F);
}

// Where the character before `position` starts.
static inline size_t unicode_back(const char *text, size_t position) {
    do
        position--;
    while (position > 0 && is_trail_byte(text[position]));
    return position;
}

void unicode_append(Text *text, int32_t character);

bool unicode_is_punctuation(int32_t character);
bool unicode_is_word_character(int32_t character); // \w

// The first character from `position` on that is not ASCII and has one of `traits`, or the end. The
// text is padded.
size_t unicode_search(Slice text, size_t position, unsigned traits);

// Puts in place of each recent character an old one of the same category and width.
void unicode_disguise_recent(char *text, size_t length);

// Returns padded `text` itself if it is in that form, and otherwise fills `buffer`.
Slice unicode_normalize(Slice text, NormalForm form, Text *buffer);

#endif
