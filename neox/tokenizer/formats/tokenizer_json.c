// Hugging Face's tokenizer.json: its model and added tokens. json_steps.c reads the rest.
#include "base/log.h"
#include "tokenizer/formats/formats.h"
#include "tokenizer/formats/json_steps.h"
#include "tokenizer/formats/json_tables.h"
#include "tokenizer/formats/settings.h"

// Jansson refuses a zero byte in a key, and a token may have one. So each is parsed as a
// noncharacter, which Unicode keeps for such use, and put back afterwards.
#define ESCAPED_ZERO "\\u0000"
#define ESCAPED_STAND_IN "\\uFDEF"
#define STAND_IN "\uFDEF"

typedef struct {
    Tokenizer *tokenizer;
    JsonTables tables; // what is not in the tree, if anything
    bool has_zeros;
    Text restored[2];
} Reader;

static json_t *parse(Reader *reader, Source source, Error *error) {
    Text copy = {0};
    Slice text = source.contents;
    if (strstr(text.data, ESCAPED_ZERO) && !strstr(text.data, STAND_IN) &&
        !strcasestr(text.data, ESCAPED_STAND_IN)) {
        reader->has_zeros = true;
        text_append_slice(&copy, text);
        for (char *next = copy.data; (next = strchr(next, '\\')) && next[1]; next += 2)
            if (string_starts_with(next, ESCAPED_ZERO))
                memcpy(next, ESCAPED_STAND_IN, sizeof ESCAPED_STAND_IN - 1);
        text = slice_of_text(&copy);
    }
    json_error_t problem;
    json_t *json = json_loadb(text.data, text.length, 0, &problem);
    if (!json)
        error_set(error, ERROR_INPUT, "%s:%d: %s; expected a tokenizer.json", source.path,
                  problem.line, problem.text);
    text_free(&copy);
    return json;
}

// If the rest is bad JSON, the whole is parsed for the line of the mistake.
static json_t *parse_around_tables(Reader *reader, Source source, Error *error) {
    Vocabulary *vocabulary = &reader->tokenizer->vocabulary;
    if (json_tables_take(&reader->tables, vocabulary, source.contents)) {
        json_t *rest =
            parse(reader, (Source){source.path, slice_of_text(&reader->tables.rest)}, error);
        if (rest)
            return rest;
        json_tables_free(&reader->tables);
        vocabulary_free(vocabulary);
    }
    return parse(reader, source, error);
}

// The result lasts until the same one of the two buffers is used again.
static Slice restore(Reader *reader, Slice spelling, int buffer) {
    if (!reader->has_zeros)
        return spelling;
    reader->restored[buffer].length = 0;
    append_replacing(&reader->restored[buffer], spelling, slice_of(STAND_IN), (Slice){"", 1});
    return slice_of_text(&reader->restored[buffer]);
}

static bool check_model(const json_t *model, Error *error) {
    if (!json_is_object(model))
        return fail_input(error, "expected a tokenizer.json, which has a \"model\"; a vocab.json "
                                 "goes with a merges.txt and the type GPT2BPETokenizer");
    const char *type = json_string_value(json_object_get(model, "type"));
    if (!type) // older files do not say
        type = json_object_get(model, "merges")                 ? "BPE"
               : json_is_array(json_object_get(model, "vocab")) ? "Unigram"
                                                                : "WordPiece or WordLevel";
    if (strcmp(type, "BPE") != 0)
        return fail_input(error, "the model %.100s is not supported; only BPE is", type);
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return fail_input(error, "the model's dropout is not supported; set it to null in a copy "
                                 "of the file, which then splits each word one way");
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(affixes); i++)
        if (json_string_length(json_object_get(model, affixes[i])) > 0)
            return fail_input(error, "the model's %s is not supported", affixes[i]);
    return (json_is_object(json_object_get(model, "vocab")) &&
            json_is_array(json_object_get(model, "merges"))) ||
           fail_input(error, "the model should have a \"vocab\" object and a list of \"merges\"");
}

static bool read_vocabulary(Reader *reader, json_t *tokens, Error *error) {
    const char *spelling;
    json_t *id;
    json_object_foreach(tokens, spelling, id) {
        if (!vocabulary_add(&reader->tokenizer->vocabulary, restore(reader, slice_of(spelling), 0),
                            json_is_integer(id) ? json_integer_value(id) : NO_TOKEN, TOKEN_ORDINARY,
                            error))
            return false;
    }
    return true;
}

static bool open_bpe(Reader *reader, const json_t *model, bool byte_level, Error *error) {
    const Vocabulary *vocabulary = &reader->tokenizer->vocabulary;
    BpeOptions options = {.byte_level = byte_level, .unknown = NO_TOKEN};
    if (!json_flag(model, "ignore_merges", &options.whole_words, error) ||
        !json_flag(model, "byte_fallback", &options.byte_fallback, error) ||
        !json_flag(model, "fuse_unk", &options.fuse_unknown, error))
        return false;
    Slice unknown = slice_of_json(json_object_get(model, "unk_token"));
    if (unknown.data)
        options.unknown = vocabulary_find(vocabulary, restore(reader, unknown, 0));
    if (byte_level && options.byte_fallback &&
        vocabulary_find(vocabulary, slice_of("<0xC4>")) != NO_TOKEN)
        return fail_input(error, "byte_fallback together with ByteLevel is not supported");
    options.byte_fallback &= !byte_level;
    Bpe *bpe = &reader->tokenizer->bpe;
    bpe_open(bpe, vocabulary, options);
    return !unknown.data || options.unknown != NO_TOKEN || bpe_covers_all_text(bpe) ||
           fail_input(error, "the unk_token \"%.*s\" is not in the vocabulary",
                      SLICE_SHOWN(unknown));
}

// A merge is "left right", or since tokenizers 0.20 ["left", "right"].
static bool read_merge(Reader *reader, const json_t *merge, Error *error) {
    Slice left = slice_of_json(json_array_get(merge, 0));
    Slice right = slice_of_json(json_array_get(merge, 1));
    const char *line = json_string_value(merge), *space = line ? strchr(line, ' ') : NULL;
    if (line && string_starts_with(line, "#version"))
        return true;
    if (space && !strchr(space + 1, ' ')) {
        left = (Slice){line, (size_t)(space - line)};
        right = slice_of(space + 1);
    }
    if (!left.data || !right.data || json_array_size(merge) > 2)
        return fail_input(error, "expected two tokens, in a list or with a space between");
    return bpe_add_merge(&reader->tokenizer->bpe, restore(reader, left, 0),
                         restore(reader, right, 1), error);
}

static bool read_merges(Reader *reader, const json_t *merges, Error *error) {
    for (size_t i = 0; i < reader->tables.merge_count; i++)
        if (!bpe_add_merge_of_ids(&reader->tokenizer->bpe, reader->tables.merges[i], error))
            return fail_within(error, "merge %zu", i + 1);
    for (size_t i = 0; i < json_array_size(merges); i++)
        if (!read_merge(reader, json_array_get(merges, i), error))
            return fail_within(error, "merge %zu", i + 1);
    return true;
}

static bool add_normalized(Tokenizer *tokenizer, Slice content, AddedToken token, Error *error) {
    Text padded = {0}, buffers[2] = {{0}};
    text_append_slice(&padded, content);
    content = text_pad(&padded);
    bool ok = normalizer_apply(&tokenizer->normalizer, &content, false, buffers, error) &&
              added_tokens_add(&tokenizer->normalized_tokens, content, token, error);
    text_free(&padded);
    text_free(&buffers[0]);
    text_free(&buffers[1]);
    return ok;
}

// As in Hugging Face, a new token takes the next id, whatever the file says.
static bool read_added_token(Reader *reader, const json_t *json, bool specials_are_text,
                             Error *error) {
    Tokenizer *tokenizer = reader->tokenizer;
    Slice content = slice_of_json(json_object_get(json, "content"));
    AddedToken token = {0};
    bool is_special = false, is_normalized = false;
    if (!content.data || content.length > LONGEST_ADDED_TOKEN)
        return fail_input(error, "its \"content\" should be a string of up to %d bytes",
                          LONGEST_ADDED_TOKEN);
    if (!json_flag(json, "special", &is_special, error) ||
        !json_flag(json, "normalized", &is_normalized, error) ||
        !json_flag(json, "single_word", &token.single_word, error) ||
        !json_flag(json, "lstrip", &token.lstrip, error) ||
        !json_flag(json, "rstrip", &token.rstrip, error))
        return false;
    if (content.length == 0)
        return true;
    content = restore(reader, content, 0);
    token.as_text = is_special && specials_are_text;
    token.id = vocabulary_find(&tokenizer->vocabulary, content);
    if (token.id == NO_TOKEN) {
        token.id = tokenizer->vocabulary.count;
        if (!vocabulary_add(&tokenizer->vocabulary, content, token.id, TOKEN_LITERAL, error))
            return false;
    }
    return is_normalized ? add_normalized(tokenizer, content, token, error)
                         : added_tokens_add(&tokenizer->raw_tokens, content, token, error);
}

static bool read_added_tokens(Reader *reader, const json_t *list, bool specials_are_text,
                              Error *error) {
    if (list && !json_is_array(list))
        return fail_input(error, "\"added_tokens\" should be a list");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read_added_token(reader, json_array_get(list, i), specials_are_text, error))
            return fail_within(error, "added token %zu", i + 1);
    return true;
}

static bool check_frame(const Tokenizer *tokenizer, const Tokens *side, Error *error) {
    for (size_t i = 0; i < side->count; i++)
        if (vocabulary_kind(&tokenizer->vocabulary, side->ids[i]) == TOKEN_ABSENT)
            return fail_input(error, "the post_processor adds the id %d, which no token has",
                              side->ids[i]);
    return true;
}

static bool read_file(Reader *reader, const json_t *file, bool specials_are_text, Error *error) {
    Tokenizer *tokenizer = reader->tokenizer;
    const json_t *model = json_object_get(file, "model");
    bool byte_level;
    return check_model(model, error) && json_steps_read(tokenizer, file, &byte_level, error) &&
           read_vocabulary(reader, json_object_get(model, "vocab"), error) &&
           open_bpe(reader, model, byte_level, error) &&
           read_merges(reader, json_object_get(model, "merges"), error) &&
           read_added_tokens(reader, json_object_get(file, "added_tokens"), specials_are_text,
                             error) &&
           check_frame(tokenizer, &tokenizer->before, error) &&
           check_frame(tokenizer, &tokenizer->after, error);
}

bool read_tokenizer_json(Tokenizer *tokenizer, Source source, const json_t *more_tokens,
                         bool special_tokens_are_text, Error *error) {
    Reader reader = {tokenizer};
    json_t *file = parse_around_tables(&reader, source, error);
    if (!file)
        return false;
    tokenizer->tokens_from_settings =
        more_tokens ? settings_add_tokens(file, &tokenizer->vocabulary, more_tokens) : NULL;
    bool ok = read_file(&reader, file, special_tokens_are_text, error) ||
              fail_within(error, "%s", source.path);
    static const char *const shaping[] = {"truncation", "padding"};
    for (size_t i = 0; ok && i < COUNT_OF(shaping); i++)
        if (json_is_object(json_object_get(file, shaping[i])))
            log_notice("%s: its %s has no effect; texts keep their length", source.path,
                       shaping[i]);
    json_decref(file);
    json_tables_free(&reader.tables);
    text_free(&reader.restored[0]);
    text_free(&reader.restored[1]);
    return ok;
}
