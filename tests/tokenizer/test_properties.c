#include "unit.h"

#include "base/file.h"
#include "tokenizer/encode/pattern.h"
#include "tokenizer/formats/json_tables.h"
#include "tokenizer/promises.h"
#include "tokenizer/train/word_counts.h"

static const char *const samples[] = {"pythia", "roberta", "llama3", "llama2", "mistral"};

static Text read_sample(const char *name) {
    Error error;
    Text text = {0};
    char *path = string_format("tests/fuzz/seeds/tokenizer_json/%s.json", name);
    assert_true(file_read(path, SIZE_MAX / 2, &text, &error));
    free(path);
    return text;
}

static Tokenizer *load_sample(const char *name) {
    Error error;
    Text text = read_sample(name);
    Tokenizer *tokenizer = tokenizer_from_text(text.data, text.length, &error);
    text_free(&text);
    if (!tokenizer)
        fail_msg("%s", error.message);
    return tokenizer;
}

// Returns how many cuts were tried.
static int64_t check_promises(const Tokenizer *tokenizer, uint64_t first_seed, uint64_t count) {
    Error error;
    Encoder *encoder = encoder_with_cache(tokenizer, 4096, &error);
    int64_t cut_count = 0;
    for (uint64_t seed = first_seed; seed < first_seed + count; seed++) {
        Text text = random_text(seed, 60);
        const char *broken = broken_promise(tokenizer, encoder, &text, &cut_count);
        if (broken)
            fail_msg("for \"%s\" it is untrue that %s", text.data, broken);
        text_free(&text);
    }
    encoder_free(encoder);
    return cut_count;
}

UNIT_TEST(a_cut_changes_no_ids) {
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        Tokenizer *tokenizer = load_sample(samples[i]);
        assert_true(check_promises(tokenizer, 0, 3000) > 1000);
        tokenizer_free(tokenizer);
    }
}

UNIT_TEST(the_tables_of_a_usual_file_are_taken_by_the_short_cut) {
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        Text text = read_sample(samples[i]);
        JsonTables tables;
        Vocabulary vocabulary = {0};
        assert_true(json_tables_take(&tables, &vocabulary, slice_of_text(&text)));
        assert_true(vocabulary.count > 0 && tables.merge_count > 0);
        json_tables_free(&tables);
        vocabulary_free(&vocabulary);
        text_free(&text);
    }
}

UNIT_TEST(a_damaged_tokenizer_json_is_refused_or_sound) {
    static const char replacements[] = "01a[]{}\",: \\";
    int loaded = 0, refused = 0;
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        Text text = read_sample(samples[i]);
        for (uint64_t seed = 0; seed < 600; seed++) {
            char *byte = &text.data[random_at(seed, i) % text.length], original = *byte;
            *byte = replacements[seed % strlen(replacements)];
            Error error;
            Tokenizer *tokenizer = tokenizer_from_text(text.data, text.length, &error);
            assert_true(agrees_with_jansson(slice_of_text(&text), tokenizer, &error));
            if (tokenizer)
                check_promises(tokenizer, seed, 2);
            else
                assert_true(error.kind == ERROR_INPUT && strstr(error.message, "tokenizer.json"));
            ++*(tokenizer ? &loaded : &refused);
            tokenizer_free(tokenizer);
            *byte = original;
        }
        text_free(&text);
    }
    assert_true(loaded > 100 && refused > 100);
}

// Returns how many of the text's words the splitter found by itself.
static size_t compare_with_pattern(const Pattern *pattern, Matcher *matcher, Slice text) {
    Error error;
    size_t found = 0, begin, end;
    matcher_start(matcher, text);
    for (WordBatch words = {text.data}; words.bounds[0] < text.length; words.count = 0) {
        splitter_extend(pattern_splitter(pattern), &words, text.length);
        found += words.count;
        for (size_t i = 0; i < words.count || i == 0; i++) {
            assert_true(matcher_find(matcher, words.bounds[i], &begin, &end, &error));
            if (words.count > 0 && end != words.bounds[i + 1])
                fail_msg("\"%s\" is split wrongly after byte %zu", text.data, begin);
        }
        words.bounds[0] = (uint32_t)end;
    }
    return found;
}

UNIT_TEST(the_splitter_agrees_with_pcre2) {
    const char *const sources[] = {gpt2_pattern, llama3_pattern, qwen2_pattern, cl100k_pattern};
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        Error error;
        Pattern *pattern = pattern_new(slice_of(sources[i]), &error);
        Matcher *matcher = matcher_new(pattern);
        size_t found = 0;
        for (uint64_t seed = 0; seed < 4000; seed++) {
            Text text = random_text(seed, seed % 100 < 2 ? 2000 : 120);
            found += compare_with_pattern(pattern, matcher, text_pad(&text));
            text_free(&text);
        }
        assert_true(found > 100000);
        matcher_free(matcher);
        pattern_free(pattern);
    }
}

UNIT_TEST(only_the_first_space_of_a_text_is_dropped) {
    Error error;
    Tokenizer *tokenizer = load_sample("llama2");
    Encoder *encoder = encoder_new(tokenizer);
    Tokens tokens = {0};
    assert_true(encode_framed(tokenizer, encoder, "a  a\né", strlen("a  a\né"), &tokens, &error));
    assert_int_equal(tokens.ids[0], tokenizer_bos(tokenizer));
    Text text = {0};
    Decoder decoder = {tokenizer};
    for (size_t i = 1; i < tokens.count; i++)
        decoder_append(&decoder, tokens.ids[i], &text);
    tokenizer_decode(tokenizer, tokens.ids, 2, &text);
    assert_string_equal(text.data, "a  a\né<s> a");
    text_free(&text);
    free(tokens.ids);
    encoder_free(encoder);
    tokenizer_free(tokenizer);
}

UNIT_TEST(counting_words_forgets_only_rare_ones) {
    WordCounts counts = {.max_bytes = 4096};
    for (int i = 0; i < 5000; i++) {
        word_counts_add(&counts, slice_of("common"));
        word_counts_add(&counts, slice_of(label_count(i).text));
        assert_true(counts.count < 4096 / sizeof(CountedWord));
    }
    assert_true(slice_is(word_counts_get(&counts, 0), "common"));
    assert_int_equal(counts.words[0].count, 5000);
    word_counts_free(&counts);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cut_changes_no_ids),
        cmocka_unit_test(the_tables_of_a_usual_file_are_taken_by_the_short_cut),
        cmocka_unit_test(a_damaged_tokenizer_json_is_refused_or_sound),
        cmocka_unit_test(the_splitter_agrees_with_pcre2),
        cmocka_unit_test(only_the_first_space_of_a_text_is_dropped),
        cmocka_unit_test(counting_words_forgets_only_rare_ones),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
