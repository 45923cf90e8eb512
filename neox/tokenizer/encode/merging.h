// Applying a Bpe's merges to rows of symbols.
#ifndef NEOX_TOKENIZER_ENCODE_MERGING_H
#define NEOX_TOKENIZER_ENCODE_MERGING_H

#include "tokenizer/encode/bpe.h"

enum {
    NO_RANK = (1 << 24) - 1 // that of a free slot; every merge's is lower
};

// Which bit of the filter is a pair's. The byte that has that bit is also its first slot to try.
static inline size_t merge_hash(const Bpe *bpe, int32_t left, int32_t right) {
    uint64_t pair = (uint64_t)(uint32_t)left << 32 | (uint32_t)right;
    return pair * 0x9E3779B97F4A7C15u >> (64 - 3 - bpe->slot_bits);
}

// The slot that holds the pair's merge, or the free one where it belongs.
static inline Merge *merge_slot(const Bpe *bpe, int32_t left, int32_t right) {
    size_t last = ((size_t)1 << bpe->slot_bits) - 1;
    for (size_t i = merge_hash(bpe, left, right) / 8;; i = (i + 1) & last) {
        Merge *slot = &bpe->slots[i];
        if ((slot->rank == NO_RANK) | ((slot->left == left) & (slot->right == right)))
            return slot;
    }
}

// Merges the symbols of up to BPE_GROUP words in place, and lowers their counts.
bool merge_words(const Bpe *bpe, BpeWord *words, size_t count, Error *error);

#endif
