// One worker's part of preprocessing: from a block of the corpus to token ids.
#ifndef NEOX_DATA_BLOCK_ENCODER_H
#define NEOX_DATA_BLOCK_ENCODER_H

#include "data/corpus_reader.h"
#include "data/preprocess.h"

// What a block gives for one key. Ids after the last end belong to a document that goes on in the
// next block.
typedef struct {
    Tokens tokens;
    size_t *ends; // of documents, in `tokens`
    size_t end_count, end_capacity;
} EncodedField;

typedef struct {
    const PreprocessOptions *options;
    Encoder *encoder;
    Text *texts; // scratch, by key

    // The results for the latest block.
    EncodedField *fields; // by key
    int64_t bad_lines;
    int64_t replaced_bytes;
    char *first_problem; // of those that skip_bad let pass, or NULL
} BlockEncoder;

void block_encoder_open(BlockEncoder *encoder, const PreprocessOptions *options);
void block_encoder_close(BlockEncoder *encoder);

bool block_encoder_encode(BlockEncoder *encoder, const Block *block, Error *error);

#endif
