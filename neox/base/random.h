// Random numbers that are addressed, not drawn.
//
// A value is a pure function of a key and an index, and keys are derived from the seed by what they
// are for: a tensor's name, a layer, a token's place in the run. So there is no state to save or to
// shard, and any thread or rank can make any part of any stream. Kernels include this file too.
#ifndef NEOX_BASE_RANDOM_H
#define NEOX_BASE_RANDOM_H

#include <stdint.h>

#include "base/macros.h"

// Output `index` of SplitMix64 seeded with `key`: 64 random bits, fit to be a key in their turn.
ANYWHERE uint64_t random_at(uint64_t key, uint64_t index) {
    uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return bits ^ (bits >> 31);
}

static inline uint64_t random_named(uint64_t key, const char *name) {
    for (; *name; name++)
        key = random_at(key, (unsigned char)*name);
    return key;
}

// In the open interval (0, 1).
static inline double random_uniform(uint64_t key, uint64_t index) {
    return ((double)(random_at(key, index) >> 12) + 0.5) * 0x1p-52;
}

// Turns the index in `bits` into 32 random bits, given the two halves of a key. Dropout needs one
// per element, so this keeps to 32-bit arithmetic, and is a macro so that it serves vectors too.
#define RANDOM_SCRAMBLE(bits, key_low, key_high)                                                   \
    do {                                                                                           \
        (bits) = (bits)*0x9e3779b1u + (key_low);                                                   \
        (bits) = (((bits) ^ ((bits) >> 16)) * 0x85ebca6bu) ^ (key_high);                           \
        (bits) = ((bits) ^ ((bits) >> 13)) * 0xc2b2ae35u;                                          \
        (bits) ^= (bits) >> 16;                                                                    \
    } while (0)

ANYWHERE uint32_t random_bits(uint64_t key, uint32_t index) {
    RANDOM_SCRAMBLE(index, (uint32_t)key, (uint32_t)(key >> 32));
    return index;
}

// random_bits() falls below this with the given probability, which is less than 1.
ANYWHERE uint32_t random_threshold(float probability) {
    return (uint32_t)(probability * 4294967296.0f);
}

#endif
