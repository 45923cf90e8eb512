// Reads a corpus in order, as blocks that can be tokenized independently: whole lines of a JSON
// Lines file, or a stretch of a text file that ends between two words.
#ifndef NEOX_DATA_CORPUS_READER_H
#define NEOX_DATA_CORPUS_READER_H

#include <stdint.h>

#include "base/text.h"
#include "base/text_stream.h"
#include "data/corpus.h"
#include "tokenizer/tokenizer.h"

typedef struct {
    const CorpusFile *file;
    Text text; // reused from one block to the next; the caller frees it
    int64_t first_line;
    bool ends_file;
    int64_t stored_bytes; // of the whole corpus, up to here
} Block;

// Set the first three fields, and zero the rest.
typedef struct {
    const Corpus *corpus;
    const Tokenizer *tokenizer;
    bool skip_bad; // a damaged file then ends where the damage is, with a warning

    int64_t damaged_files;
    size_t file_index;
    TextStream *stream;
    Text pending; // read, but not yet in a block
    int64_t line; // where `pending` starts
    int64_t finished_bytes;
} CorpusReader;

bool corpus_reader_ended(const CorpusReader *reader);
bool corpus_reader_next(CorpusReader *reader, Block *block, Error *error);
void corpus_reader_close(CorpusReader *reader);

// The number, in its file, of the line that has the block's byte at `offset`.
int64_t block_line_at(const Block *block, size_t offset);

#endif
