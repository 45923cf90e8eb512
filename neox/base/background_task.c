#include "base/background_task.h"

#include <string.h>

#include "base/affinity.h"

static void *perform(void *context) {
    BackgroundTask *task = context;
    task->failed = !task->work(task->context, &task->error);
    task->running = false;
    return NULL;
}

static void *perform_beside(void *task) {
    affinity_leave_place();
    return perform(task);
}

void background_task_start(BackgroundTask *task, BackgroundWork *work, void *context) {
    task->work = work;
    task->context = context;
    task->running = true;
    task->has_thread = pthread_create(&task->thread, NULL, perform_beside, task) == 0;
    if (!task->has_thread)
        perform(task);
}

bool background_task_is_running(const BackgroundTask *task) {
    return task->running;
}

bool background_task_finish(BackgroundTask *task, Error *error) {
    if (task->has_thread)
        pthread_join(task->thread, NULL);
    bool ok = !task->failed;
    if (!ok)
        *error = task->error;
    task->has_thread = task->failed = false;
    return ok;
}

bool background_task_start_monitor(void *(*monitor)(void *), Error *error) {
    pthread_t thread;
    int status = pthread_create(&thread, NULL, monitor, NULL);
    if (status != 0)
        return fail_run(error, "cannot start a thread: %s", strerror(status));
    pthread_detach(thread);
    return true;
}
