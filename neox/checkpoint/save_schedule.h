// When to save.
#ifndef NEOX_CHECKPOINT_SAVE_SCHEDULE_H
#define NEOX_CHECKPOINT_SAVE_SCHEDULE_H

#include <stdbool.h>
#include <stdint.h>

#include "config/config.h"

// Whether checkpoint_factor or extra_save_iters asks for a checkpoint after `step`; step 0 is
// before the first. Saving at the last step and at exit_interval is the trainer's own rule.
bool save_is_scheduled(const CheckpointConfig *config, int64_t step);

// The first such step after `step`, or INT64_MAX.
int64_t save_next_scheduled(const CheckpointConfig *config, int64_t step);

#endif
