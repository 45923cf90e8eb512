// Lets a run finish its step and save when it is told to stop.
#ifndef NEOX_TRAIN_STOP_SIGNAL_H
#define NEOX_TRAIN_STOP_SIGNAL_H

#include <stdbool.h>

// Catches SIGINT, SIGTERM and SIGUSR1 from now on. A second SIGINT ends the process at once.
void stop_signal_watch(void);

bool stop_signal_received(void);

#endif
