#include "base/set_aside.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "base/log.h"

char *path_with_free_number(const char *path) {
    const char *name = basename(path), *dot = *name ? strrchr(name + 1, '.') : NULL;
    const char *extension = dot ? dot : name + strlen(name);
    char *numbered = NULL;
    for (int number = 1; !numbered || path_exists(numbered); number++) {
        free(numbered);
        numbered = string_format("%.*s.%d%s", (int)(extension - path), path, number, extension);
    }
    return numbered;
}

static bool has_contents(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0;
}

static bool file_set_aside(const char *path, Error *error) {
    char *numbered = path_with_free_number(path);
    bool ok = path_publish(path, numbered, error);
    if (ok)
        log_notice("the earlier %s is now %s", path, numbered);
    free(numbered);
    return ok;
}

static bool is_wanted(FILE *stream) {
    struct stat status;
    if (fstat(fileno(stream), &status) != 0 || !S_ISREG(status.st_mode))
        return false;
    return (flock(fileno(stream), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
           status.st_size > 0;
}

FILE *file_create_keeping(const char *path) {
    for (;;) {
        FILE *stream = fopen(path, "ae");
        // /dev/stdout may lead to a file, which the shell has dealt with as it was asked.
        if (!stream || string_starts_with(path, "/dev/std") ||
            string_starts_with(path, "/dev/fd/") || !is_wanted(stream))
            return stream;
        fclose(stream);
        struct stat status;
        char *target =
            lstat(path, &status) == 0 && S_ISLNK(status.st_mode) ? realpath(path, NULL) : NULL;
        Error error; // errno says the same
        bool moved = file_set_aside(target ? target : path, &error);
        free(target);
        if (!moved)
            return NULL;
    }
}

bool atomic_file_commit_keeping(AtomicFile *file, Error *error) {
    // If the new file could not be written, committing says so, and the old one has not moved.
    bool displaces = fflush(file->stream) == 0 && !ferror(file->stream) &&
                     has_contents(file->path) && !files_are_equal(file->path, file->temporary_path);
    if (!displaces || file_set_aside(file->path, error))
        return atomic_file_commit(file, error);
    atomic_file_discard(file);
    return false;
}

bool file_replace_keeping(const char *path, const void *bytes, size_t size, Error *error) {
    AtomicFile file;
    bool ok = atomic_file_open(&file, path, error) &&
              atomic_file_write(&file, bytes, size, error) &&
              atomic_file_commit_keeping(&file, error);
    atomic_file_discard(&file);
    return ok;
}
