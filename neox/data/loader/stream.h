// One split as an endless, numbered run of samples: an order for each source, and their blend.
#ifndef NEOX_DATA_LOADER_STREAM_H
#define NEOX_DATA_LOADER_STREAM_H

#include "data/loader/blend.h"
#include "data/loader/examples.h"
#include "data/loader/position.h"

typedef struct {
    Selection selection;
    Packing *packings; // one for each of its ranges, once it is ordered
    Blend blend;
    int64_t length;    // after which it starts again
    bool is_read_once; // or rather, has only empty samples
    int64_t repeats;   // in a later phase: the samples that come after their source is used up
} Stream;

// Given its selection, as GPT-NeoX orders a split.
bool stream_order_held_out(Stream *stream, const Config *config, Split split, Error *error);

// Or with each document once.
bool stream_order_once(Stream *stream, const DataConfig *cache, Error *error);

// Likewise for the last phase of a position, whose first sample is item 0.
bool stream_order_phase(Stream *stream, const DataPosition *position, const DataConfig *cache,
                        Error *error);

void stream_free(Stream *stream); // harmless on {0}

// The samples in an epoch of one source. If whole documents share them: a mean, or an estimate.
double stream_epoch_samples(const Stream *stream, int64_t source);

bool stream_read(Stream *stream, int64_t item, Sample *sample, Error *error);
bool stream_find_example(Stream *stream, int64_t item, Example *example, Error *error);

#endif
