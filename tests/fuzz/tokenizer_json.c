// A tokenizer.json is refused with a message, or gives a tokenizer that keeps its promises.
#include "fuzz.h"

#include "tokenizer/promises.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error;
    Tokenizer *tokenizer = tokenizer_from_text((const char *)data, size, &error);
    FUZZ_REQUIRE(agrees_with_jansson((Slice){(const char *)data, size}, tokenizer, &error));
    if (!tokenizer) {
        FUZZ_REQUIRE(error.kind == ERROR_INPUT && strstr(error.message, "tokenizer.json"));
        return 0;
    }
    Encoder *encoder = encoder_with_cache(tokenizer, 1024, &error);
    for (uint64_t seed = size; seed < size + 2; seed++) {
        Text text = random_text(seed, 60);
        FUZZ_REQUIRE(!broken_promise(tokenizer, encoder, &text, &(int64_t){0}));
        text_free(&text);
    }
    encoder_free(encoder);
    tokenizer_free(tokenizer);
    return 0;
}
