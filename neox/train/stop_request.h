// A request that the run save and stop: one of base/stop_signals.h, or exit_duration_in_mins.
//
// It is acknowledged at once. During set-up there is nothing to save, so it ends the process there
// and then, with the status of a stopped run. Afterwards the run asks for it between micro-batches.
//
// A thread waits for the signals, and no handler ever runs: some of oneDNN's matmuls move the stack
// pointer into a buffer on the heap, which a signal's frame would overrun.
#ifndef NEOX_TRAIN_STOP_REQUEST_H
#define NEOX_TRAIN_STOP_REQUEST_H

#include "base/error.h"

// Call it before any other thread is started. A second SIGINT ends the process at once.
bool stop_request_watch(Error *error);

// For a run with nowhere to save: a signal ends the process as it would any other.
void stop_request_make_fatal(void);

// Makes a request once that many seconds have passed.
bool stop_request_schedule(double seconds, Error *error);

// From here on a request waits for the run to ask for it.
void stop_request_end_set_up(void);

bool stop_request_is_made(void); // to this rank

// Collective: what stops the run, as it completes "stopped ...", or NULL. `is_out_of_time` makes
// the request of exit_duration_in_mins early.
const char *stop_request_agree(bool is_out_of_time);

#endif
