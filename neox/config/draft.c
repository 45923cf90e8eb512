#include "config/draft.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/log.h"
#include "base/utf8.h"

enum {
    MAX_PROBLEMS = 50,
    PROBLEM_CAPACITY = 2048,
};

void *config_keep(Config *config, void *block) {
    struct ConfigRecord *record = config->record;
    record->blocks = array_make_space(record->blocks, record->block_count, sizeof(void *));
    record->blocks[record->block_count++] = block;
    return block;
}

bool draft_is_full(const Draft *draft) {
    return draft->problem_count >= MAX_PROBLEMS;
}

void draft_problem(Draft *draft, const char *format, ...) {
    if (draft_is_full(draft))
        return;
    char problem[PROBLEM_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    text_printf(&draft->problems, "%s%s", draft->problem_count++ ? "\n  " : "", problem);
}

void draft_reject(Draft *draft, const char *key, const char *format, ...) {
    char advice[PROBLEM_CAPACITY];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(advice, sizeof advice, format, arguments);
    va_end(arguments);

    size_t index = key_index(key);
    const char *where = draft->config->record->origins[index].where;
    const char *fallback = config_keys[index].fallback;
    const char *source = draft->config->record->origins[index].source;
    if (draft->given[index] && source)
        draft_problem(draft, "%s: %s makes %s %s; %s", where, source, key,
                      excerpt_node(draft->given[index]).text, advice);
    else if (draft->given[index])
        draft_problem(draft, "%s: %s is %s; %s", where, key, excerpt_node(draft->given[index]).text,
                      advice);
    else
        draft_problem(draft, "%s: %s is %s%s; %s", draft->name, key,
                      fallback ? fallback : "missing", fallback ? " by default" : "", advice);
    draft->invalid[index] = true;
}

void draft_note_no_effect(Draft *draft, const char *name) {
    text_printf(&draft->without_effect, "%s%s", draft->without_effect.length ? ", " : "", name);
}

bool draft_close(Draft *draft, Error *error) {
    int count = draft->problem_count;
    if (draft_is_full(draft))
        error_set(error, ERROR_INPUT, "the config has too many problems; the first %d:\n  %s",
                  count, draft->problems.data);
    else if (count > 1)
        error_set(error, ERROR_INPUT, "the config has %d problems:\n  %s", count,
                  draft->problems.data);
    else if (count == 1)
        error_set(error, ERROR_INPUT, "%s", draft->problems.data);
    else if (draft->without_effect.length && draft->is_stored)
        log_notice("%s: no effect here: %s", draft->name, draft->without_effect.data);
    else if (draft->without_effect.length)
        log_notice("no effect here: %s", draft->without_effect.data);
    for (size_t i = 0; i < CONFIG_KEY_COUNT; i++)
        tree_free(&draft->supplied[i]);
    text_free(&draft->problems);
    text_free(&draft->without_effect);
    return count == 0;
}

Excerpt excerpt_text(const char *text) {
    Excerpt excerpt = {{0}};
    size_t length = strnlen(text, sizeof excerpt.text - sizeof "...");
    while (length > 0 && is_trail_byte(text[length])) // not in the middle of a character
        length--;
    for (size_t i = 0; i < length; i++)
        excerpt.text[i] = (unsigned char)text[i] < ' ' || text[i] == 0x7F ? '?' : text[i];
    if (text[length])
        memcpy(excerpt.text + length, "...", sizeof "...");
    return excerpt;
}

Excerpt excerpt_node(const Node *node) {
    Text text = {0};
    node_print(node, &text);
    Excerpt excerpt = excerpt_text(text.length ? text.data : "empty");
    text_free(&text);
    return excerpt;
}
