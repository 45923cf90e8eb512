// How words pass from the pre-tokenizer to whatever encodes or counts them.
#ifndef NEOX_TOKENIZER_ENCODE_WORDS_H
#define NEOX_TOKENIZER_ENCODE_WORDS_H

#include "base/error.h"
#include "tokenizer/bytes.h"

enum {
    WORD_BATCH_CAPACITY = 1024
};

// Word i is from bounds[i] to bounds[i + 1] of the padded text. None is empty.
typedef struct {
    const char *text;
    size_t count;
    uint32_t bounds[WORD_BATCH_CAPACITY + 1];
} WordBatch;

static inline Slice word_batch_get(const WordBatch *words, size_t index) {
    uint32_t begin = words->bounds[index];
    return (Slice){words->text + begin, words->bounds[index + 1] - begin};
}

typedef struct {
    bool (*take)(void *context, const WordBatch *words, Error *error);
    void *context;
} WordSink;

#endif
