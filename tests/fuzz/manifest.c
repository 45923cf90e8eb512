// The input is a manifest from after its checksum's digits, which are made to match.
#include "checkpoint/manifest.h"

#include <inttypes.h>
#include <xxhash.h>

#include "base/text.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Text file = {0};
    text_printf(&file, "{\n \"checksum\": \"%016" PRIx64, (uint64_t)XXH64(data, size, 0));
    text_append(&file, data, size);
    Manifest manifest;
    Error error;
    bool ok = manifest_read(&manifest, fuzz_file((const uint8_t *)file.data, file.length), &error);
    FUZZ_REQUIRE(ok || error.kind == ERROR_INPUT);
    for (size_t i = 0; i < manifest.tensor_count; i++) {
        const StoredTensor *tensor = &manifest.tensors[i];
        int64_t covered = 0;
        for (size_t j = 0; j < tensor->piece_count; j++) {
            FUZZ_REQUIRE(tensor->pieces[j].file < manifest.file_count);
            covered += span_length(tensor->pieces[j].range);
        }
        FUZZ_REQUIRE(covered == shape_elements(&tensor->shape));
        FUZZ_REQUIRE(manifest_find(&manifest, tensor->name) == tensor);
    }
    manifest_free(&manifest);
    text_free(&file);
    return 0;
}
