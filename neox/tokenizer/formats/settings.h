// What a tokenizer_config.json does to a tokenizer, as transformers applies it. model_folder.h
// reads one. Each function returns a new reference.
#ifndef NEOX_TOKENIZER_FORMATS_SETTINGS_H
#define NEOX_TOKENIZER_FORMATS_SETTINGS_H

#include <jansson.h>

#include "tokenizer/vocabulary.h"

// A token is a string, or an object with that as its content. NULL for an empty one, or all else.
const char *settings_spelling(const json_t *token);

// The tokens that the settings list or name, in the order in which they get ids. Each is an entry
// of a tokenizer.json's "added_tokens". One that "overrides" replaces the flags of the file's own.
json_t *settings_list_tokens(const json_t *settings);

// Adds such a list to a whole tokenizer.json. Returns the entries that are new or changed, by id.
// `taken` has any tokens that json_tables_take has moved out of its model.
json_t *settings_add_tokens(json_t *file, const Vocabulary *taken, const json_t *tokens);

// The text of the tokenizer.json that transformers' GPT2Tokenizer makes of a model and settings.
json_t *settings_describe_gpt2(const json_t *settings, json_t *model);

#endif
