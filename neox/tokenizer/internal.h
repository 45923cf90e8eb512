// What the files of this folder know about a Tokenizer. Others use tokenizer.h.
#ifndef NEOX_TOKENIZER_INTERNAL_H
#define NEOX_TOKENIZER_INTERNAL_H

#include "tokenizer/bpe.h"
#include "tokenizer/tokenizer.h"

// Every type is a byte-level BPE. CharLevelTokenizer is the one with no merges.
struct Tokenizer {
    const char *type;
    json_t *files; // from each file's usual name to its text
    Bpe *bpe;
    int32_t eod;
};

#endif
