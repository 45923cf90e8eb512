// How a range of documents becomes shuffled samples of seq_length + 1 tokens: pack_impl.
//
//   packed               The documents are repeated for as many epochs as the run needs, shuffled
//                        as one list and joined end to end. A sample starts every seq_length
//                        tokens, so neighbours share one.
//   pack_until_overflow  The documents are shuffled in each epoch. A sample takes whole ones until
//                        the next would not fit.
//   unpacked             A sample is one document.
//   best_fit             Whole documents, chosen to fill the samples. remainder.h orders these.
//
// The last three cut a document that is too long, or without allow_chopped leave it out. With
// `shuffle: false` nothing is shuffled, so a longer order begins with a shorter one.
#ifndef NEOX_DATA_LOADER_PACKING_H
#define NEOX_DATA_LOADER_PACKING_H

#include "data/loader/index_cache.h"
#include "data/loader/order.h"

// Methods, beside the first three PackImpls. Checkpoints store their numbers.
enum {
    // No pack_impl: for a range that cannot fill one `packed` sample. Each epoch is one padded
    // sample, so that no document has a copy of itself to look at.
    PACKING_EPOCH_A_SAMPLE = 3,
    PACKING_BEST_FIT = 4,
};

static inline int64_t packing_method(PackImpl pack_impl) {
    return pack_impl == PACK_IMPL_BEST_FIT ? PACKING_BEST_FIT : (int64_t)pack_impl;
}

// With the documents' lengths and a number of samples, these decide the order. The cache hashes
// them, so there is no padding.
typedef struct {
    int64_t first, end; // the documents [first, end)
    int64_t method;     // from packing_method, or PACKING_EPOCH_A_SAMPLE
    int64_t allow_chopped, seq_length;
    int64_t seed; // or SEED_UNSHUFFLED
} PackingRules;

typedef struct {
    Source *source;
    PackingRules rules;
    int64_t token_count;
    int64_t longest;     // of its documents, in tokens
    int64_t whole_count; // of the documents that have tokens, and fit in a sample
    int64_t long_count;  // of those that do not fit
} DocumentRange;

// A document's tokens; but an example of preference training counts as 1, or as 0 if it is left
// out.
int64_t packing_length(const Source *source, const PackingRules *rules, int64_t document);

DocumentRange range_measure(Source *source, PackingRules rules);
bool range_makes_a_sample(const DocumentRange *range);
int64_t range_epoch_documents(const DocumentRange *range); // those that an epoch's order lists
double range_epoch_samples(const DocumentRange *range); // an estimate, if whole ones share samples

enum {
    PACKING_ONE_EPOCH = 0 // in place of a number of samples; only for `packed`
};

// How many samples packing_build makes: for `packed`, all that the epochs which it needs can give.
// INT64_MAX if no memory could hold their order.
int64_t packing_count_samples(const DocumentRange *range, int64_t wanted);

// How many samples to ask packing_build for, to get every document `epochs` times. For `packed`,
// the last tokens may be too few for one more.
bool packing_count_epochs(const DocumentRange *range, int64_t epochs, int64_t *samples,
                          Error *error);

typedef struct {
    Order order;
    int64_t first_item; // of the order; earlier phases of the run have read those before it
    Index index;        // holds the order's tables
} Packing;

// Makes at least `wanted` samples from a range that makes one. `cache` says where orders are kept.
bool packing_build(Packing *packing, const DocumentRange *range, int64_t wanted,
                   const DataConfig *cache, Error *error);
// Makes samples that hold each document once.
bool packing_build_once(Packing *packing, const DocumentRange *range, const DataConfig *cache,
                        Error *error);
void packing_free(Packing *packing); // harmless on {0}

// The lengths of the documents [first, end) as they are stored, for hashing.
Bytes packing_lengths(const Dataset *dataset, int64_t first, int64_t end);

// Likewise, all that packing_length goes by.
Bytes packing_inputs(const Source *source, int64_t first, int64_t end);

#endif
