// Making way for a new result without losing the old one.
#ifndef NEOX_BASE_SET_ASIDE_H
#define NEOX_BASE_SET_ASIDE_H

#include "base/file.h"

// For NAME.EXT, the first NAME.N.EXT that does not exist. The caller frees it.
char *path_with_free_number(const char *path);

// Like fopen with "w", but a file that has contents, or that another process has opened this way,
// is first set aside: renamed so, with a notice.
FILE *file_create_keeping(const char *path);

// Like atomic_file_commit and file_replace, but a file of that name with other contents is set
// aside first.
bool atomic_file_commit_keeping(AtomicFile *file, Error *error);
bool file_replace_keeping(const char *path, const void *bytes, size_t size, Error *error);

#endif
