// GPT-NeoX's "packed" samples of a range of documents.
//
// The documents are repeated for as many epochs as the run needs, shuffled as one list and joined
// end to end. A sample starts every seq_length tokens and has seq_length + 1, so neighbours share a
// token. Then the samples are shuffled.
#ifndef NEOX_DATA_PACKING_H
#define NEOX_DATA_PACKING_H

#include <stdint.h>

#include "base/error.h"
#include "data/dataset.h"

typedef struct {
    const Dataset *dataset;
    int64_t first, end;  // the documents [first, end)
    int64_t token_count; // theirs, which is above 0
} DocumentRange;

typedef struct {
    int64_t position; // in Packing.documents
    int64_t offset;   // in that document
} SampleStart;

typedef struct {
    const Dataset *dataset; // not owned
    int64_t seq_length;
    int64_t sample_count;
    int32_t *documents;  // in the order in which they are joined
    SampleStart *starts; // by item
} Packing;

// Makes at least `wanted` samples, which is above 0.
bool packing_build(Packing *packing, DocumentRange range, int64_t seq_length, int64_t wanted,
                   uint32_t seed, Error *error);
void packing_free(Packing *packing); // harmless on {0}

// Items past the last sample wrap round.
bool packing_read(const Packing *packing, int64_t item, int32_t *ids, Error *error);

#endif
