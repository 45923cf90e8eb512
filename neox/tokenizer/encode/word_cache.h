// Words to ids, remembering the recent ones in flat tables of a fixed size. For one thread.
//
// A word's hash picks a set of two entries, which is kept in order of use; a new word pushes out
// the less recently used. Nearly all words fit the short entries, of which a set is one cache line.
// The rest have longer entries, and a word too long even for those is merged every time.
// A batch's misses are put off, and merged in groups.
#ifndef NEOX_TOKENIZER_ENCODE_WORD_CACHE_H
#define NEOX_TOKENIZER_ENCODE_WORD_CACHE_H

#include "tokenizer/encode/bpe.h"
#include "tokenizer/encode/words.h"

enum {
    WORD_CACHE_SLACK = 32 // ids that may be overwritten past those that count
};

typedef struct WordCache WordCache;

WordCache *word_cache_new(const Bpe *bpe, size_t bytes, Error *error); // one set of each at least
void word_cache_free(WordCache *cache);                                // harmless on NULL

// Writes the words' ids, at most one a byte, and adds their number to `count`.
bool word_cache_encode(WordCache *cache, const WordBatch *words, int32_t *ids, size_t *count,
                       Error *error);

int64_t word_cache_words(const WordCache *cache);
int64_t word_cache_misses(const WordCache *cache);

#endif
