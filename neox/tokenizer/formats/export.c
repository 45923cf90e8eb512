// The tokenizer as Hugging Face's files.
#include <stdlib.h>

#include "base/file.h"
#include "base/json.h"
#include "tokenizer/base64.h"
#include "tokenizer/formats/export_settings.h"
#include "tokenizer/formats/json_parts.h"
#include "tokenizer/formats/settings.h"
#include "tokenizer/generation.h"
#include "tokenizer/internal.h"

// Within a rank the leftmost pair merges first, so that a run of spaces grows from its start.
// Putting the longer left side first does the same.
static int compare_merges(const void *a, const void *b, void *context) {
    const Merge *first = a, *second = b;
    const Token *tokens = context;
    int64_t differences[] = {(int64_t)first->rank - second->rank,
                             (int64_t)tokens[second->left].length - tokens[first->left].length,
                             first->left - second->left, first->right - second->right};
    for (size_t i = 0; i < COUNT_OF(differences); i++)
        if (differences[i] != 0)
            return differences[i] < 0 ? -1 : 1;
    return 0;
}

// An id with no token gets a placeholder, since Hugging Face counts tokens to number the next.
static json_t *describe_model(const Tokenizer *tokenizer) {
    const Bpe *bpe = &tokenizer->bpe;
    const Vocabulary *vocabulary = bpe->vocabulary;
    json_t *tokens = json_object(), *list = json_array();
    for (int32_t id = 0; id < vocabulary->size; id++) {
        json_t *spelling = tokenizer_spelling(tokenizer, id);
        json_object_setn_new(tokens, json_string_value(spelling), json_string_length(spelling),
                             json_integer(id));
        json_decref(spelling);
    }
    Merge *merges = bpe_list_merges(bpe);
    qsort_r(merges, bpe->merge_count, sizeof *merges, compare_merges, vocabulary->tokens);
    for (size_t i = 0; i < bpe->merge_count; i++)
        json_array_append_new(list, json_pack("[oo]", tokenizer_spelling(tokenizer, merges[i].left),
                                              tokenizer_spelling(tokenizer, merges[i].right)));
    free(merges);
    const BpeOptions *options = &bpe->options;
    json_t *unknown = options->unknown == NO_TOKEN
                          ? json_null()
                          : tokenizer_spelling(tokenizer, options->unknown);
    return json_pack("{ss so sb sb sb so so}", "type", "BPE", "unk_token", unknown, "fuse_unk",
                     options->fuse_unknown, "byte_fallback", options->byte_fallback,
                     "ignore_merges", options->whole_words, "vocab", tokens, "merges", list);
}

static void describe_byte_level(const Tokenizer *tokenizer, json_t *file) {
    const char *pattern = pattern_source(tokenizer->pre_tokenizer.steps[0].pattern);
    bool is_gpt2 = strcmp(pattern, gpt2_pattern) == 0;
    json_t *step = json_byte_level_step(false, is_gpt2);
    if (!is_gpt2)
        step = json_pack("{ss s[{ss s{ss} ss sb} o]}", "type", "Sequence", "pretokenizers", "type",
                         "Split", "pattern", "Regex", pattern, "behavior", "Isolated", "invert",
                         false, step);
    json_object_set_new(file, "pre_tokenizer", step);
    json_object_set_new(file, "decoder", json_byte_level_step(false, true));
}

static json_t *describe_replace(const char *old, const char *new) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", old, "content", new);
}

static void describe_sentencepiece(const Tokenizer *tokenizer, json_t *file) {
    json_t *normalizers = json_pack("[o]", describe_replace(" ", SPACE_MARKER));
    json_t *decoders = json_pack("[o {ss} {ss}]", describe_replace(SPACE_MARKER, " "), "type",
                                 "ByteFallback", "type", "Fuse");
    if (tokenizer->normalizer.steps[0].sentencepiece.adds_prefix) {
        json_array_insert_new(normalizers, 0,
                              json_pack("{ss ss}", "type", "Prepend", "prepend", SPACE_MARKER));
        json_array_append_new(decoders, json_pack("{ss ss si si}", "type", "Strip", "content", " ",
                                                  "start", 1, "stop", 0));
    }
    json_object_set_new(file, "normalizer",
                        json_pack("{ss so}", "type", "Sequence", "normalizers", normalizers));
    json_object_set_new(file, "decoder",
                        json_pack("{ss so}", "type", "Sequence", "decoders", decoders));
}

// Lists the token as an added one, and returns its spelling; NULL for NO_TOKEN.
static const char *add_special(const Tokenizer *tokenizer, json_t *added, int32_t id) {
    if (id == NO_TOKEN)
        return NULL;
    json_t *spelling = tokenizer_spelling(tokenizer, id);
    json_t *entry = json_added_token(json_string_value(spelling), id, true);
    json_array_append_new(added, entry);
    json_decref(spelling);
    return json_string_value(json_object_get(entry, "content"));
}

static json_t *describe_pipeline(const Tokenizer *tokenizer) {
    json_t *added = json_array();
    const char *eod = add_special(tokenizer, added, tokenizer->eod);
    const char *bos =
        tokenizer->bos == tokenizer->eod ? eod : add_special(tokenizer, added, tokenizer->bos);
    json_t *frame = json_frame_step(tokenizer->before.count ? bos : NULL, tokenizer->bos,
                                    tokenizer->after.count ? eod : NULL, tokenizer->eod);
    json_t *file =
        json_pack("{ss so so}", "version", "1.0", "added_tokens", added, "post_processor", frame);
    if (tokenizer->bpe.options.byte_level)
        describe_byte_level(tokenizer, file);
    else
        describe_sentencepiece(tokenizer, file);
    json_object_set_new(file, "model", describe_model(tokenizer));
    return file;
}

// Whether a tokenizer.json can say exactly what this SentencePiece model does, as for Llama's.
static bool is_plain_sentencepiece(const Tokenizer *tokenizer) {
    const SpmNormalizer *normalizer = &tokenizer->normalizer.steps[0].sentencepiece;
    bool is_plain =
        spm_only_marks_spaces(normalizer) && tokenizer->normalized_tokens.node_count == 0;
    Merge *merges = bpe_list_merges(&tokenizer->bpe);
    for (size_t i = 0; i < tokenizer->bpe.merge_count; i++)
        is_plain &= merges[i].left < VOCABULARY_LIMIT && merges[i].right < VOCABULARY_LIMIT;
    free(merges);
    return is_plain;
}

static bool write_file(const char *folder, const char *name, Slice contents, Error *error) {
    char *path = string_format("%s/%s", folder, name);
    bool ok = file_replace(path, contents.data, contents.length, error);
    free(path);
    return ok;
}

// Takes the reference to `json`.
static bool write_json(const char *folder, const char *name, json_t *json, Error *error) {
    char *path = string_format("%s/%s", folder, name);
    bool ok = json_write_file(path, json, error);
    free(path);
    return ok;
}

static bool write_model(const char *folder, Slice encoded, Error *error) {
    Text model = {0};
    base64_decode(encoded, &model);
    bool ok = write_file(folder, TOKENIZER_MODEL, slice_of_text(&model), error);
    text_free(&model);
    return ok;
}

// With the tokens that its settings add, so that the file stands by itself. Jansson cannot parse
// one that has a zero byte in a token, which then relies on the settings.
static bool write_original(const Tokenizer *tokenizer, const char *folder, Error *error) {
    json_t *file = json_object_size(tokenizer->tokens_from_settings) > 0
                       ? tokenizer_parse_file(tokenizer, TOKENIZER_JSON)
                       : NULL;
    if (!file)
        return write_file(folder, TOKENIZER_JSON, tokenizer_file(tokenizer, TOKENIZER_JSON), error);
    json_t *tokens = tokenizer_parse_file(tokenizer, SETTINGS_TOKENS);
    json_decref(settings_add_tokens(file, &(Vocabulary){0}, tokens));
    json_decref(tokens);
    return write_json(folder, TOKENIZER_JSON, file, error);
}

bool tokenizer_export(const Tokenizer *tokenizer, const char *folder, Error *error) {
    Slice original = tokenizer_file(tokenizer, TOKENIZER_JSON);
    bool is_spm = tokenizer->type == TOKENIZER_TYPE_SPM;
    bool has_json = !is_spm || is_plain_sentencepiece(tokenizer);
    bool ok = !is_spm || write_model(folder, tokenizer_file(tokenizer, TOKENIZER_MODEL), error);
    if (ok && has_json)
        ok = original.data
                 ? write_original(tokenizer, folder, error)
                 : write_json(folder, TOKENIZER_JSON, describe_pipeline(tokenizer), error);
    ok = ok && write_json(folder, SETTINGS_JSON, export_settings(tokenizer, has_json), error);
    json_t *generation = ok ? generation_config(tokenizer) : NULL;
    return ok && (!generation || write_json(folder, GENERATION_JSON, generation, error));
}
