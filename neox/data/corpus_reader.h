// Reads a corpus in order, as blocks that can be tokenized independently: whole JSON records, or a
// piece of one document. A text file is cut into pieces, and so is the text of a very long record.
// Where the cuts fall depends on the text alone.
#ifndef NEOX_DATA_CORPUS_READER_H
#define NEOX_DATA_CORPUS_READER_H

#include "data/array_splitter.h"
#include "data/corpus_walk.h"
#include "data/json_record.h"
#include "tokenizer/tokenizer.h"

// Start from {0}. Its memory is reused from one block to the next.
typedef struct {
    CorpusFormat format; // CORPUS_TEXT for a piece, and CORPUS_UNKNOWN at the end of the corpus
    Text text;           // padded as json_record_read needs
    Text name;           // of the file
    int64_t first_line, first_item;
    int64_t stored_bytes; // of the whole corpus, up to here

    // For a piece.
    size_t key;
    bool starts_document, ends_document;
} Block;

void block_free(Block *block);

// What ends each of a block's records, but perhaps for a file's last.
static inline char record_end(CorpusFormat format) {
    return format == CORPUS_JSON_ARRAY ? ITEM_END : '\n';
}

// Puts the file and the line of the block's byte at `offset` before an error's message.
void block_place_error(const Block *block, size_t offset, Error *error);

// Start from {tokenizer, {options}}. Without a tokenizer to say where, no document is cut.
typedef struct {
    const Tokenizer *tokenizer;
    CorpusWalk walk;

    bool in_file, file_ended;
    ArraySplitter splitter;
    Text pending;       // read, but not yet in a block
    int64_t line, item; // where that starts

    JsonRecord long_record; // while it is being cut
    size_t long_key, long_offset;
} CorpusReader;

bool corpus_reader_next(CorpusReader *reader, Block *block, Error *error);
void corpus_reader_close(CorpusReader *reader);

#endif
