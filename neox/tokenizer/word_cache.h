// The ids of recently seen words, in a flat table of fixed size. For one thread.
//
// A word's hash picks a set of a few entries, which is kept in order of use; a new word pushes out
// the set's least recently used. A word too long for an entry is not kept.
#ifndef NEOX_TOKENIZER_WORD_CACHE_H
#define NEOX_TOKENIZER_WORD_CACHE_H

#include <stddef.h>
#include <stdint.h>

enum {
    WORD_CACHE_WAYS = 4, // entries in a set, of 64 bytes each
    WORD_CACHE_LONGEST_WORD = 30,
    WORD_CACHE_MOST_IDS = 8,
};

typedef struct WordCache WordCache;

WordCache *word_cache_new(size_t set_count); // a power of two
void word_cache_free(WordCache *cache);

// Copies out the ids of a word and returns their number, or 0 if the word is not there.
size_t word_cache_find(WordCache *cache, const char *word, size_t length, int32_t *ids);

// For a word that was not found.
void word_cache_add(WordCache *cache, const char *word, size_t length, const int32_t *ids,
                    size_t count);

#endif
