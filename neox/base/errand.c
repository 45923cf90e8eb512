#include "base/errand.h"

#include <string.h>

static void *perform(void *context) {
    Errand *errand = context;
    errand->failed = !errand->work(errand->context, &errand->error);
    errand->running = false;
    return NULL;
}

void errand_start(Errand *errand, ErrandWork *work, void *context) {
    errand->work = work;
    errand->context = context;
    errand->running = true;
    errand->has_thread = pthread_create(&errand->thread, NULL, perform, errand) == 0;
    if (!errand->has_thread)
        perform(errand);
}

bool errand_is_running(const Errand *errand) {
    return errand->running;
}

bool errand_finish(Errand *errand, Error *error) {
    if (errand->has_thread)
        pthread_join(errand->thread, NULL);
    bool ok = !errand->failed;
    if (!ok)
        *error = errand->error;
    errand->has_thread = errand->failed = false;
    return ok;
}

bool errand_start_watch(void *(*watch)(void *), Error *error) {
    pthread_t thread;
    int status = pthread_create(&thread, NULL, watch, NULL);
    if (status != 0)
        return fail_run(error, "cannot start a thread: %s", strerror(status));
    pthread_detach(thread);
    return true;
}
