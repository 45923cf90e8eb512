// Streams a run to Weights & Biases, through tools/wandb_bridge.py and the package `wandb`.
//
// Nothing here can end a run or hold up a step. Records wait in memory for a thread that sends
// them; a bridge that is missing, has died or has fallen too far behind costs a warning.
#ifndef NEOX_REPORT_WANDB_H
#define NEOX_REPORT_WANDB_H

#include <jansson.h>

#include "base/background_task.h"
#include "base/bridge.h"
#include "base/text.h"

// {0} accepts everything and sends nothing. Once open, it must stay in place.
typedef struct {
    Bridge bridge;
    double timeout; // in seconds
    json_t *values; // of the step in hand
    Text waiting, sending, replies;
    BackgroundTask sender;
    double sending_since; // by clock_seconds
    bool is_stalled, has_said_goodbye;
} Wandb;

// An id for a new run, which the caller frees: $WANDB_RUN_ID, or else a random one.
char *wandb_new_id(void);

// `opening` is the bridge's first message, whose reference this takes. After `timeout` seconds a
// bridge that takes nothing is warned of, and at the end one that has not finished is ended.
void wandb_open(Wandb *wandb, json_t *opening, double timeout);
void wandb_close(Wandb *wandb, bool has_failed);

// Values named "GROUP/NAME" collect until they are sent, as those of a step.
void wandb_add(Wandb *wandb, const char *group, const char *name, double value);
void wandb_send(Wandb *wandb, int64_t step);

#endif
