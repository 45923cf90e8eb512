// Training, from a loaded config to the last checkpoint.
#ifndef NEOX_TRAIN_TRAIN_H
#define NEOX_TRAIN_TRAIN_H

#include "config/config.h"

// Starts the run or resumes it. Fails with ERROR_STOPPED if a signal cut it short.
bool train(Config *config, Error *error);

#endif
