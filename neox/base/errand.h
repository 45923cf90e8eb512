// Work on a thread of its own: one piece whose result is collected later, or a watch without end.
#ifndef NEOX_BASE_ERRAND_H
#define NEOX_BASE_ERRAND_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"

typedef bool ErrandWork(void *context, Error *error);

// {0} has nothing to do, and has succeeded. It must stay in place while it runs.
typedef struct {
    ErrandWork *work;
    void *context;
    pthread_t thread;
    bool has_thread, failed;
    atomic_bool running;
    Error error;
} Errand;

// If there is no thread to be had, the work is done at once.
void errand_start(Errand *errand, ErrandWork *work, void *context);
bool errand_is_running(const Errand *errand);

// Waits, and returns what the work did. Afterwards it is as {0}.
bool errand_finish(Errand *errand, Error *error);

// Starts a thread that nobody waits for. `watch` is given NULL.
bool errand_start_watch(void *(*watch)(void *), Error *error);

#endif
