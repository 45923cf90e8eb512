// What a run starts from: nothing, another run's weights, or a checkpoint of its own.
#ifndef NEOX_TRAIN_ORIGIN_H
#define NEOX_TRAIN_ORIGIN_H

#include "train/counters.h"
#include "train/state.h"

typedef struct {
    enum {
        ORIGIN_FRESH,
        ORIGIN_FINETUNE,
        ORIGIN_RESUME
    } kind;
    bool in_save; // the checkpoint is in `save`, rather than only in `load`
    bool with_optimizer;
    Pretrained model; // {0} for a fresh start
    Counters counters;
} Origin;

// Decides from `save`, `load` and `finetune`. Reads no tensors.
bool origin_find(Origin *origin, const Config *config, Error *error);

// Checks the config, whose vocabulary is set, against what was found. With
// use_checkpoint_lr_scheduler, the config takes the checkpoint's schedule.
bool origin_check(Origin *origin, Config *config, const json_t *tokenizer, Error *error);

void origin_free(Origin *origin); // harmless on {0} and after a failure

// Gives an allocated engine its weights, and its moments if there are any.
bool origin_restore(Origin *origin, Engine *engine, Error *error);

#endif
