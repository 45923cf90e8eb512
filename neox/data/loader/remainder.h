// The order of one source after a run's data has changed: what is unread comes first.
//
// It is found by playing the run's readings of the source again. Each takes its samples from the
// pass in hand. When that runs out, or the rules for cutting samples change, the next pass is made
// of the text that no sample has held; once that makes no sample, the source is used up, and all of
// it is unread again. The first pass of a run that began with the source is GPT-NeoX's order.
//
// GPT-NeoX has no best_fit, so that is made of such passes from the start, each an epoch.
#ifndef NEOX_DATA_LOADER_REMAINDER_H
#define NEOX_DATA_LOADER_REMAINDER_H

#include "data/loader/packing.h"

// What one phase of a run does with one source. The cache hashes it, so it has no padding.
typedef struct {
    PackingRules rules;
    int64_t wanted;   // samples, if the phase runs to its end
    int64_t taken;    // those that it did take, once it is over
    int64_t replayed; // 1 if train_epochs has played them all before
} Reading;

typedef struct {
    Source *source;
    const Reading *readings; // oldest first; the last is the one to come
    int64_t count;
    bool began_the_run; // the first reading is of the run's first phase, in GPT-NeoX's order
} SourceHistory;

// Orders the samples that the last reading wants. `repeats` is how many of them come after the
// source is used up.
bool remainder_build(Packing *packing, int64_t *repeats, SourceHistory history,
                     const DataConfig *cache, Error *error);

// The samples in the first `epochs` passes of a range that nothing has read.
bool remainder_count_epochs(const DocumentRange *range, int64_t epochs, int64_t *samples,
                            Error *error);

#endif
