// Making a Tokenizer from its stored files. load.c gathers those from disk.
#include "tokenizer/tokenizer.h"

#include <stdlib.h>
#include <strings.h>

#include "base/memory.h"
#include "tokenizer/base64.h"
#include "tokenizer/formats/formats.h"
#include "tokenizer/formats/settings.h"

bool tokenizer_find_type(const char *name, TokenizerType *type, Error *error) {
    static const TokenizerType types[] = {TOKENIZER_TYPE_GPT2_BPE, TOKENIZER_TYPE_HF,
                                          TOKENIZER_TYPE_HF_GPT2,  TOKENIZER_TYPE_SPM,
                                          TOKENIZER_TYPE_TIKTOKEN, TOKENIZER_TYPE_CHAR_LEVEL};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        *type = types[i];
        if (strcasecmp(name, tokenizer_type_name(*type)) == 0)
            return true;
    }
    return fail_input(error,
                      "the tokenizer type '%s' is not supported; use HFTokenizer (with a "
                      "tokenizer.json), GPT2BPETokenizer or HFGPT2Tokenizer (a vocab.json and a "
                      "merges.txt), SPMTokenizer (a .model), TiktokenTokenizer (a rank file) or "
                      "CharLevelTokenizer (no file)",
                      name);
}

Tokenizer *tokenizer_new(TokenizerType type) {
    Tokenizer *tokenizer = memory_new(1, sizeof *tokenizer);
    tokenizer->type = type;
    tokenizer->files = json_object();
    tokenizer->eod = tokenizer->bos = NO_TOKEN;
    return tokenizer;
}

void tokenizer_free(Tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    json_decref(tokenizer->files);
    json_decref(tokenizer->tokens_from_settings);
    free(tokenizer->origin);
    free(tokenizer->template_path);
    vocabulary_free(&tokenizer->vocabulary);
    added_tokens_free(&tokenizer->raw_tokens);
    normalizer_free(&tokenizer->normalizer);
    added_tokens_free(&tokenizer->normalized_tokens);
    pre_tokenizer_free(&tokenizer->pre_tokenizer);
    bpe_close(&tokenizer->bpe);
    free(tokenizer->before.ids);
    free(tokenizer->after.ids);
    free(tokenizer);
}

Slice tokenizer_file(const Tokenizer *tokenizer, const char *name) {
    return slice_of_json(json_object_get(tokenizer->files, name));
}

json_t *tokenizer_parse_file(const Tokenizer *tokenizer, const char *name) {
    const char *text = tokenizer_file(tokenizer, name).data;
    return text ? json_loads(text, 0, NULL) : NULL;
}

json_t *tokenizer_spelling(const Tokenizer *tokenizer, int32_t id) {
    if (vocabulary_kind(&tokenizer->vocabulary, id) == TOKEN_ABSENT)
        return json_sprintf("<|%d|>", id);
    Slice spelling = vocabulary_spelling(&tokenizer->vocabulary, id);
    return json_stringn(spelling.data, spelling.length);
}

static const char *path_of(const json_t *paths, const char *name) {
    const char *path = json_string_value(json_object_get(paths, name));
    return path ? path : name;
}

static bool find_source(const Tokenizer *tokenizer, const json_t *paths, const char *name,
                        Source *source, Error *error) {
    *source = (Source){path_of(paths, name), tokenizer_file(tokenizer, name)};
    return source->contents.data || fail_input(error, "the stored tokenizer lacks its %s", name);
}

static bool read_hf(Tokenizer *tokenizer, Source source, Error *error) {
    json_t *settings = tokenizer_parse_file(tokenizer, SETTINGS_JSON);
    bool specials_are_text = json_is_true(json_object_get(settings, "split_special_tokens"));
    json_decref(settings);
    json_t *tokens = tokenizer_parse_file(tokenizer, SETTINGS_TOKENS);
    bool ok = read_tokenizer_json(tokenizer, source, tokens, specials_are_text, error);
    json_decref(tokens);
    return ok;
}

static bool read_spm(Tokenizer *tokenizer, Source source, Error *error) {
    Text model = {0};
    bool ok = base64_decode(source.contents, &model)
                  ? read_spm_model(tokenizer, (Source){source.path, slice_of_text(&model)}, error)
                  : fail_input(error, "the stored %s is not base64", source.path);
    text_free(&model);
    return ok;
}

static bool read_tiktoken(Tokenizer *tokenizer, const json_t *paths, Error *error) {
    const char *name = json_object_iter_key(json_object_iter(tokenizer->files));
    if (!name || !string_ends_with(name, RANKS_SUFFIX))
        return fail_input(error, "the stored tokenizer lacks its rank file");
    Slice encoding = {name, strlen(name) - strlen(RANKS_SUFFIX)};
    Source source;
    return find_source(tokenizer, paths, name, &source, error) &&
           read_rank_file(tokenizer, source, encoding, error);
}

bool tokenizer_read_files(Tokenizer *tokenizer, const json_t *paths, Error *error) {
    Source source, merges;
    switch (tokenizer->type) {
    case TOKENIZER_TYPE_GPT2_BPE:
        return find_source(tokenizer, paths, VOCAB_JSON, &source, error) &&
               find_source(tokenizer, paths, MERGES_TXT, &merges, error) &&
               read_gpt2_files(tokenizer, source, merges, error);
    case TOKENIZER_TYPE_HF:
    case TOKENIZER_TYPE_HF_GPT2:
        return find_source(tokenizer, paths, TOKENIZER_JSON, &source, error) &&
               read_hf(tokenizer, source, error);
    case TOKENIZER_TYPE_SPM:
        return find_source(tokenizer, paths, TOKENIZER_MODEL, &source, error) &&
               read_spm(tokenizer, source, error);
    case TOKENIZER_TYPE_TIKTOKEN:
        return read_tiktoken(tokenizer, paths, error);
    default:
        return make_char_level(tokenizer, error);
    }
}

// Leaves `id` alone if the settings name no such token.
static bool find_named(const Tokenizer *tokenizer, const json_t *settings, const char *key,
                       int32_t *id, Error *error) {
    const char *name = settings_spelling(json_object_get(settings, key));
    return !name || (*id = vocabulary_find(&tokenizer->vocabulary, slice_of(name))) != NO_TOKEN ||
           fail_input(error, "its %s, \"%.100s\", is not in the vocabulary", key, name);
}

// GPT-NeoX's token comes first, then the one that the format itself has, then the usual names, then
// the model's.
static int32_t find_usual_eod(const Tokenizer *tokenizer) {
    static const char *const names[] = {END_OF_TEXT, "</s>", "<|end_of_text|>", "<eos>"};
    int32_t id = NO_TOKEN;
    for (size_t i = 0; id == NO_TOKEN && i < COUNT_OF(names); i++) {
        id = vocabulary_find(&tokenizer->vocabulary, slice_of(names[i]));
        id = id == NO_TOKEN ? tokenizer->eod : id;
    }
    json_t *config = id == NO_TOKEN ? tokenizer_parse_file(tokenizer, CONFIG_JSON) : NULL;
    const json_t *named = json_object_get(config, "eos_token_id");
    json_int_t number = json_is_integer(named) ? json_integer_value(named) : NO_TOKEN;
    json_decref(config);
    return number >= 0 && number < tokenizer->vocabulary.size ? (int32_t)number : id;
}

static bool apply_settings(Tokenizer *tokenizer, const json_t *settings, Error *error) {
    tokenizer->eod = find_usual_eod(tokenizer);
    if (tokenizer->before.count > 0)
        tokenizer->bos = tokenizer->before.ids[0];
    if (!find_named(tokenizer, settings, "eos_token", &tokenizer->eod, error) ||
        !find_named(tokenizer, settings, "bos_token", &tokenizer->bos, error))
        return false;
    if (tokenizer->bos == NO_TOKEN)
        tokenizer->bos = tokenizer->eod;
    if (tokenizer->type != TOKENIZER_TYPE_SPM) // the others' own files say what the frame is
        return true;
    return (!json_is_true(json_object_get(settings, "add_bos_token")) ||
            tokenizer->bos == NO_TOKEN ||
            tokens_append(&tokenizer->before, &tokenizer->bos, 1, error)) &&
           (!json_is_true(json_object_get(settings, "add_eos_token")) ||
            tokenizer->eod == NO_TOKEN ||
            tokens_append(&tokenizer->after, &tokenizer->eod, 1, error));
}

bool tokenizer_finish(Tokenizer *tokenizer, const json_t *paths, Error *error) {
    json_t *settings = tokenizer_parse_file(tokenizer, SETTINGS_JSON);
    bool ok = apply_settings(tokenizer, settings, error);
    json_decref(settings);
    if (!ok)
        return fail_within(error, "%s", path_of(paths, SETTINGS_JSON));
    const char *first = json_object_iter_key(json_object_iter(tokenizer->files));
    tokenizer->origin =
        tokenizer->type == TOKENIZER_TYPE_CHAR_LEVEL
            ? string_format("%s", tokenizer_type(tokenizer))
        : paths ? string_format("%s", path_of(paths, first))
                : string_format("the checkpoint's tokenizer (`neox export` writes it out)");
    cuts_prepare(tokenizer);
    return true;
}

json_t *tokenizer_to_json(const Tokenizer *tokenizer) {
    return json_pack("{ss so}", "type", tokenizer_type(tokenizer), "files",
                     json_deep_copy(tokenizer->files));
}

Tokenizer *tokenizer_from_json(const json_t *json, Error *error) {
    const char *name = json_string_value(json_object_get(json, "type"));
    TokenizerType type;
    if (!tokenizer_find_type(name ? name : "", &type, error))
        return NULL;
    Tokenizer *tokenizer = tokenizer_new(type);
    json_object_update_new(tokenizer->files, json_deep_copy(json_object_get(json, "files")));
    if (tokenizer_read_files(tokenizer, NULL, error) && tokenizer_finish(tokenizer, NULL, error))
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

const char *tokenizer_type(const Tokenizer *tokenizer) {
    return tokenizer_type_name(tokenizer->type);
}

const char *tokenizer_origin(const Tokenizer *tokenizer) {
    return tokenizer->origin;
}

int32_t tokenizer_size(const Tokenizer *tokenizer) {
    return tokenizer->vocabulary.size;
}

int32_t tokenizer_eod(const Tokenizer *tokenizer) {
    return tokenizer->eod;
}

bool tokenizer_require_eod(const Tokenizer *tokenizer, const char *user, Error *error) {
    return tokenizer->eod != NO_TOKEN ||
           fail_input(error,
                      "%s needs a token that ends documents, and %s has no " END_OF_TEXT
                      " or </s>; "
                      "name the one that does in a " SETTINGS_JSON
                      " beside it, as {\"eos_token\": \"...\"}",
                      user, tokenizer->origin);
}

char *tokenizer_label(const Tokenizer *tokenizer, int32_t id) {
    json_t *spelling = tokenizer_spelling(tokenizer, id);
    char *quoted = json_dumps(spelling, JSON_ENCODE_ANY);
    char *label = quoted && tokenizer->type != TOKENIZER_TYPE_CHAR_LEVEL
                      ? string_format("the id %d, %.100s", id, quoted)
                      : string_format("the id %d", id);
    free(quoted);
    json_decref(spelling);
    return label;
}

int32_t tokenizer_bos(const Tokenizer *tokenizer) {
    return tokenizer->bos;
}

TokenFrame tokenizer_frame(const Tokenizer *tokenizer) {
    return (TokenFrame){tokenizer->before.ids, tokenizer->after.ids, tokenizer->before.count,
                        tokenizer->after.count};
}
