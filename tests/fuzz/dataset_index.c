// A dataset's .idx, after one byte that gives the size of its .bin.
#include "fuzz.h"

#include <fcntl.h>

#include "data/dataset_bounds.h"

static Error error;
static char folder[] = "/tmp/neox-fuzz-XXXXXX";

static void remove_folder(void) {
    folder_remove(folder, &error);
}

static int create(const char *prefix, const char *suffix) {
    char *path = string_format("%s%s", prefix, suffix);
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    free(path);
    return file;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static char *prefix;
    static int index, tokens;
    if (!prefix) {
        FUZZ_REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
        prefix = string_format("%s/a", folder);
        index = create(prefix, ".idx");
        tokens = create(prefix, ".bin");
    }
    if (size-- == 0)
        return 0;
    FUZZ_REQUIRE(pwrite(index, data + 1, size, 0) == (ssize_t)size);
    FUZZ_REQUIRE(ftruncate(index, (off_t)size) == 0 && ftruncate(tokens, data[0]) == 0);
    Dataset dataset;
    FUZZ_REQUIRE(dataset_open(&dataset, prefix, 100, &error) ? dataset_stays_in_bounds(&dataset)
                                                             : error.kind == ERROR_INPUT);
    dataset_close(&dataset);
    return 0;
}
