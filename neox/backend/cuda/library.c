#include "backend/cuda/library.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

// The loader's own search comes first, then the places where the toolkit usually is.
static void *search(const char *file, Error *error) {
    void *library = dlopen(file, RTLD_NOW);
    if (!library)
        error_set(error, ERROR_INPUT, "%s; install it, or add its folder to LD_LIBRARY_PATH",
                  dlerror());
    const char *home = getenv("CUDA_HOME");
    char *path = string_format("%s/lib64/%s", home ? home : "/usr/local/cuda", file);
    if (!library)
        library = dlopen(path, RTLD_NOW);
    free(path);
    return library;
}

bool library_open(const char *file, const char *const *names, void *table, Error *error) {
    void *library = search(file, error);
    for (size_t i = 0; library && names[i]; i++) {
        void *function = dlsym(library, names[i]);
        if (!function)
            return fail_input(error, "%s has no %s; install a newer version", file, names[i]);
        memcpy((char *)table + i * sizeof function, &function, sizeof function);
    }
    return library != NULL;
}
