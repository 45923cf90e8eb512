// The samples of a run: in GPT-NeoX's order, and after a resume that changes it, the unread first.
//
// Each split is an endless run of global batches, numbered from 0, however ranks and micro-batches
// share them. Step t (from 0) takes training batch t. Batches can be read in any order.
#ifndef NEOX_DATA_LOADER_LOADER_H
#define NEOX_DATA_LOADER_LOADER_H

#include <jansson.h>

#include "data/loader/selection.h"

typedef struct Loader Loader;

// Where a run takes up its data again.
typedef struct {
    const char *checkpoint; // for messages
    int64_t step;
    const json_t *position; // from loader_position, or NULL if the checkpoint has none
    const Config
        *config; // the checkpoint's; without a position, it is taken to have held throughout
} DataStart;

// Opens the config's datasets and puts their samples in order. `start` is NULL for a fresh run.
// Ids must be below `vocabulary_size`: many are checked now, and every one when it is read. Under
// train_epochs it completes the config with train_iters, and it fits it as fitting.h says. The
// Loader keeps no pointer into either; `raw`, which may be NULL, must outlive it.
Loader *loader_open(Config *config, const RawData *raw, int64_t vocabulary_size,
                    const DataStart *start, Error *error);
void loader_close(Loader *loader); // harmless on NULL

// The same without the training split. `stored` is the config of the model that is evaluated.
Loader *loader_open_held_out(Config *config, const RawData *raw, int64_t vocabulary_size,
                             const Config *stored, Error *error);

typedef struct {
    int64_t documents;
    int64_t tokens; // each counted once
    double samples_per_epoch;
} SplitSize;

// What loader_open would find of the training data, reading next to none of it. It writes nothing.
bool loader_measure(Config *config, const RawData *raw, SplitSize *size, Error *error);

// After loader_open the training split exists. For one that does not, loader_absence gives a
// sentence for the user that says why, and how to get one; the Loader owns it.
bool loader_has(const Loader *loader, Split split);
const char *loader_absence(const Loader *loader, Split split);

SplitSize loader_size(const Loader *loader, Split split); // zeros for an absent split

// eval_iters; but a default gives way to a split that is one padded sample, or is read only once.
int64_t loader_evaluation_batches(const Loader *loader, Split split);

// A positive number that stands for the training datasets, wherever they are kept. It takes in
// their sizes and a little of their contents, so an edit that changes no size may well go unseen.
int64_t loader_fingerprint(const Loader *loader);

// For a checkpoint of any step from the start on. The caller owns the reference.
json_t *loader_position(const Loader *loader);

// For each change of the data, and for the start: [steps done, tokens in each step from then on].
// That is without a ramp or a curriculum. The caller owns the reference.
json_t *loader_step_sizes(const Loader *loader);

// Training batches from before the last change of the data can be read only after this, and later
// ones no more. It opens the datasets that the run then had.
bool loader_rewind(Loader *loader, const Config *config, int64_t batch, Error *error);

typedef struct {
    int64_t samples, seq_length;
    int64_t sides; // rows to a sample: 2 if it is a pair, with the chosen sequence first
} BatchShape;

// The config's, unless the loader is rewound. A ramp makes the first training batches smaller.
BatchShape loader_batch_shape(const Loader *loader, Split split, int64_t batch);

// How many tokens the split's batches before that one hold in each side, padding included.
int64_t loader_tokens_before(const Loader *loader, Split split, int64_t batch);

// Fills the arrays of one row of a batch, from a split that exists.
typedef bool SampleReader(Loader *loader, Split split, int64_t batch, int64_t row, Sample *sample,
                          Error *error);
SampleReader loader_read;

// For KTO: the row's prompt, with the completion of the row before. The first takes the last's.
SampleReader loader_read_mismatched;

// Call it after reading samples, and before using them. Fails if their files have been changed.
bool loader_check_files(Loader *loader, Error *error);

#endif
