#include <stdlib.h>

#include "base/memory.h"
#include "base/utf8.h"
#include "tokenizer/internal.h"
#include "tokenizer/splitter.h"
#include "tokenizer/word_cache.h"

struct Encoder {
    const Bpe *bpe;
    Splitter *splitter;
    WordCache *cache;
    EncoderStatistics statistics;
};

Encoder *encoder_with_cache(const Tokenizer *tokenizer, size_t cache_bytes, Error *error) {
    (void)error;
    size_t sets = 1;
    while (2 * sets * WORD_CACHE_WAYS * 64 <= cache_bytes)
        sets *= 2;
    Encoder *encoder = memory_new(1, sizeof *encoder);
    *encoder = (Encoder){tokenizer->bpe, splitter_new(), word_cache_new(sets)};
    return encoder;
}

Encoder *encoder_new(const Tokenizer *tokenizer) {
    return encoder_with_cache(tokenizer, 1 << 20, NULL);
}

EncoderStatistics encoder_statistics(const Encoder *encoder) {
    return encoder->statistics;
}

void encoder_free(Encoder *encoder) {
    if (!encoder)
        return;
    splitter_free(encoder->splitter);
    word_cache_free(encoder->cache);
    free(encoder);
}

static bool reserve(Tokens *tokens, size_t more, Error *error) {
    if (tokens->count + more < tokens->capacity)
        return true;
    size_t capacity = 2 * tokens->count + more + 1; // never 0, so `ids` exists even for no text
    int32_t *ids = reallocarray(tokens->ids, capacity, sizeof *ids);
    if (!ids)
        return fail_run(error, "not enough memory for the ids of %s of text",
                        label_bytes((double)more).text);
    *tokens = (Tokens){ids, tokens->count, capacity};
    return true;
}

static bool encode_word(Encoder *encoder, const char *word, size_t length, Tokens *tokens,
                        Error *error) {
    int32_t *ids = tokens->ids + tokens->count;
    size_t count = word_cache_find(encoder->cache, word, length, ids);
    encoder->statistics.words++;
    encoder->statistics.cache_hits += count > 0;
    if (count == 0) {
        if (!bpe_encode_word(encoder->bpe, word, length, ids, &count, error))
            return false;
        word_cache_add(encoder->cache, word, length, ids, count);
    }
    tokens->count += count;
    return true;
}

bool encoder_encode(Encoder *encoder, const char *text, size_t length, Tokens *tokens,
                    Error *error) {
    size_t valid = utf8_valid_length(text, length);
    if (valid < length)
        return fail_input(error, "byte %zu of the text, 0x%02X, is not UTF-8", valid + 1,
                          (uint8_t)text[valid]);
    if (!reserve(tokens, length, error))
        return false;
    for (size_t done = 0, word_length; done < length; done += word_length)
        if (!splitter_next(encoder->splitter, text + done, length - done, &word_length, error) ||
            !encode_word(encoder, text + done, word_length, tokens, error))
            return false;
    return true;
}

bool encoder_encode_piece(Encoder *encoder, const char *text, size_t length, bool starts_document,
                          Tokens *tokens, Error *error) {
    (void)starts_document;
    return encoder_encode(encoder, text, length, tokens, error);
}

bool tokens_append(Tokens *tokens, const int32_t *ids, size_t count, Error *error) {
    if (!reserve(tokens, count, error))
        return false;
    for (size_t i = 0; i < count; i++)
        tokens->ids[tokens->count++] = ids[i];
    return true;
}
