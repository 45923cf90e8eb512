// The files that a corpus is made of, and the format of each, going by its name.
#ifndef NEOX_DATA_CORPUS_H
#define NEOX_DATA_CORPUS_H

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef enum {
    CORPUS_JSON_LINES, // a document a line
    CORPUS_TEXT,       // one document
    CORPUS_OTHER,      // an unknown suffix: text, unless it looks binary
} CorpusFormat;

typedef struct {
    char *path;
    CorpusFormat format;
} CorpusFile;

typedef struct {
    CorpusFile *files;
    size_t count;
    int64_t stored_bytes; // a pipe counts as none
} Corpus;

// Adds a comma-separated list of files and folders to a corpus that starts from {0}. A folder gives
// its .jsonl and .txt files, sorted by name, and a warning names the rest.
bool corpus_add(Corpus *corpus, const char *list, Error *error);
void corpus_free(Corpus *corpus);

#endif
