// One record of a JSON corpus, against Jansson.
#include "fuzz.h"

#include "data/json_reference.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FUZZ_REQUIRE(compare_with_jansson(data, size) != THEY_DIFFER);
    return 0;
}
