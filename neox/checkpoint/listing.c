#include "checkpoint/listing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

static int is_content(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

bool listing_read(Listing *listing, const char *folder, ErrorKind kind, Error *error) {
    listing->count = scandir(folder, &listing->entries, is_content, versionsort);
    return listing->count >= 0 || fail_errno(error, kind, "cannot read the folder %s", folder);
}

void listing_free(Listing *listing) {
    for (int i = 0; i < listing->count; i++)
        free(listing->entries[i]);
    free(listing->entries);
}

bool require_regular_file(const char *path, Error *error) {
    struct stat status;
    if (stat(path, &status) != 0)
        return fail_errno(error, ERROR_INPUT, "cannot read %s", path);
    return S_ISREG(status.st_mode) || fail_input(error, "%s is not a regular file", path);
}

bool same_folder(const char *a, const char *b) {
    if (!a || !b)
        return false;
    char *real_a = realpath(a, NULL), *real_b = realpath(b, NULL);
    size_t length_a = strlen(a), length_b = strlen(b);
    length_a -= length_a > 1 && a[length_a - 1] == '/';
    length_b -= length_b > 1 && b[length_b - 1] == '/';
    bool same = real_a && real_b ? strcmp(real_a, real_b) == 0
                                 : length_a == length_b && strncmp(a, b, length_a) == 0;
    free(real_a);
    free(real_b);
    return same;
}

bool folder_has(const char *folder, const char *name) {
    char *path = string_format("%s/%s", folder, name);
    bool exists = path_exists(path);
    free(path);
    return exists;
}

// Mapping the file instead would count all of it as the process's memory, and would turn a disk's
// error into a signal.
bool read_exactly(int descriptor, const char *path, int64_t offset, int64_t size, void *bytes,
                  Error *error) {
    for (int64_t done = 0; done < size;) {
        ssize_t count =
            pread(descriptor, (char *)bytes + done, (size_t)(size - done), offset + done);
        if (count > 0)
            done += count;
        else if (count == 0)
            return fail_input(error, "%s is damaged: it is cut short", path);
        else if (errno != EINTR)
            return fail_errno(error, ERROR_INPUT, "cannot read %s", path);
    }
    return true;
}
