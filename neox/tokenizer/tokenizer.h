// Text to token ids and back.
//
// A Tokenizer never changes once it is made, so threads may share it. Encoding needs scratch space
// and a cache, which each thread keeps in an Encoder of its own.
//
// No text encodes to a special token: as in GPT-NeoX, a literal "<|endoftext|>" is spelled out like
// any other word. Whoever wants the end-of-document id adds it.
#ifndef NEOX_TOKENIZER_TOKENIZER_H
#define NEOX_TOKENIZER_TOKENIZER_H

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"
#include "base/text.h"
#include "config/config.h"

typedef struct Tokenizer Tokenizer;

// `type` is a tokenizer_type, in any case. Files that the type does not use may be NULL.
Tokenizer *tokenizer_load(const char *type, const char *vocab_file, const char *merge_file,
                          Error *error);
Tokenizer *tokenizer_from_config(const Config *config, Error *error);
void tokenizer_free(Tokenizer *tokenizer); // harmless on NULL

const char *tokenizer_type(const Tokenizer *tokenizer); // as GPT-NeoX spells it
int32_t tokenizer_size(const Tokenizer *tokenizer);     // the vocabulary, without padding
int32_t tokenizer_eod(const Tokenizer *tokenizer);      // the id that ends a document

// Appends the bytes that `ids` stand for, which may begin or end inside a UTF-8 character. An id
// with no text, such as padding, comes out as "<|N|>".
void tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, Text *text);

// The last place in `text` where it can be cut without changing its ids, whatever surrounds it; or
// 0.
size_t tokenizer_last_cut(const Tokenizer *tokenizer, const char *text, size_t length);

// All that a tokenizer is made from: {"type": TYPE, "files": {NAME: TEXT}}. The caller owns the new
// reference.
json_t *tokenizer_to_json(const Tokenizer *tokenizer);
Tokenizer *tokenizer_from_json(const json_t *json, Error *error);

// Writes files into an existing folder from which Hugging Face's AutoTokenizer gives the same ids.
bool tokenizer_export(const Tokenizer *tokenizer, const char *folder, Error *error);

// A growing run of ids. Start from {0}, and free `ids`.
typedef struct {
    int32_t *ids;
    size_t count;
    size_t capacity;
} Tokens;

typedef struct Encoder Encoder;

Encoder *encoder_new(const Tokenizer *tokenizer); // the tokenizer must outlive it
void encoder_free(Encoder *encoder);              // harmless on NULL

// Appends the ids of `text` to `tokens`. Fails if the text is not UTF-8, or memory is short.
bool encoder_encode(Encoder *encoder, const char *text, size_t length, Tokens *tokens,
                    Error *error);

#endif
