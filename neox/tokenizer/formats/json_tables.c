#include "tokenizer/formats/json_tables.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/json.h"
#include "base/utf8.h"

typedef struct {
    const char *at;
    const char *copied; // to the rest, up to here
    Text strings;       // those read since it was cleared, end to end
    JsonTables *tables;
    Vocabulary *vocabulary;
} Scanner;

static bool is_next(Scanner *scanner, char wanted) {
    const char *at = scanner->at;
    while (*at == ' ' || *at == '\n' || *at == '\t' || *at == '\r')
        at++;
    scanner->at = at;
    return *at == wanted;
}

static bool take(Scanner *scanner, char wanted) {
    bool is_there = is_next(scanner, wanted);
    scanner->at += is_there;
    return is_there;
}

static bool append_unescaped(Text *text, Slice quoted) {
    json_t *string = json_loadb(quoted.data, quoted.length, JSON_DECODE_ANY, NULL);
    if (!string)
        return false;
    text_append_slice(text, slice_of_json(string));
    json_decref(string);
    return true;
}

static bool take_string(Scanner *scanner) {
    if (!take(scanner, '"'))
        return false;
    const char *begin = scanner->at, *end = begin;
    bool has_escapes = false;
    for (; *end != '"'; end++) {
        if (*end == '\\') {
            has_escapes = true;
            end++;
        }
        if ((uint8_t)*end < ' ')
            return false;
    }
    scanner->at = end + 1;
    size_t length = (size_t)(end - begin);
    if (has_escapes)
        return append_unescaped(&scanner->strings, (Slice){begin - 1, length + 2});
    text_append(&scanner->strings, begin, length);
    return true;
}

// Whatever else a number may have, such as a fraction, is then found in place of a comma.
static bool take_id(Scanner *scanner, int64_t *id) {
    *id = 0;
    if (take(scanner, '0'))
        return true;
    while (*scanner->at >= '0' && *scanner->at <= '9' && *id < VOCABULARY_LIMIT)
        *id = 10 * *id + (*scanner->at++ - '0');
    return *id > 0;
}

static bool take_token(Scanner *scanner) {
    int64_t id;
    Error ignored;
    return take_string(scanner) && take(scanner, ':') && take_id(scanner, &id) &&
           vocabulary_add(scanner->vocabulary, slice_of_text(&scanner->strings), id, TOKEN_ORDINARY,
                          &ignored);
}

// Both leave a merge's two tokens joined, and give the length of the first.
static bool take_listed_pair(Scanner *scanner, size_t *cut) {
    bool has_first = take_string(scanner);
    *cut = scanner->strings.length;
    return has_first && take(scanner, ',') && take_string(scanner) && take(scanner, ']');
}

static bool take_spaced_pair(Scanner *scanner, size_t *cut) {
    Text *line = &scanner->strings;
    char *space = take_string(scanner) ? strchr(line->data, ' ') : NULL;
    if (!space || strchr(space + 1, ' ') || string_starts_with(line->data, "#version"))
        return false;
    *cut = (size_t)(space - line->data);
    memmove(space, space + 1, line->length-- - *cut);
    return true;
}

// As a rule each merge makes the token after the one before's, which saves a visit to the table.
static int32_t find_result(const Scanner *scanner, Slice joined) {
    const JsonTables *tables = scanner->tables;
    const Vocabulary *vocabulary = scanner->vocabulary;
    int32_t next = tables->merge_count ? tables->merges[tables->merge_count - 1].result + 1 : 0;
    bool is_it = vocabulary_kind(vocabulary, next) != TOKEN_ABSENT &&
                 slice_equals(vocabulary_spelling(vocabulary, next), joined);
    return is_it ? next : vocabulary_find(vocabulary, joined);
}

static bool take_merge(Scanner *scanner) {
    size_t cut;
    if (!(take(scanner, '[') ? take_listed_pair : take_spaced_pair)(scanner, &cut))
        return false;
    Slice joined = slice_of_text(&scanner->strings);
    const Vocabulary *vocabulary = scanner->vocabulary;
    Merge merge = {.left = vocabulary_find(vocabulary, slice_between(joined, 0, cut)),
                   .right = vocabulary_find(vocabulary, slice_between(joined, cut, joined.length)),
                   .result = find_result(scanner, joined)};
    JsonTables *tables = scanner->tables;
    tables->merges = array_make_space(tables->merges, tables->merge_count, sizeof merge);
    tables->merges[tables->merge_count++] = merge;
    return cut > 0 && cut < joined.length && merge.left != NO_TOKEN && merge.right != NO_TOKEN &&
           merge.result != NO_TOKEN;
}

// Of the table, the rest gets only the brackets.
static bool take_table(Scanner *scanner, const char *brackets, bool (*take_entry)(Scanner *)) {
    if (!take(scanner, brackets[0]))
        return false;
    text_append(&scanner->tables->rest, scanner->copied, (size_t)(scanner->at - scanner->copied));
    for (bool goes_on = !is_next(scanner, brackets[1]); goes_on; goes_on = take(scanner, ',')) {
        scanner->strings.length = 0;
        if (!take_entry(scanner))
            return false;
    }
    scanner->copied = scanner->at;
    return take(scanner, brackets[1]);
}

// Follows only the brackets and the keys. Of two equal keys the last would count, so each of the
// three must come once.
static bool take_tables(Scanner *scanner) {
    int depth = 0, models = 0, vocabularies = 0, merge_lists = 0;
    bool is_in_model = false, ok = true;
    while (ok && !is_next(scanner, '\0')) {
        if (*scanner->at != '"') {
            char mark = *scanner->at++;
            depth += (mark == '{' || mark == '[') - (mark == '}' || mark == ']');
            continue;
        }
        scanner->strings.length = 0;
        ok = take_string(scanner);
        if (!ok || !take(scanner, ':'))
            continue;
        Slice key = slice_of_text(&scanner->strings);
        if (depth == 1)
            models += is_in_model = slice_is(key, "model");
        else if (depth == 2 && is_in_model && slice_is(key, "vocab"))
            ok = ++vocabularies == 1 && take_table(scanner, "{}", take_token);
        else if (depth == 2 && is_in_model && slice_is(key, "merges"))
            ok = ++merge_lists == 1 && take_table(scanner, "[]", take_merge);
    }
    return ok && models == 1 && vocabularies == 1 && merge_lists == 1;
}

bool json_tables_take(JsonTables *tables, Vocabulary *vocabulary, Slice file) {
    *tables = (JsonTables){0};
    Scanner scanner = {
        .at = file.data, .copied = file.data, .tables = tables, .vocabulary = vocabulary};
    bool ok = utf8_valid_length(file.data, file.length) == file.length && take_tables(&scanner);
    text_free(&scanner.strings);
    if (ok) {
        text_append(&tables->rest, scanner.copied,
                    (size_t)(file.data + file.length - scanner.copied));
    } else {
        json_tables_free(tables);
        vocabulary_free(vocabulary);
    }
    return ok;
}

void json_tables_free(JsonTables *tables) {
    text_free(&tables->rest);
    free(tables->merges);
    *tables = (JsonTables){0};
}
