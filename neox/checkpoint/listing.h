// The names in a folder.
#ifndef NEOX_CHECKPOINT_LISTING_H
#define NEOX_CHECKPOINT_LISTING_H

#include <dirent.h>

#include "base/file.h"

// Without "." and "..", and in natural order: global_step9 comes before global_step10.
typedef struct {
    struct dirent **entries;
    int count;
} Listing;

// `kind` is that of the error. After a failure there is nothing to free.
bool listing_read(Listing *listing, const char *folder, ErrorKind kind, Error *error);
void listing_free(Listing *listing);

#endif
