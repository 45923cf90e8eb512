// Files and folders. Failing to read is the input's fault; failing to write is the run's.
#ifndef NEOX_BASE_FILE_H
#define NEOX_BASE_FILE_H

#include <stdint.h>
#include <stdio.h>

#include "base/error.h"
#include "base/text.h"

bool path_exists(const char *path);
bool path_is_folder(const char *path);
bool folder_has(const char *folder, const char *name);

// Fails for a pipe, a device or a folder. The first two could keep a reader waiting for ever.
bool require_regular_file(const char *path, Error *error);

// Whether both lead to one file or folder. Either may be missing, so long as both are spelled the
// same. False if either is NULL.
bool same_path(const char *a, const char *b);

char *path_parent(const char *path); // the folder that holds it; the caller frees the text

// Appends a whole file, or pipe, to `contents`. One longer than `limit` bytes is refused.
bool file_read(const char *path, size_t limit, Text *contents, Error *error);

// Reads all `size` bytes from `offset` on. `path` is for the message.
bool read_exactly(int descriptor, const char *path, int64_t offset, int64_t size, void *bytes,
                  Error *error);

// A whole file, read-only, in the address space. An empty file has no `data`.
typedef struct {
    const uint8_t *data;
    size_t size;
} MappedFile;

bool file_map(const char *path, MappedFile *file, Error *error);
void file_unmap(MappedFile *file);

// After one pass over it: what was read stops counting as this process's memory, and stays
// readable.
void file_release_pages(const MappedFile *file);

// A file that appears under its name complete and synced, or not at all.
typedef struct {
    FILE *stream;
    char *path;
    char *temporary_path;
} AtomicFile;

bool atomic_file_open(AtomicFile *file, const char *path, Error *error);
bool atomic_file_write(AtomicFile *file, const void *bytes, size_t size, Error *error);
bool atomic_file_commit(AtomicFile *file, Error *error); // releases `file`, whatever it returns
void atomic_file_discard(AtomicFile *file);              // harmless on {0} and after a commit

// Open, write and commit in one.
bool file_replace(const char *path, const void *bytes, size_t size, Error *error);

bool file_copy(const char *from, const char *to, Error *error);     // complete, or not at all
bool files_are_equal(const char *one_path, const char *other_path); // false if either is unreadable

// In nanoseconds; 0 for a file that is missing.
typedef struct {
    int64_t written; // its mtime
    int64_t changed; // its ctime, which no program can set back
} FileTimes;

FileTimes file_times(const char *path);

// Renames a file or folder, and syncs the folder that now holds it.
bool path_publish(const char *temporary_path, const char *path, Error *error);

bool folder_create(const char *path, Error *error); // with its parents; it may exist already
bool folder_remove(const char *path, Error *error); // with its contents; it may be missing

#endif
