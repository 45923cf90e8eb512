// Byte-pair encoding: the merges that turn a word into ids.
#ifndef NEOX_TOKENIZER_ENCODE_BPE_H
#define NEOX_TOKENIZER_ENCODE_BPE_H

#include "tokenizer/vocabulary.h"

// Of the pairs in a word, the lowest rank merges first, and the leftmost on a tie. A symbol is an
// id, or VOCABULARY_LIMIT plus a character that the vocabulary lacks.
typedef struct {
    int32_t left, right;
    uint32_t rank;
    int32_t result;
} Merge;

enum {
    DENSE_IDS = 256 // most byte-level vocabularies begin with the bytes, which every word starts as
};

// What merging needs of a Merge. Zero is no merge.
typedef struct {
    int32_t priority; // NO_RANK less its rank
    int32_t result;
} DenseMerge;

typedef struct {
    bool byte_level;      // a word starts as bytes, not as characters
    bool whole_words;     // a word that is itself a token is taken without merging
    bool byte_fallback;   // a character with no token becomes "<0x..>" tokens,
    int32_t unknown;      // or else this id, or with NO_TOKEN nothing
    bool fuse_unknown;    // several in a row become one
    bool falls_back_last; // all that comes after merging, as in SentencePiece, not before
} BpeOptions;

typedef struct {
    const Vocabulary *vocabulary;
    BpeOptions options;
    int32_t byte_symbols[BYTE_COUNT]; // of a byte, or with characters of an ASCII one
    int32_t fallback_ids[BYTE_COUNT];
    Merge *slots;    // a hash table by pair
    uint8_t *filter; // a byte for each slot, small enough to stay in the processor's cache
    DenseMerge (*dense)[DENSE_IDS]; // the merges of low ids again, by [left][right]
    int slot_bits;
    size_t merge_count;
    uint32_t next_rank;
} Bpe;

// The vocabulary has all its ordinary tokens by now, and must outlive the Bpe.
void bpe_open(Bpe *bpe, const Vocabulary *vocabulary, BpeOptions options);
void bpe_close(Bpe *bpe); // harmless on {0}

// Whether every text has ids without the unknown token.
bool bpe_covers_all_text(const Bpe *bpe);

// Adds a merge, which yields to all those added before it.
bool bpe_add_merge(Bpe *bpe, Slice left, Slice right, Error *error);

// The same for one whose tokens have been looked up. Its rank is not read.
bool bpe_add_merge_of_ids(Bpe *bpe, Merge merge, Error *error);

// For formats that rank tokens, not pairs: any two symbols that spell this token merge into it.
bool bpe_add_ranked_token(Bpe *bpe, int32_t id, uint32_t rank, Error *error);

// All `merge_count` merges, in no order. The caller frees them.
Merge *bpe_list_merges(const Bpe *bpe);

enum {
    BPE_GROUP = 64 // the most words in one call
};

typedef struct {
    Slice text;   // of 1 to INT32_MAX bytes
    int32_t *ids; // with room for one a byte
    size_t count;
} BpeWord;

// Sets each word's ids and count, in O(length log length). Many words in a call go faster than few.
bool bpe_encode_words(const Bpe *bpe, BpeWord *words, size_t count, Error *error);

#endif
