// Writes PREFIX.bin and PREFIX.idx exactly as GPT-NeoX does, in constant memory. Until they are
// published, the files have other names and an older dataset stays as it was.
#ifndef NEOX_DATA_DATASET_WRITER_H
#define NEOX_DATA_DATASET_WRITER_H

#include <stdint.h>

#include "base/error.h"
#include "base/file.h"
#include "data/dataset_format.h"

typedef struct {
    int64_t document_count;
    int64_t token_count;
    int64_t open_length; // of the document being written
    TokenType token_type;
    AtomicFile index, tokens;
} DatasetWriter;

bool dataset_writer_open(DatasetWriter *writer, const char *prefix, int32_t vocabulary_size,
                         Error *error);
void dataset_writer_close(DatasetWriter *writer); // discards what is unpublished; harmless on {0}

// A document may be appended in parts.
bool dataset_writer_append(DatasetWriter *writer, const int32_t *ids, size_t count, Error *error);
bool dataset_writer_end_document(DatasetWriter *writer, Error *error);

// Two steps, so that all of several datasets can be written out before any one is published.
bool dataset_writer_finish(DatasetWriter *writer, Error *error);
bool dataset_writer_publish(DatasetWriter *writer, Error *error);

#endif
