#include "unit.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/tokenizer.h"
#include "tokenizer/vocabulary.h"
#include "tokenizer/whole_text.h"

// The bytes, then "<|endoftext|>" and " a".
static json_t *small_tokenizer_json(void) {
    json_t *vocabulary = json_pack("{si si}", "<|endoftext|>", 256, "Ġa", 257);
    for (int byte = 0; byte < 256; byte++) {
        Text spelling = {0};
        spell_bytes((Slice){&(char){(char)byte}, 1}, &spelling);
        json_object_set_new(vocabulary, spelling.data, json_integer(byte));
        text_free(&spelling);
    }
    char *text = json_dumps(vocabulary, 0);
    json_t *json = json_pack("{ss s{ss ss}}", "type", "GPT2BPETokenizer", "files", "vocab.json",
                             text, "merges.txt", "Ġ a\n");
    free(text);
    json_decref(vocabulary);
    return json;
}

UNIT_TEST(a_stored_tokenizer_encodes_decodes_and_is_stored_again) {
    Error error;
    json_t *json = small_tokenizer_json();
    Tokenizer *tokenizer = tokenizer_from_json(json, &error);
    assert_non_null(tokenizer);
    assert_int_equal(tokenizer_size(tokenizer), 258);
    assert_int_equal(tokenizer_eod(tokenizer), 256);

    Encoder *encoder = encoder_new(tokenizer);
    Tokens tokens = {0};
    assert_true(encode_framed(tokenizer, encoder, "é a", strlen("é a"), &tokens, &error));
    assert_false(encode_framed(tokenizer, encoder, "é", 1, &tokens, &error));
    assert_int_equal(tokens.count, 3);
    assert_memory_equal(tokens.ids, ((int32_t[]){0xC3, 0xA9, 257}), 3 * sizeof(int32_t));

    Text text = {0};
    tokenizer_decode(tokenizer, (int32_t[]){0xC3, 0xA9, 257, 256, 258, -1}, 6, &text);
    assert_string_equal(text.data, "é a<|endoftext|><|258|><|-1|>");

    json_t *again = tokenizer_to_json(tokenizer);
    assert_true(json_equal(json, again));
    json_decref(again);
    text_free(&text);
    free(tokens.ids);
    encoder_free(encoder);
    tokenizer_free(tokenizer);
    json_decref(json);
}

UNIT_TEST(a_damaged_stored_tokenizer_is_refused) {
    Error error;
    json_t *json = small_tokenizer_json();
    json_object_del(json_object_get(json, "files"), "merges.txt");
    assert_null(tokenizer_from_json(json, &error));
    assert_non_null(strstr(error.message, "merges.txt"));
    assert_null(tokenizer_from_json(NULL, &error));
    json_decref(json);
}

UNIT_TEST(text_is_cut_only_after_a_whole_visible_character) {
    Error error;
    Tokenizer *tokenizer = tokenizer_load("charleveltokenizer", NULL, NULL, &error);
    static const struct {
        const char *text;
        size_t cut;
    } cases[] = {{"a b  c", 3}, {"é\n\n", 2}, {"a\u3000 b", 0}, {"\x80 b", 0}, {" ab", 0}, {"", 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(tokenizer_last_cut(tokenizer, cases[i].text, strlen(cases[i].text)),
                         cases[i].cut);
    tokenizer_free(tokenizer);
}

// The text is encoded in pieces, which begin at the characters in `cuts`.
static int64_t hits_in(const Tokenizer *tokenizer, size_t cache_bytes, const char *text,
                       const char *cuts) {
    Error error;
    Encoder *encoder = encoder_with_cache(tokenizer, cache_bytes, &error);
    Tokens tokens = {0};
    for (const char *piece = text, *end; *piece; piece = end) {
        end = piece + 1 + strcspn(piece + 1, cuts);
        assert_true(
            encoder_encode_piece(encoder, piece, (size_t)(end - piece), true, &tokens, &error));
    }
    assert_int_equal(tokens.count, strlen(text));
    for (size_t i = 0; i < tokens.count; i++)
        assert_int_equal(tokens.ids[i], text[i]);
    EncoderStatistics statistics = encoder_statistics(encoder);
    assert_int_equal(statistics.words, bytes_count(text, strlen(text), ' '));
    free(tokens.ids);
    encoder_free(encoder);
    return statistics.cache_hits;
}

UNIT_TEST(the_cache_forgets_the_least_recently_used_word) {
    Error error;
    Tokenizer *tokenizer = tokenizer_load("CharLevelTokenizer", NULL, NULL, &error);
    // The smallest cache holds two short words and two long ones.
    assert_int_equal(hits_in(tokenizer, 0, " a b a c a", " "), 2);
    assert_int_equal(hits_in(tokenizer, 0, " a b a c b", " "), 1);
    assert_int_equal(hits_in(tokenizer, 0, " first second first third first", " "), 2);
    assert_int_equal(hits_in(tokenizer, 0, " first second first third second", " "), 1);
    assert_int_equal(hits_in(tokenizer, 1 << 20, " a b a c b first second third first", " "), 3);
    assert_int_equal(hits_in(tokenizer, 0, " hastoomanyidstobekept hastoomanyidstobekept", " "), 0);
    // A word that misses twice in one piece is merged once.
    assert_int_equal(hits_in(tokenizer, 0, " a b c first a b c first", ""), 4);
    tokenizer_free(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stored_tokenizer_encodes_decodes_and_is_stored_again),
        cmocka_unit_test(a_damaged_stored_tokenizer_is_refused),
        cmocka_unit_test(text_is_cut_only_after_a_whole_visible_character),
        cmocka_unit_test(the_cache_forgets_the_least_recently_used_word),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
