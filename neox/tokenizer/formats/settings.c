#include "tokenizer/formats/settings.h"

#include <stdlib.h>

#include "base/memory.h"
#include "tokenizer/formats/json_parts.h"
#include "tokenizer/internal.h"

static const char *const flags[] = {"single_word", "lstrip", "rstrip", "normalized", "special"};

const char *settings_spelling(const json_t *token) {
    const char *spelling =
        json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
    return spelling && *spelling ? spelling : NULL;
}

static void copy_flags(json_t *entry, const json_t *token) {
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (json_is_boolean(json_object_get(token, flags[i])))
            json_object_set(entry, flags[i], json_object_get(token, flags[i]));
}

static void list_token(json_t *list, const json_t *token, bool is_special, bool overrides) {
    if (!settings_spelling(token))
        return;
    json_t *entry = json_added_token(settings_spelling(token), NO_TOKEN, is_special);
    copy_flags(entry, token);
    json_object_set_new(entry, "overrides", json_boolean(overrides));
    json_array_append_new(list, entry);
}

// A token may come twice, since only the first counts.
static json_t *list_named_tokens(const json_t *settings) {
    static const char *const usual[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    json_t *list = json_array(), *token;
    json_t *extra = json_object_get(settings, "extra_special_tokens");
    const char *key;
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        list_token(list, json_object_get(settings, usual[i]), true, false);
    json_object_foreach((json_t *)settings, key, token) {
        if (string_ends_with(key, "_token"))
            list_token(list, token, true, false);
    }
    json_object_foreach(extra, key, token) {
        list_token(list, token, true, false);
    }
    if (json_array_size(extra) == 0)
        extra = json_object_get(settings, "additional_special_tokens");
    for (size_t i = 0; i < json_array_size(extra); i++)
        list_token(list, json_array_get(extra, i), true, false);
    return list;
}

static json_t *index_by_spelling(const json_t *entries) {
    json_t *index = json_object();
    for (size_t i = 0; i < json_array_size(entries); i++)
        json_object_set(index, settings_spelling(json_array_get(entries, i)),
                        json_array_get(entries, i));
    return index;
}

typedef struct {
    double id;
    json_t *token;
} Numbered;

static int lowest_first(const void *a, const void *b) {
    double left = ((const Numbered *)a)->id, right = ((const Numbered *)b)->id;
    return (left > right) - (left < right);
}

// added_tokens_decoder goes from ids to tokens, and the older added_tokens.json the other way.
json_t *settings_list_tokens(const json_t *settings) {
    json_t *by_id = json_object_get(settings, "added_tokens_decoder"), *value;
    json_t *tokens = json_object_size(by_id) ? by_id : json_object_get(settings, "added_tokens");
    Numbered *numbered = memory_new(json_object_size(tokens), sizeof *numbered);
    size_t count = 0;
    const char *key;
    json_object_foreach(tokens, key, value) {
        numbered[count++] = tokens == by_id
                                ? (Numbered){strtod(key, NULL), json_incref(value)}
                                : (Numbered){json_number_value(value), json_string(key)};
    }
    qsort(numbered, count, sizeof *numbered, lowest_first);
    json_t *list = json_array(), *named = list_named_tokens(settings);
    json_t *is_named = index_by_spelling(named);
    for (size_t i = 0; i < count; i++) {
        json_t *token = numbered[i].token;
        list_token(list, token, json_object_get(is_named, settings_spelling(token)),
                   tokens == by_id);
        json_decref(token);
    }
    json_array_extend(list, named);
    json_decref(is_named);
    json_decref(named);
    free(numbered);
    return list;
}

static bool have_same_flags(const json_t *a, const json_t *b) {
    bool same = true;
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        same &= json_is_true(json_object_get(a, flags[i])) ==
                json_is_true(json_object_get(b, flags[i]));
    return same;
}

static json_int_t find_in_model(const json_t *listed, const Vocabulary *taken,
                                const char *spelling) {
    const json_t *id = json_object_get(listed, spelling);
    return id ? json_integer_value(id) : vocabulary_find(taken, slice_of(spelling));
}

json_t *settings_add_tokens(json_t *file, const Vocabulary *taken, const json_t *tokens) {
    if (!json_object_get(file, "added_tokens"))
        json_object_set_new(file, "added_tokens", json_array());
    json_t *entries = json_object_get(file, "added_tokens"), *entry, *token;
    json_t *present = index_by_spelling(entries), *changed = json_object();
    const json_t *vocabulary = json_object_get(json_object_get(file, "model"), "vocab");
    json_int_t next_id = (json_int_t)json_object_size(vocabulary) + taken->count;
    const char *spelling;
    json_object_foreach(present, spelling, entry) {
        next_id += find_in_model(vocabulary, taken, spelling) == NO_TOKEN;
    }
    size_t index;
    json_array_foreach(tokens, index, token) {
        spelling = settings_spelling(token);
        entry = json_object_get(present, spelling);
        bool overrides = json_is_true(json_object_get(token, "overrides"));
        if (!spelling || (entry && (!overrides || have_same_flags(entry, token))))
            continue;
        if (!entry) {
            json_int_t id = find_in_model(vocabulary, taken, spelling);
            entry = json_added_token(spelling, id != NO_TOKEN ? id : next_id++, true);
            json_object_set_new(present, spelling, entry);
            json_array_append(entries, entry);
        }
        copy_flags(entry, token);
        char *id = string_format("%lld", json_integer_value(json_object_get(entry, "id")));
        json_object_set(changed, id, entry);
        free(id);
    }
    json_decref(present);
    return changed;
}

// The token that `key` names, and its id, if `flag` asks for it around each text.
static const char *find_framing(const json_t *file, const json_t *settings, const char *flag,
                                const char *key, int32_t *id) {
    const char *spelling = settings_spelling(json_object_get(settings, key));
    json_t *entries = index_by_spelling(json_object_get(file, "added_tokens"));
    *id = (int32_t)json_integer_value(json_object_get(json_object_get(entries, spelling), "id"));
    json_decref(entries);
    return json_is_true(json_object_get(settings, flag)) ? spelling : NULL;
}

json_t *settings_describe_gpt2(const json_t *settings, json_t *model) {
    json_t *filled = json_pack("{ss ss}", "bos_token", END_OF_TEXT, "eos_token", END_OF_TEXT);
    json_object_update(filled, (json_t *)settings);
    bool adds_space = json_is_true(json_object_get(filled, "add_prefix_space"));
    json_t *file = json_pack("{ss s[] so so sO}", "version", "1.0", "added_tokens", "pre_tokenizer",
                             json_byte_level_step(adds_space, true), "decoder",
                             json_byte_level_step(adds_space, true), "model", model);
    json_t *tokens = settings_list_tokens(filled);
    json_decref(settings_add_tokens(file, &(Vocabulary){0}, tokens));
    int32_t bos_id, eos_id;
    const char *bos = find_framing(file, filled, "add_bos_token", "bos_token", &bos_id);
    const char *eos = find_framing(file, filled, "add_eos_token", "eos_token", &eos_id);
    json_object_set_new(file, "post_processor", json_frame_step(bos, bos_id, eos, eos_id));
    json_decref(tokens);
    json_decref(filled);
    return json_as_text(file);
}
