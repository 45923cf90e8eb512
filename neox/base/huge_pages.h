// Memory for a table that is read all over, where with small pages most reads would miss the TLB.
#ifndef NEOX_BASE_HUGE_PAGES_H
#define NEOX_BASE_HUGE_PAGES_H

#include <stddef.h>

// Zeroed, and aligned to a page; or NULL. It is only advice to the kernel that the pages be huge.
void *huge_pages_new(size_t size);
void huge_pages_free(void *block, size_t size); // harmless on NULL

#endif
