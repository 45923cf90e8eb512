// Whether a run's memory is there, asked before any of it is allocated.
#ifndef NEOX_ENGINE_FIT_H
#define NEOX_ENGINE_FIT_H

#include "engine/engine.h"

// Collective, though the answer is this rank's. If any rank has no room for ZeRO 3's live weights,
// all release them. Fails with what is needed, what is free once NCCL has taken its share, and the
// keys that would make it fit.
bool fit_check(Engine *engine, Error *error);

// Whether this rank has live weights, and no room for them: with all that it `needs`, under a tenth
// of what is `available` would be left, and releasing them would leave more.
bool fit_lacks_room_for_weights(Engine *engine, int64_t needs, int64_t available);

// What LoRA or NF4 could still do for a run that does not fit, or NULL.
const char *fit_advise_adapters(const Config *config);

#endif
