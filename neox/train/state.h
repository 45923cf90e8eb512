// Moving an engine's weights and moments to and from the host, a chunk at a time.
#ifndef NEOX_TRAIN_STATE_H
#define NEOX_TRAIN_STATE_H

#include "checkpoint/checkpoint.h"
#include "train/engine.h"

bool state_initialize(Engine *engine, Error *error);

ModelState state_for_saving(Engine *engine);
ModelState state_for_loading(Engine *engine, bool with_optimizer);

#endif
