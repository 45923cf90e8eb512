// Arrays that grow by one item at a time, and keep only their count.
#ifndef NEOX_BASE_ARRAY_H
#define NEOX_BASE_ARRAY_H

#include "base/memory.h"

// Returns `items`, perhaps moved, with space for an item after the first `count`. It starts as
// NULL, and is full whenever its count is a power of two.
static inline void *array_make_space(void *items, size_t count, size_t size) {
    bool is_full = !items || (count & (count - 1)) == 0;
    return is_full ? memory_resize(items, count ? 2 * count : 1, size) : items;
}

#endif
