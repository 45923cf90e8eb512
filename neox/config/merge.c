// Finds the node that each key is given. Files may not overlap; overrides replace.
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "config/draft.h"

// The file or stored object being merged. An override has none.
typedef struct {
    const Node *root;
    const char *name;
} Document;

static const char *locate(Draft *draft, const Document *document, const Node *node) {
    if (!document)
        return "command line";
    return config_keep(draft->config, node->line
                                          ? string_format("%s:%d", document->name, node->line)
                                          : string_format("%s", document->name));
}

// "MAP.KEY", with underscores for dashes. The caller frees it.
static char *full_name(const char *map, const char *key) {
    char *name = string_format("%s%s%s", map, map[0] ? "." : "", excerpt_text(key).text);
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
    return name;
}

static void report_unknown(Draft *draft, const char *name, const Node *node, const char *where) {
    if (draft->is_stored) {
        draft_note_no_effect(draft, name);
        return;
    }
    const char *nearest = key_nearest(name);
    if (node->kind == NODE_NULL && strchr(name, ':'))
        draft_problem(draft, "%s: unknown key %s; put a space after the colon", where, name);
    else if (nearest)
        draft_problem(draft, "%s: unknown key %s (set to %s); did you mean %s?", where, name,
                      excerpt_node(node).text, nearest);
    else
        draft_problem(draft, "%s: unknown key %s (set to %s); docs/config-keys.md lists the keys",
                      where, name, excerpt_node(node).text);
}

static bool nodes_agree(const Node *first, const Node *second) {
    bool agree = first->count == second->count && strcmp(first->text, second->text) == 0;
    for (size_t i = 0; agree && i < first->count; i++)
        agree = nodes_agree(&first->children[i], &second->children[i]);
    return agree;
}

static void warn_repeated(const char *name, const char *where, const char *earlier) {
    log_warning("%s: %s replaces its earlier value at %s", where, name, earlier);
}

static void forget_map(Draft *draft, const char *map) {
    for (size_t i = 0; i < CONFIG_KEY_COUNT; i++)
        if (key_is_within(&config_keys[i], map))
            draft->given[i] = NULL;
}

static void assign(Draft *draft, const Document *document, const char *name, const Node *node) {
    const char *where = locate(draft, document, node);
    const Key *key = key_find(name);
    if (key) {
        size_t index = (size_t)(key - config_keys);
        Origin *origin = &draft->config->record->origins[index];
        if (document && draft->given[index] && !nodes_agree(draft->given[index], node))
            warn_repeated(key->name, where, origin->where);
        if (!strchr(key->name, '.') && strcmp(key->name, name) != 0)
            log_notice("%s: %s is now called %s", where, name, key->name);
        draft->given[index] = node;
        origin->where = where;
    } else if (!key_find_within(name)) {
        report_unknown(draft, name, node, where);
    } else if (node->kind == NODE_MAP) {
        NODE_FOR_EACH(child, node) {
            if (draft_is_full(draft))
                break;
            char *child_name = full_name(name, child->key);
            assign(draft, document, child_name, child);
            free(child_name);
        }
    } else if (node->kind != NODE_NULL) {
        draft_problem(draft, "%s: %s is %s; give a map of keys, such as %s", where, name,
                      excerpt_node(node).text, key_find_within(name)->name);
    }
}

// Only top-level keys merge, so whichever file sets any part of a map holds all of it. False if
// another file was first.
static bool claim(Draft *draft, const Document *document, const char *name, const Node *node) {
    const Key *key = key_find(name) ? key_find(name) : key_find_within(name);
    if (!key)
        return true;
    char *top = string_format("%.*s", (int)strcspn(key->name, "."), key->name);
    const Key *first_nested = key_find_within(top);
    Claim *held = &draft->claims[(first_nested ? first_nested : key) - config_keys];
    const char *where = locate(draft, document, node);

    bool is_free = !held->root || held->root == document->root;
    bool writes_map = first_nested && strcmp(name, top) == 0;
    if (!is_free) {
        draft_problem(draft, "%s: %s is also set at %s; remove one, or override it with --set",
                      where, top, held->where);
    } else if (writes_map && held->wrote_map) {
        warn_repeated(top, where, held->where);
        forget_map(draft, top);
    } else if (writes_map || !held->root) {
        *held = (Claim){document->root, where, writes_map};
    }
    free(top);
    return is_free;
}

bool merge_document(Draft *draft, const Node *root, const char *name) {
    Document document = {root, name};
    if (root->kind == NODE_SCALAR || root->kind == NODE_LIST) {
        draft_problem(draft, "%s: a config is a map with a `key: value` on each line, not %s",
                      locate(draft, &document, root), excerpt_node(root).text);
        return false;
    }
    NODE_FOR_EACH(entry, root) {
        if (draft_is_full(draft))
            break;
        char *key = full_name("", entry->key);
        if (claim(draft, &document, key, entry))
            assign(draft, &document, key, entry);
        free(key);
    }
    return true;
}

void merge_override(Draft *draft, const char *key, const Node *value) {
    char *name = full_name("", key);
    forget_map(draft, name);
    assign(draft, NULL, name, value);
    free(name);
}
