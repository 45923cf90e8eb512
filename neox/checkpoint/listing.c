#include "checkpoint/listing.h"

#include <stdlib.h>
#include <string.h>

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
