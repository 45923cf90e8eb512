// Looking into a folder that someone else may have made.
#ifndef NEOX_CHECKPOINT_LISTING_H
#define NEOX_CHECKPOINT_LISTING_H

#include <dirent.h>

#include "base/error.h"

// A folder's names, without "." and "..", and in natural order: global_step9 comes before
// global_step10.
typedef struct {
    struct dirent **entries;
    int count;
} Listing;

// `kind` is that of the error. After a failure there is nothing to free.
bool listing_read(Listing *listing, const char *folder, ErrorKind kind, Error *error);
void listing_free(Listing *listing);

// Fails for a pipe, a device or a folder. The first two could keep a reader waiting for ever.
bool require_regular_file(const char *path, Error *error);

// Either may be missing, so long as both are spelled the same. False if either is NULL.
bool same_folder(const char *a, const char *b);

bool folder_has(const char *folder, const char *name);

// Reads all `size` bytes from `offset` on. `path` is for the message.
bool read_exactly(int descriptor, const char *path, int64_t offset, int64_t size, void *bytes,
                  Error *error);

#endif
