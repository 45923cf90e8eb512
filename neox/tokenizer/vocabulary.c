#include "tokenizer/vocabulary.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

#include "base/memory.h"
#include "tokenizer/unicode.h"

enum {
    FIRST_CAPACITY = 1024
};

void vocabulary_free(Vocabulary *vocabulary) {
    text_free(&vocabulary->spellings);
    free(vocabulary->tokens);
    free(vocabulary->slots);
    *vocabulary = (Vocabulary){0};
}

TokenKind vocabulary_kind(const Vocabulary *vocabulary, int32_t id) {
    return id >= 0 && id < vocabulary->size ? vocabulary->tokens[id].kind : TOKEN_ABSENT;
}

Slice vocabulary_spelling(const Vocabulary *vocabulary, int32_t id) {
    Token token = vocabulary->tokens[id];
    return (Slice){vocabulary->spellings.data + token.offset, token.length};
}

// The slot that holds the spelling's id, or the free one where it belongs.
static int32_t *find_slot(const Vocabulary *vocabulary, Slice spelling) {
    for (uint64_t probe = XXH3_64bits(spelling.data, spelling.length);; probe++) {
        int32_t *slot = &vocabulary->slots[probe & (2 * (size_t)vocabulary->capacity - 1)];
        if (*slot == NO_TOKEN || slice_equals(vocabulary_spelling(vocabulary, *slot), spelling))
            return slot;
    }
}

static void make_room(Vocabulary *vocabulary, int32_t id) {
    size_t old = (size_t)vocabulary->capacity, capacity = FIRST_CAPACITY;
    while (capacity <= (size_t)id)
        capacity *= 2;
    vocabulary->capacity = (int32_t)capacity;
    vocabulary->tokens = memory_resize(vocabulary->tokens, capacity, sizeof(Token));
    memset(vocabulary->tokens + old, 0, (capacity - old) * sizeof(Token));
    vocabulary->slots = memory_resize(vocabulary->slots, 2 * capacity, sizeof(int32_t));
    for (size_t i = 0; i < 2 * capacity; i++)
        vocabulary->slots[i] = NO_TOKEN;
    for (int32_t each = 0; each < vocabulary->size; each++)
        if (vocabulary->tokens[each].kind != TOKEN_ABSENT)
            *find_slot(vocabulary, vocabulary_spelling(vocabulary, each)) = each;
}

bool vocabulary_add(Vocabulary *vocabulary, Slice spelling, int64_t id, TokenKind kind,
                    Error *error) {
    if (id < 0 || id >= VOCABULARY_LIMIT)
        return fail_input(error, "the id of \"%.*s\" is not a whole number from 0 to %d",
                          SLICE_SHOWN(spelling), VOCABULARY_LIMIT - 1);
    if (id >= vocabulary->capacity)
        make_room(vocabulary, (int32_t)id);
    if (vocabulary->tokens[id].kind != TOKEN_ABSENT) {
        Slice other = vocabulary_spelling(vocabulary, (int32_t)id);
        return fail_input(error, "\"%.*s\" and \"%.*s\" both have the id %" PRId64,
                          SLICE_SHOWN(other), SLICE_SHOWN(spelling), id);
    }
    int32_t *slot = find_slot(vocabulary, spelling);
    if (*slot != NO_TOKEN)
        return fail_input(error, "\"%.*s\" has two ids, %d and %" PRId64, SLICE_SHOWN(spelling),
                          *slot, id);
    *slot = (int32_t)id;
    vocabulary->tokens[id] =
        (Token){(uint32_t)vocabulary->spellings.length, (uint32_t)spelling.length, kind};
    text_append_slice(&vocabulary->spellings, spelling);
    vocabulary->size = (int32_t)max_i64(vocabulary->size, id + 1);
    vocabulary->count++;
    return true;
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Slice spelling) {
    return vocabulary->slots ? *find_slot(vocabulary, spelling) : NO_TOKEN;
}

int32_t vocabulary_find_ordinary(const Vocabulary *vocabulary, Slice spelling) {
    int32_t id = vocabulary_find(vocabulary, spelling);
    return vocabulary_kind(vocabulary, id) == TOKEN_ORDINARY ? id : NO_TOKEN;
}

// Printable Latin-1 characters spell themselves; the other bytes take U+0100 onward, in order.
int32_t byte_spelling(uint8_t byte) {
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + (byte - 0x7F);
    return byte == 0xAD ? 0x143 : byte;
}

void spell_bytes(Slice bytes, Text *spelling) {
    for (size_t i = 0; i < bytes.length; i++)
        unicode_append(spelling, byte_spelling((uint8_t)bytes.data[i]));
}

bool unspell_bytes(Slice spelling, Text *bytes) {
    size_t start = bytes->length;
    for (size_t i = 0; i < spelling.length; i += unicode_width(spelling.data[i])) {
        int32_t character = unicode_read(spelling.data + i);
        uint8_t byte = (uint8_t)(character <= 0x120   ? character
                                 : character == 0x143 ? 0xAD
                                                      : character - 0x121 + 0x7F);
        if (byte_spelling(byte) != character) {
            bytes->length = start;
            text_append(bytes, "", 0);
            return false;
        }
        text_append(bytes, &byte, 1);
    }
    return true;
}

Label fallback_spelling(uint8_t byte) {
    Label label;
    snprintf(label.text, sizeof label.text, "<0x%02X>", byte);
    return label;
}

int fallback_byte(Slice spelling) {
    const char *text = spelling.data;
    bool matches = spelling.length == strlen("<0x00>") && memcmp(text, "<0x", 3) == 0 &&
                   isxdigit((uint8_t)text[3]) && isxdigit((uint8_t)text[4]) && text[5] == '>';
    return matches ? (int)strtol(text + 3, NULL, 16) : -1;
}
