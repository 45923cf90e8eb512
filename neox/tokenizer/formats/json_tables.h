// A short cut to the "vocab" and "merges" of a tokenizer.json, which are nearly all of it. For
// GPT-2's, Jansson takes as long to build and free their tree as 10 MB of text take to encode.
//
// It is no second parser: it takes the two tables only if they are flawless and in their usual
// form, and leaves all else, and every message, to the reader of Jansson's tree.
#ifndef NEOX_TOKENIZER_FORMATS_JSON_TABLES_H
#define NEOX_TOKENIZER_FORMATS_JSON_TABLES_H

#include "tokenizer/encode/bpe.h"

typedef struct {
    Text rest;     // the file, with both tables empty; it may still be bad JSON
    Merge *merges; // in the file's order, without ranks
    size_t merge_count;
} JsonTables;

// Fills an empty vocabulary and `tables`, or returns false and leaves both {0}. A zero byte follows
// the file.
bool json_tables_take(JsonTables *tables, Vocabulary *vocabulary, Slice file);
void json_tables_free(JsonTables *tables); // leaves {0}

#endif
