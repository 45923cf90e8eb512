// Sixteen bytes at a time, with the instructions that every x86-64 and Arm processor has.
#ifndef NEOX_BASE_BYTE_VECTOR_H
#define NEOX_BASE_BYTE_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

typedef uint8_t ByteVector __attribute__((vector_size(16)));
typedef int8_t ByteTruths __attribute__((vector_size(16))); // what comparing two gives: 0 or -1

static inline ByteVector bytes_load(const void *source) {
    ByteVector bytes;
    memcpy(&bytes, source, sizeof bytes);
    return bytes;
}

static inline void bytes_store(void *target, ByteVector bytes) {
    memcpy(target, &bytes, sizeof bytes);
}

// Bit i is the top bit of byte i.
static inline uint64_t bytes_mask(ByteTruths flags) {
#ifdef __SSE2__
    return (uint64_t)_mm_movemask_epi8((__m128i)flags);
#else
    const uint64_t tops = 0x8080808080808080, gather = 0x0002040810204081;
    uint64_t halves[2];
    memcpy(halves, &flags, sizeof halves);
    return (halves[0] & tops) * gather >> 56 | (halves[1] & tops) * gather >> 56 << 8;
#endif
}

static inline int64_t bytes_count(const char *bytes, size_t length, uint8_t wanted) {
    int64_t count = 0;
    size_t done = 0;
    while (length - done >= sizeof(ByteVector)) {
        ByteVector counts = {0};
        size_t rounds = (length - done) / sizeof(ByteVector);
        for (rounds = rounds < UINT8_MAX ? rounds : UINT8_MAX; rounds > 0; rounds--) {
            counts -= (ByteVector)(bytes_load(bytes + done) == wanted);
            done += sizeof(ByteVector);
        }
        for (size_t lane = 0; lane < sizeof(ByteVector); lane++)
            count += counts[lane];
    }
    for (; done < length; done++)
        count += (uint8_t)bytes[done] == wanted;
    return count;
}

#endif
