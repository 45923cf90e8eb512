#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool path_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool require_regular_file(const char *path, Error *error) {
    struct stat status;
    if (stat(path, &status) != 0)
        return fail_errno(error, ERROR_INPUT, "cannot read %s", path);
    return S_ISREG(status.st_mode) || fail_input(error, "%s is not a regular file", path);
}

bool same_path(const char *a, const char *b) {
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

char *path_parent(const char *path) {
    char *copy = string_format("%s", path), *parent = string_format("%s", dirname(copy));
    free(copy);
    return parent;
}

bool file_read(const char *path, size_t limit, Text *contents, Error *error) {
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return fail_errno(error, ERROR_INPUT, "cannot read %s", path);
    char block[1 << 16];
    size_t total = 0, count;
    do {
        count = fread(block, 1, sizeof block, stream);
        text_append(contents, block, count);
        total += count;
    } while (count == sizeof block && total <= limit);

    bool ok = true;
    if (ferror(stream))
        ok = fail_errno(error, ERROR_INPUT, "cannot read %s", path);
    else if (total > limit)
        ok = fail_input(error, "%s is larger than %s, the limit for a file of its kind", path,
                        label_bytes((double)limit).text);
    fclose(stream);
    return ok;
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

static bool map_descriptor(int descriptor, MappedFile *file) {
    struct stat status;
    if (fstat(descriptor, &status) != 0)
        return false;
    if (S_ISDIR(status.st_mode)) {
        errno = EISDIR;
        return false;
    }
    if (status.st_size == 0)
        return true;
    void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED)
        return false;
    *file = (MappedFile){data, (size_t)status.st_size};
    return true;
}

bool file_map(const char *path, MappedFile *file, Error *error) {
    *file = (MappedFile){0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = (descriptor >= 0 && map_descriptor(descriptor, file)) ||
              fail_errno(error, ERROR_INPUT, "cannot read %s", path);
    if (descriptor >= 0)
        close(descriptor);
    return ok;
}

void file_unmap(MappedFile *file) {
    if (file->data)
        munmap((void *)file->data, file->size);
    *file = (MappedFile){0};
}

void file_release_pages(const MappedFile *file) {
    if (file->data)
        madvise((void *)file->data, file->size, MADV_DONTNEED);
}

bool atomic_file_open(AtomicFile *file, const char *path, Error *error) {
    file->path = string_format("%s", path);
    file->temporary_path = string_format("%s.partial-%d", path, (int)getpid());
    file->stream = fopen(file->temporary_path, "w+be");
    if (file->stream)
        return true;
    error_set_errno(error, ERROR_RUN, "cannot write %s", path);
    atomic_file_discard(file);
    return false;
}

bool atomic_file_write(AtomicFile *file, const void *bytes, size_t size, Error *error) {
    return size == 0 || fwrite(bytes, 1, size, file->stream) == size ||
           fail_errno(error, ERROR_RUN, "cannot write %s", file->path);
}

bool atomic_file_commit(AtomicFile *file, Error *error) {
    bool synced =
        fflush(file->stream) == 0 && !ferror(file->stream) && fsync(fileno(file->stream)) == 0;
    bool ok = synced ? path_publish(file->temporary_path, file->path, error)
                     : fail_errno(error, ERROR_RUN, "cannot write %s", file->path);
    atomic_file_discard(file);
    return ok;
}

void atomic_file_discard(AtomicFile *file) {
    if (file->stream) {
        fclose(file->stream);
        unlink(file->temporary_path);
    }
    free(file->path);
    free(file->temporary_path);
    *file = (AtomicFile){0};
}

bool file_replace(const char *path, const void *bytes, size_t size, Error *error) {
    AtomicFile file;
    bool ok = atomic_file_open(&file, path, error) &&
              atomic_file_write(&file, bytes, size, error) && atomic_file_commit(&file, error);
    atomic_file_discard(&file);
    return ok;
}

bool path_publish(const char *temporary_path, const char *path, Error *error) {
    if (rename(temporary_path, path) != 0)
        return fail_errno(error, ERROR_RUN, "cannot write %s", path);
    char *folder = path_parent(path);
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    // Some network file systems cannot sync a folder, and say so with EINVAL.
    bool ok = (descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL)) ||
              fail_errno(error, ERROR_RUN, "cannot sync the folder %s", folder);
    if (descriptor >= 0)
        close(descriptor);
    free(folder);
    return ok;
}

bool folder_create(const char *path, Error *error) {
    char *partial = string_format("%s/", path);
    bool ok = true;
    for (char *slash = strchr(partial + 1, '/'); ok && slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, 0777) != 0) {
            int cause = errno;
            ok = path_is_folder(partial) ||
                 fail_run(error, "cannot create the folder %s: %s", partial, strerror(cause));
        }
        *slash = '/';
    }
    free(partial);
    return ok;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

bool folder_remove(const char *path, Error *error) {
    enum {
        OPEN_FOLDERS = 16
    };
    return nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT ||
           fail_errno(error, ERROR_RUN, "cannot remove %s", path);
}

bool files_are_equal(const char *one_path, const char *other_path) {
    MappedFile one = {0}, other = {0};
    Error ignored;
    bool same = file_map(one_path, &one, &ignored) && file_map(other_path, &other, &ignored) &&
                one.size == other.size &&
                (one.size == 0 || memcmp(one.data, other.data, one.size) == 0);
    file_unmap(&one);
    file_unmap(&other);
    return same;
}

static int64_t nanoseconds(struct timespec time) {
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

FileTimes file_times(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0)
        return (FileTimes){0};
    return (FileTimes){nanoseconds(status.st_mtim), nanoseconds(status.st_ctim)};
}

bool file_copy(const char *from, const char *to, Error *error) {
    MappedFile source;
    bool ok = file_map(from, &source, error) && file_replace(to, source.data, source.size, error);
    file_unmap(&source);
    return ok;
}
