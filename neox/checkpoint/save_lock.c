#include "checkpoint/save_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

enum {
    TRIES = 100,
    MICROSECONDS_BETWEEN = 50 * 1000,
};

// A holder removes the file as it leaves, and a lock on a removed file keeps nobody out.
static bool is_still_named(int descriptor, const char *path) {
    struct stat opened, named;
    return fstat(descriptor, &opened) == 0 && stat(path, &named) == 0 &&
           opened.st_ino == named.st_ino;
}

// Only for the message that the next job gets, so it may fail.
static bool sign(int descriptor) {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return ftruncate(descriptor, 0) == 0 &&
           dprintf(descriptor, "process %d on %s\n", (int)getpid(), host) > 0;
}

static bool refuse(int descriptor, const char *save, Error *error) {
    char holder[300] = "";
    bool is_signed = pread(descriptor, holder, sizeof holder - 1, 0) > 0;
    holder[strcspn(holder, "\n")] = '\0';
    return fail_input(error,
                      "another job (%s) is saving in %s; stop it, or give this one another folder",
                      is_signed ? holder : "not known", save);
}

bool save_lock_take(SaveLock *lock, const char *save, Error *error) {
    char *path = string_format("%s/.lock", save);
    *lock = (SaveLock){0};
    bool ok = true, is_busy = true;
    for (int tries = 1; ok && is_busy; tries++) {
        int descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (descriptor < 0) {
            ok = fail_errno(error, ERROR_INPUT, "cannot write %s", path);
            break;
        }
        bool locked = flock(descriptor, LOCK_EX | LOCK_NB) == 0;
        if (locked && is_still_named(descriptor, path)) {
            sign(descriptor);
            *lock = (SaveLock){path, descriptor};
            return true;
        }
        is_busy = locked || errno == EWOULDBLOCK;
        if (!is_busy)
            log_warning("%s cannot be locked (%s), so nothing keeps a second job out of it", save,
                        strerror(errno));
        else if (tries == TRIES)
            ok = refuse(descriptor, save, error);
        else
            usleep(MICROSECONDS_BETWEEN);
        close(descriptor);
    }
    free(path);
    return ok;
}

void save_lock_release(SaveLock *lock) {
    if (lock->path) {
        unlink(lock->path);
        close(lock->descriptor);
    }
    free(lock->path);
    *lock = (SaveLock){0};
}
