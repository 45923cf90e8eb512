#include "base/huge_pages.h"

#include <stdint.h>
#include <sys/mman.h>

#include "base/macros.h"

enum {
    HUGE_PAGE = 2 << 20
};

static size_t whole_pages(size_t size) {
    return (size_t)round_up((int64_t)size, HUGE_PAGE);
}

void *huge_pages_new(size_t size) {
    size_t whole = whole_pages(size);
    char *mapping =
        mmap(NULL, whole + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    size_t lead = -(uintptr_t)mapping % HUGE_PAGE;
    if (lead > 0)
        munmap(mapping, lead);
    munmap(mapping + lead + whole, HUGE_PAGE - lead);
    if (size >= HUGE_PAGE)
        madvise(mapping + lead, whole, MADV_HUGEPAGE);
    return mapping + lead;
}

void huge_pages_free(void *block, size_t size) {
    if (block)
        munmap(block, whole_pages(size));
}
