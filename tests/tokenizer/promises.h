// What holds for every tokenizer that loads. The unit tests and the fuzz target share it.
#ifndef NEOX_TESTS_TOKENIZER_PROMISES_H
#define NEOX_TESTS_TOKENIZER_PROMISES_H

#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "tokenizer/internal.h"
#include "tokenizer/whole_text.h"

// A mix of what tokenizers treat specially.
static inline Text random_text(uint64_t seed, int max_parts) {
    static const char *const parts[] = {
        "a",  "b", "ab", "s", "e", "S",   "ll",   "re", "1",      "11",     "1234",   ".",
        "'",  "!", " ",  " ", " ", "  ",  "\n",   "\n", "\r",     "\t",     "é",      "字",
        "。", "▁", "ſ",  "٣", "😀", "<s>", "</s>", "ﬁ",  "\u0301", "\u00a0", "\u3000", "\U00031350"};
    Text text = {0};
    text_append(&text, "", 0);
    // Half of the texts are plain, as most real ones are.
    size_t choices = seed % 2 ? COUNT_OF(parts) : 26;
    for (uint64_t i = 1 + random_at(seed, 0) % (uint64_t)max_parts; i > 0; i--)
        text_printf(&text, "%s", parts[random_at(seed, i) % choices]);
    return text;
}

static inline Tokenizer *tokenizer_from_text(const char *text, size_t length, Error *error) {
    json_t *json = json_pack("{ss s{so}}", "type", "HFTokenizer", "files", "tokenizer.json",
                             json_stringn_nocheck(text, length));
    Tokenizer *tokenizer = tokenizer_from_json(json, error);
    json_decref(json);
    return tokenizer;
}

static inline bool have_same_tables(const Tokenizer *a, const Tokenizer *b) {
    bool same = a->vocabulary.size == b->vocabulary.size && a->bpe.slot_bits == b->bpe.slot_bits &&
                memcmp(a->bpe.slots, b->bpe.slots, sizeof(Merge) << a->bpe.slot_bits) == 0;
    for (int32_t id = 0; same && id < a->vocabulary.size; id++)
        same = vocabulary_kind(&a->vocabulary, id) == vocabulary_kind(&b->vocabulary, id) &&
               slice_equals(vocabulary_spelling(&a->vocabulary, id),
                            vocabulary_spelling(&b->vocabulary, id));
    return same;
}

// Whether a file gave the tokenizer, or without one the error, that it gives through Jansson alone.
// A second "model", which the file's own overrides, makes json_tables_take decline.
static inline bool agrees_with_jansson(Slice file, const Tokenizer *tokenizer, const Error *error) {
    if (!slice_starts_with(file, slice_of("{")))
        return true;
    Text text = {0};
    text_printf(&text, "{\"model\":0,");
    text_append_slice(&text, slice_between(file, 1, file.length));
    Error other_error;
    Tokenizer *other = tokenizer_from_text(text.data, text.length, &other_error);
    bool agrees = tokenizer ? other && have_same_tables(tokenizer, other)
                            : !other && (strcmp(error->message, other_error.message) == 0 ||
                                         strstr(other_error.message, "string or '}' expected"));
    tokenizer_free(other);
    text_free(&text);
    return agrees;
}

// Encodes a text whole, then in as many pieces as it can be cut into, which it counts. Returns the
// promise that is broken, or NULL.
static inline const char *broken_promise(const Tokenizer *tokenizer, Encoder *encoder,
                                         const Text *text, int64_t *cut_count) {
    Error error;
    Tokens whole = {0}, pieces = {0};
    const char *broken = NULL;
    bool ok = encoder_encode_piece(encoder, text->data, text->length, true, &whole, &error);
    for (size_t begin = 0, end = 1; ok && end <= text->length; end++) {
        size_t seen = text->length - end < 4 ? text->length : end + 4;
        if (end < text->length && tokenizer_last_cut(tokenizer, text->data, seen) != end)
            continue;
        ok = encoder_encode_piece(encoder, text->data + begin, end - begin, begin == 0, &pieces,
                                  &error);
        *cut_count += begin > 0;
        begin = end;
    }
    if (ok && (whole.count != pieces.count ||
               memcmp(whole.ids, pieces.ids, whole.count * sizeof *whole.ids) != 0))
        broken = "cutting a text leaves its ids as they are";
    for (size_t i = 0; i < whole.count; i++)
        if (whole.ids[i] < 0 || whole.ids[i] >= tokenizer_size(tokenizer))
            broken = "ids are in the vocabulary";
    Text decoded = {0};
    tokenizer_decode(tokenizer, whole.ids, (int64_t)whole.count, &decoded);
    if (decoded.data[decoded.length] != '\0')
        broken = "decoded text ends in a zero";
    text_free(&decoded);
    free(whole.ids);
    free(pieces.ids);
    return broken;
}

#endif
