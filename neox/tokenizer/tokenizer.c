#include "tokenizer/tokenizer.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/text_stream.h"
#include "base/utf8.h"
#include "tokenizer/internal.h"
#include "tokenizer/splitter.h"

enum {
    FILE_LIMIT = 64 << 20,
    CHAR_LEVEL_SIZE = 512,
    MOST_SPECIAL_TOKENS = 300, // in a vocabulary that gives no cause for a warning
};

// The keys, and flags, that name a tokenizer's files.
typedef enum {
    VOCAB_FILE,
    MERGE_FILE,
    FILE_KEY_COUNT
} FileKey;

typedef struct {
    const char *path; // for messages
    const char *text;
} Source;

typedef struct {
    const char *name;
    const char *file_names[FILE_KEY_COUNT]; // NULL for a file that the type does not use
    bool (*build)(Tokenizer *tokenizer, const Source *sources, Error *error);
} Type;

static bool parse_vocabulary(Tokenizer *tokenizer, Source source, Error *error) {
    static const char expected[] = "expected a vocab.json: one object from tokens to their ids";
    json_error_t problem;
    json_t *vocabulary = json_loads(source.text, JSON_REJECT_DUPLICATES, &problem);
    if (!vocabulary)
        return fail_input(error, "%s:%d: %s; %s", source.path, problem.line, problem.text,
                          expected);
    if (!json_is_object(vocabulary))
        error_set(error, ERROR_INPUT, "%s", expected);
    else if (json_is_object(json_object_get(vocabulary, "model")))
        error_set(error, ERROR_INPUT, "this is a Hugging Face tokenizer.json; %s", expected);
    else
        tokenizer->bpe = bpe_new(vocabulary, error);
    json_decref(vocabulary);
    return tokenizer->bpe || fail_within(error, "%s", source.path);
}

static bool parse_merge(Bpe *bpe, char *line, Error *error) {
    static const char blanks[] = " \t";
    char *rest;
    const char *left = strtok_r(line, blanks, &rest), *right = strtok_r(NULL, blanks, &rest);
    if (!left)
        return true;
    if (!right || strtok_r(NULL, blanks, &rest))
        return fail_input(error, "expected a merges.txt: two tokens a line, with a space between");
    return bpe_add_merge(bpe, left, right, error);
}

static bool parse_merges(Bpe *bpe, Source source, Error *error) {
    char *copy = string_format("%s", source.text), *rest = copy;
    bool ok = true;
    for (int number = 1; ok && rest; number++) {
        char *line = strsep(&rest, "\n");
        // Only this line is a comment: "# #" is a merge.
        if (!string_starts_with(line, "#version:") && !parse_merge(bpe, line, error))
            ok = fail_within(error, "%s:%d", source.path, number);
    }
    free(copy);
    return ok;
}

static bool build_gpt2(Tokenizer *tokenizer, const Source *sources, Error *error) {
    if (!parse_vocabulary(tokenizer, sources[VOCAB_FILE], error))
        return false;
    tokenizer->eod = bpe_find(tokenizer->bpe, "<|endoftext|>");
    if (tokenizer->eod < 0)
        return fail_input(error, "%s has no <|endoftext|> to end documents; add it with the id %d",
                          sources[VOCAB_FILE].path, tokenizer_size(tokenizer));
    if (!parse_merges(tokenizer->bpe, sources[MERGE_FILE], error))
        return false;
    int32_t unmade = bpe_unmade_count(tokenizer->bpe);
    if (unmade > MOST_SPECIAL_TOKENS)
        log_warning("%s has no merge for %s tokens of %s; is it cut off?", sources[MERGE_FILE].path,
                    label_count(unmade).text, sources[VOCAB_FILE].path);
    return true;
}

// As in GPT-NeoX, ids are bytes, 0 ends a document, and the upper half goes unused.
static bool build_char_level(Tokenizer *tokenizer, const Source *sources, Error *error) {
    (void)sources;
    json_t *vocabulary = json_object();
    for (int id = 0; id < CHAR_LEVEL_SIZE; id++) {
        Text spelling = {0};
        if (id <= UINT8_MAX)
            bpe_spell_byte((uint8_t)id, &spelling);
        else
            text_printf(&spelling, "<|%d|>", id);
        json_object_set_new(vocabulary, spelling.data, json_integer(id));
        text_free(&spelling);
    }
    tokenizer->bpe = bpe_new(vocabulary, error);
    tokenizer->eod = 0;
    json_decref(vocabulary);
    return tokenizer->bpe != NULL;
}

static const Type types[] = {
    {"GPT2BPETokenizer", {"vocab.json", "merges.txt"}, build_gpt2},
    {"CharLevelTokenizer", {NULL, NULL}, build_char_level},
};

static const Type *find_type(const char *name, Error *error) {
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (strcasecmp(name, types[i].name) == 0)
            return &types[i];
    error_set(error, ERROR_INPUT,
              "the tokenizer type '%s' is not supported; use GPT2BPETokenizer (with a vocab.json "
              "and a merges.txt) or CharLevelTokenizer (which needs no file)",
              name);
    return NULL;
}

static Tokenizer *build(const Type *type, const Source *sources, Error *error) {
    Tokenizer *tokenizer = memory_new(1, sizeof *tokenizer);
    tokenizer->type = type->name;
    tokenizer->files = json_object();
    for (int i = 0; i < FILE_KEY_COUNT; i++)
        if (type->file_names[i])
            json_object_set_new(tokenizer->files, type->file_names[i],
                                json_string(sources[i].text));
    if (type->build(tokenizer, sources, error))
        return tokenizer;
    tokenizer_free(tokenizer);
    return NULL;
}

static bool read_source(const Type *type, FileKey key, const char *path, Text *text, Error *error) {
    static const char *const keys[] = {"vocab_file (--vocab-file)", "merge_file (--merge-file)"};
    if (!path)
        return fail_input(error, "%s needs %s: the path of its %s", type->name, keys[key],
                          type->file_names[key]);
    if (!text_stream_read_file(path, FILE_LIMIT, text, error))
        return fail_input(error, "%s; %s should be the path of a %s", error->message, keys[key],
                          type->file_names[key]);
    if (text->length == 0)
        return fail_input(error, "%s is empty; fetch the %s again", path, type->file_names[key]);
    size_t valid = utf8_valid_length(text->data, strlen(text->data));
    if (valid == text->length)
        return true;
    int line = 1;
    for (size_t i = 0; i < valid; i++)
        line += text->data[i] == '\n';
    return fail_input(error, "%s:%d: this is not UTF-8 text; expected a %s", path, line,
                      type->file_names[key]);
}

Tokenizer *tokenizer_load(const char *type_name, const char *vocab_file, const char *merge_file,
                          Error *error) {
    const Type *type = find_type(type_name, error);
    Source sources[FILE_KEY_COUNT] = {{vocab_file}, {merge_file}};
    Text texts[FILE_KEY_COUNT] = {{0}};
    bool ok = type != NULL;
    for (FileKey key = 0; ok && key < FILE_KEY_COUNT; key++) {
        ok =
            !type->file_names[key] || read_source(type, key, sources[key].path, &texts[key], error);
        sources[key].text = texts[key].data;
    }
    Tokenizer *tokenizer = ok ? build(type, sources, error) : NULL;
    for (int i = 0; i < FILE_KEY_COUNT; i++)
        text_free(&texts[i]);
    return tokenizer;
}

Tokenizer *tokenizer_from_config(const Config *config, Error *error) {
    const TokenizerConfig *group = &config->tokenizer;
    Tokenizer *tokenizer = tokenizer_load(tokenizer_type_name(group->tokenizer_type),
                                          group->vocab_file, group->merge_file, error);
    if (!tokenizer && group->vocab_file)
        error_prefix(error, "the tokenizer (%s)", config_where(config, "vocab_file"));
    return tokenizer;
}

void tokenizer_free(Tokenizer *tokenizer) {
    if (!tokenizer)
        return;
    json_decref(tokenizer->files);
    bpe_free(tokenizer->bpe);
    free(tokenizer);
}

const char *tokenizer_type(const Tokenizer *tokenizer) {
    return tokenizer->type;
}

int32_t tokenizer_size(const Tokenizer *tokenizer) {
    return bpe_size(tokenizer->bpe);
}

int32_t tokenizer_eod(const Tokenizer *tokenizer) {
    return tokenizer->eod;
}

void tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, int64_t count, Text *text) {
    text_append(text, "", 0); // so that `data` exists even for no ids
    for (int64_t i = 0; i < count; i++) {
        if (ids[i] >= 0 && ids[i] < tokenizer_size(tokenizer))
            bpe_append_bytes(tokenizer->bpe, ids[i], text);
        else
            text_printf(text, "<|%d|>", ids[i]);
    }
}

size_t tokenizer_last_cut(const Tokenizer *tokenizer, const char *text, size_t length) {
    (void)tokenizer; // all types split words alike
    return splitter_last_cut(text, length);
}

json_t *tokenizer_to_json(const Tokenizer *tokenizer) {
    return json_pack("{ss so}", "type", tokenizer->type, "files", json_deep_copy(tokenizer->files));
}

Tokenizer *tokenizer_from_json(const json_t *json, Error *error) {
    const char *type_name = json_string_value(json_object_get(json, "type"));
    const Type *type = find_type(type_name ? type_name : "", error);
    if (!type)
        return NULL;
    Source sources[FILE_KEY_COUNT] = {{0}};
    for (int i = 0; i < FILE_KEY_COUNT; i++) {
        const char *name = type->file_names[i];
        if (!name)
            continue;
        const json_t *text = json_object_get(json_object_get(json, "files"), name);
        if (!json_is_string(text)) {
            error_set(error, ERROR_INPUT, "the stored tokenizer lacks its %s", name);
            return NULL;
        }
        sources[i] = (Source){name, json_string_value(text)};
    }
    return build(type, sources, error);
}

Tokenizer *tokenizer_from_folder(const char *folder, Error *error) {
    char *vocab_file = string_format("%s/vocab.json", folder);
    char *merge_file = string_format("%s/merges.txt", folder);
    Tokenizer *tokenizer = tokenizer_load(types[0].name, vocab_file, merge_file, error);
    free(vocab_file);
    free(merge_file);
    return tokenizer;
}

int32_t tokenizer_bos(const Tokenizer *tokenizer) {
    return tokenizer->eod;
}

TokenFrame tokenizer_frame(const Tokenizer *tokenizer) {
    (void)tokenizer;
    return (TokenFrame){0};
}

void decoder_append(Decoder *decoder, int32_t id, Text *text) {
    tokenizer_decode(decoder->tokenizer, &id, 1, text);
    decoder->started = true;
}
