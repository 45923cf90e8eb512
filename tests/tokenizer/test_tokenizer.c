#include "unit.h"

#include <stdlib.h>
#include <string.h>

#include "tokenizer/bpe.h"
#include "tokenizer/tokenizer.h"
#include "tokenizer/word_cache.h"

// The bytes, then "<|endoftext|>" and " a".
static json_t *small_tokenizer_json(void) {
    json_t *vocabulary = json_pack("{si si}", "<|endoftext|>", 256, "Ġa", 257);
    for (int byte = 0; byte < 256; byte++) {
        Text spelling = {0};
        bpe_spell_byte((uint8_t)byte, &spelling);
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
    assert_true(encoder_encode(encoder, "é a", strlen("é a"), &tokens, &error));
    assert_false(encoder_encode(encoder, "é", 1, &tokens, &error));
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

UNIT_TEST(the_cache_forgets_the_least_recently_used_word) {
    WordCache *cache = word_cache_new(1);
    const char *letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJ";
    int32_t ids[WORD_CACHE_MOST_IDS + 1] = {0};
    for (int32_t i = 0; i < WORD_CACHE_WAYS; i++)
        word_cache_add(cache, letters + i, 1, &i, 1);
    assert_int_equal(word_cache_find(cache, "a", 1, ids), 1);
    word_cache_add(cache, "ab", 2, (int32_t[]){7, 8}, 2);
    word_cache_add(cache, letters, WORD_CACHE_LONGEST_WORD + 1, ids, 1);
    word_cache_add(cache, "many", 4, ids, WORD_CACHE_MOST_IDS + 1);

    assert_int_equal(word_cache_find(cache, "b", 1, ids), 0);
    assert_int_equal(word_cache_find(cache, "many", 4, ids), 0);
    assert_int_equal(word_cache_find(cache, "a", 1, ids), 1);
    assert_int_equal(word_cache_find(cache, "ab", 2, ids), 2);
    assert_int_equal(ids[1], 8);
    assert_int_equal(word_cache_find(cache, "c", 1, ids), 1);
    assert_int_equal(ids[0], 2);
    word_cache_free(cache);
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
