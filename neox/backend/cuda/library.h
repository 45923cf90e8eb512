// Opening one of NVIDIA's libraries at run time, into a table of its functions.
#ifndef NEOX_BACKEND_CUDA_LIBRARY_H
#define NEOX_BACKEND_CUDA_LIBRARY_H

#include <stddef.h>

#include "base/error.h"

// A field with the name and the type that the library's header gives the function.
#define LIBRARY_FIELD(name) __typeof__(name) *(name);

#define LIBRARY_NAME(name) #name,

#define LIBRARY_FILE(stem, version) LIBRARY_FILE_(stem, version)
#define LIBRARY_FILE_(stem, version) stem ".so." #version

// Fills `table`, a struct of LIBRARY_FIELDs, from `names`, the same list as LIBRARY_NAMEs and then
// NULL. The library stays open for good: these do not survive being unloaded.
bool library_open(const char *file, const char *const *names, void *table, Error *error);

#endif
