// One rank's share of a global batch, in a back end's staging memory and in the form the model
// takes.
#ifndef NEOX_ENGINE_BATCH_H
#define NEOX_ENGINE_BATCH_H

#include "comm/comm.h"
#include "data/loader/loader.h"

// Each micro-batch's labels with the masked ones moved to the end; see Slot.
typedef struct {
    int32_t *labels, *tokens, *rows; // [micro_batches * samples, length]
    int32_t *counts;                 // for each micro-batch
} Labelled;

typedef struct {
    int64_t micro_batches;      // during a ramp, fewer than the config's
    int64_t samples;            // the rows of one micro-batch, two for a pair
    int64_t length, seq_length; // of a row now, and before it is trimmed
    int64_t cut;                // the curriculum makes padding of a row from here on
    int64_t sides;              // as in BatchShape
    const TrainingConfig *training;
    Group data;
    int32_t eod;
    bool masks_eod, restarts_positions;
    int32_t *ids, *labels, *document_starts, *position_ids; // [micro_batches * samples, length]
    int32_t *token_mask;                                    // likewise; 0 for padding
    int64_t tokens_before;                                  // in the earlier batches of its split
    int64_t *first_tokens; // for each micro-batch, how many tokens of its split come before it
    int64_t counted;       // labels that are not masked
    int64_t filled;        // rows that are not padding alone
    int64_t longest;       // of the rows, up to their last label
    Labelled labelled;     // {0} unless batch_lists_labelled

    // For each row, where the objective judges whole sequences.
    float *preferences, *references; // as in Sample
    SequenceTarget *targets;
    float *sums; // of the head's values, once the batch has run

    Split split;
    int64_t index; // which of the split's batches it holds, or -1
    Sample item;   // one sample, as the loader gives it
} Batch;

// Whether the output layer may run on the labelled tokens alone.
bool batch_lists_labelled(const Config *config);

// The staging memory of a batch of so many rows.
int64_t batch_bytes(const Config *config, int64_t rows);

// The config must outlive it.
bool batch_create(Batch *batch, const Config *config, const Comm *comm, int32_t eod, Error *error);
void batch_free(Batch *batch, Backend *backend);

static inline int64_t batch_rows(const Batch *batch) {
    return batch->micro_batches * batch->samples;
}

static inline int64_t batch_global_rows(const Batch *batch) {
    return batch_rows(batch) * batch->data.size;
}

// The data ranks take micro-batches in turn.
static inline int64_t batch_global_row(const Batch *batch, int64_t row) {
    return (row / batch->samples * batch->data.size + batch->data.rank) * batch->samples +
           row % batch->samples;
}

// To fill it by hand: clear it, put `item` in each row, and trim it to any length from `longest`
// up.
void batch_clear(Batch *batch);
void batch_put(Batch *batch, int64_t row);
void batch_trim(Batch *batch, int64_t length);

// Fills it from the split's batch number `index`, from 0, unless it holds that one already. Fails
// if a dataset cannot be read, or is no longer what it was.
bool batch_read(Batch *batch, Loader *loader, Split split, int64_t index, Error *error);
bool batch_fill(Batch *batch, SampleReader *read, Loader *loader, Split split, int64_t index,
                Error *error); // always

typedef struct {
    int64_t samples, tokens; // tokens that count towards the loss
} Consumed;

// Collective: the same, and counts what all the ranks' shares hold.
bool batch_read_and_count(Batch *batch, Loader *loader, const Comm *comm, Split split,
                          int64_t index, Consumed *consumed, Error *error);

#endif
