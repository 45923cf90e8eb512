// Keeps a second job out of a `save` folder. The lock ends with the process, however that ends.
#ifndef NEOX_CHECKPOINT_SAVE_LOCK_H
#define NEOX_CHECKPOINT_SAVE_LOCK_H

#include "base/error.h"

typedef struct {
    char *path; // NULL unless it is held
    int descriptor;
} SaveLock;

// The folder exists. A holder gets a few seconds, since it may be a job that has just been killed.
// On a file system without locks, this warns and succeeds.
bool save_lock_take(SaveLock *lock, const char *save, Error *error);
void save_lock_release(SaveLock *lock); // harmless on {0}

#endif
