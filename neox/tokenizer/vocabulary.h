// The tokens by id, and the ids by spelling. Spellings are UTF-8, as a tokenizer.json has them.
#ifndef NEOX_TOKENIZER_VOCABULARY_H
#define NEOX_TOKENIZER_VOCABULARY_H

#include "base/error.h"
#include "tokenizer/bytes.h"

enum {
    NO_TOKEN = -1,
    VOCABULARY_LIMIT = 1 << 22, // ids are below this
    BYTE_COUNT = 256,
};

typedef enum {
    TOKEN_ABSENT,   // a gap in the ids
    TOKEN_ORDINARY, // merging can make it
    TOKEN_LITERAL,  // an added or control token, which stands for its spelling as it is
} TokenKind;

typedef struct {
    uint32_t offset, length; // in `spellings`
    TokenKind kind;
} Token;

// Start from {0}.
typedef struct {
    Text spellings;
    Token *tokens;  // [capacity]
    int32_t *slots; // [2 * capacity], a hash table of ids
    int32_t capacity;
    int32_t size;  // past the highest id
    int32_t count; // that less the gaps
} Vocabulary;

void vocabulary_free(Vocabulary *vocabulary); // leaves {0}

// Fails if the id or the spelling is taken.
bool vocabulary_add(Vocabulary *vocabulary, Slice spelling, int64_t id, TokenKind kind,
                    Error *error);

TokenKind vocabulary_kind(const Vocabulary *vocabulary, int32_t id); // of any number
Slice vocabulary_spelling(const Vocabulary *vocabulary, int32_t id); // until the next addition

// These return NO_TOKEN if there is none.
int32_t vocabulary_find(const Vocabulary *vocabulary, Slice spelling);
int32_t vocabulary_find_ordinary(const Vocabulary *vocabulary, Slice spelling);

// A byte-level vocabulary spells each byte as one printable character: a space is "Ġ".
int32_t byte_spelling(uint8_t byte);
void spell_bytes(Slice bytes, Text *spelling);
bool unspell_bytes(Slice spelling, Text *bytes); // appends nothing if some character is no byte

// A byte-level vocabulary needs no token for the others.
static inline bool byte_occurs_in_utf8(uint8_t byte) {
    return byte != 0xC0 && byte != 0xC1 && byte < 0xF5;
}

// SentencePiece falls back on tokens such as "<0x0A>". For any other spelling, the byte is -1.
Label fallback_spelling(uint8_t byte);
int fallback_byte(Slice spelling);

#endif
