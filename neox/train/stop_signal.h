// Lets a run finish its step and save when it gets SIGINT, SIGTERM or SIGUSR1.
//
// A thread waits for them, and no handler ever runs: oneDNN's products move the stack pointer into
// a buffer on the heap, which a signal's frame would overrun.
#ifndef NEOX_TRAIN_STOP_SIGNAL_H
#define NEOX_TRAIN_STOP_SIGNAL_H

#include "base/error.h"

// Call it before any other thread is started. A second SIGINT ends the process at once.
bool stop_signal_watch(Error *error);

// For a run with nowhere to save: a signal, even one that has come already, ends the process.
void stop_signal_make_fatal(void);

bool stop_signal_received(void);

#endif
