// The readers of each format. They fill in a new Tokenizer, and their errors name the file.
#ifndef NEOX_TOKENIZER_FORMATS_FORMATS_H
#define NEOX_TOKENIZER_FORMATS_FORMATS_H

#include "base/json.h"
#include "tokenizer/internal.h"

typedef struct {
    const char *path; // for messages
    Slice contents;   // followed by a zero byte
} Source;

// gpt2_files.c
bool read_gpt2_files(Tokenizer *tokenizer, Source vocabulary, Source merges, Error *error);
bool make_char_level(Tokenizer *tokenizer, Error *error);
json_t *gpt2_files_to_model(Source vocabulary, Source merges, Error *error); // of a tokenizer.json

// tokenizer_json.c. `more_tokens` is a list from settings_list_tokens, or NULL.
bool read_tokenizer_json(Tokenizer *tokenizer, Source source, const json_t *more_tokens,
                         bool special_tokens_are_text, Error *error);

// spm_model.c
bool read_spm_model(Tokenizer *tokenizer, Source source, Error *error);

// rank_file.c
const char *rank_file_encoding(Source source, Error *error); // such as "cl100k_base"
bool rank_file_is_encoding(const char *name);
bool read_rank_file(Tokenizer *tokenizer, Source source, Slice encoding, Error *error);

#endif
