// A byte-level byte-pair encoding: the vocabulary, and the merges that turn a word into ids.
#ifndef NEOX_TOKENIZER_BPE_H
#define NEOX_TOKENIZER_BPE_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

typedef struct Bpe Bpe;

// GPT-2's files spell each byte as one printable character: a space is "Ġ". Appends that spelling.
void bpe_spell_byte(uint8_t byte, Text *text);

// `vocabulary` maps spellings to the ids 0 to N - 1. The Bpe takes a reference of its own to it.
Bpe *bpe_new(json_t *vocabulary, Error *error);
void bpe_free(Bpe *bpe); // harmless on NULL

// Adds a merge, which yields to all those added before it.
bool bpe_add_merge(Bpe *bpe, const char *left, const char *right, Error *error);

int32_t bpe_size(const Bpe *bpe);
int32_t bpe_unmade_count(const Bpe *bpe); // tokens beyond the bytes and one for each merge
int32_t bpe_find(const Bpe *bpe, const char *spelling); // -1 if there is no such token
const char *bpe_spelling(const Bpe *bpe, int32_t id);
void bpe_append_bytes(const Bpe *bpe, int32_t id, Text *text);

// The "model" of a Hugging Face tokenizer.json. The caller owns the new reference.
json_t *bpe_to_json(const Bpe *bpe);

// Writes the ids of a word that is not empty, at most one a byte, in O(length log length).
bool bpe_encode_word(const Bpe *bpe, const char *word, size_t length, int32_t *ids, size_t *count,
                     Error *error);

#endif
