// Host memory. Whatever these return is released with free().
#ifndef NEOX_BASE_MEMORY_H
#define NEOX_BASE_MEMORY_H

#include <stddef.h>

#include "base/error.h"

// For bookkeeping of a bounded size. A process that cannot get that much cannot report an error
// either, so these abort instead of returning NULL.
void *memory_new(size_t count, size_t size) __attribute__((returns_nonnull)); // zeroed
void *memory_resize(void *block, size_t count, size_t size) __attribute__((returns_nonnull));

// For a block whose size follows from the user's input. Zeroed. `purpose` completes the sentence
// "not enough memory for ...".
void *memory_new_large(size_t count, size_t size, const char *purpose, Error *error);

#endif
