// Finds the node that each key is given. Our files may not overlap, imported ones may agree with
// them, and overrides replace.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/memory.h"
#include "config/import/import.h"

// The file or stored object being merged. An override has none.
typedef struct {
    const Node *root;
    const char *name;
    bool is_import;
} Document;

static const char *locate(Draft *draft, const Document *document, const Node *node) {
    if (!document)
        return COMMAND_LINE;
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

static void warn_repeated(const char *name, const char *where, const char *earlier) {
    log_warning("%s: %s replaces its earlier value at %s", where, name, earlier);
}

static void forget_map(Draft *draft, const char *map) {
    for (size_t i = 0; i < CONFIG_KEY_COUNT; i++) {
        if (key_is_within(&config_keys[i], map)) {
            draft->given[i] = NULL;
            draft->conflicts[i] = NULL;
        }
    }
}

static void assign_key(Draft *draft, const Key *key, const Node *node, const char *where,
                       bool is_override) {
    size_t index = (size_t)(key - config_keys);
    Origin *origin = &draft->config->record->origins[index];
    if (!is_override && draft->given[index] && !values_agree(key, draft->given[index], node))
        warn_repeated(key->name, where, origin->where);
    draft->given[index] = node;
    draft->conflicts[index] = NULL;
    *origin = (Origin){where};
}

static void import_key(Draft *draft, const Key *key, const Node *node, const char *where) {
    size_t index = (size_t)(key - config_keys);
    Origin *origin = &draft->config->record->origins[index];
    const Node *earlier = draft->given[index];
    const char *source = string_ends_with(key->name, node->key) ? NULL : node->key;
    if (earlier && earlier->kind != NODE_NULL && key->status == KEY_WORKS) {
        if (values_agree(key, earlier, node))
            return;
        draft->conflicts[index] = config_keep(
            draft->config,
            string_format("%s: %s%s%s %s%s, but it is %s at %s; remove one, or choose with --set "
                          "%s=VALUE",
                          where, source ? source : "", source ? " makes " : "", key->name,
                          source ? "" : "is ", excerpt_node(node).text, excerpt_node(earlier).text,
                          origin->where, key->name));
    }
    draft->given[index] = node;
    *origin = (Origin){where};
    if (source)
        origin->source = config_keep(draft->config, string_format("%s", source));
}

// `curriculum_learning: false` stands for a map with `enabled: false`. NULL for anything else.
static const Key *switch_set_off(const char *map, const Node *node) {
    bool is_on;
    if (node->kind != NODE_SCALAR || !parse_bool(node->text, &is_on) || is_on)
        return NULL;
    char *name = full_name(map, "enabled");
    const Key *key = key_find(name);
    free(name);
    return key;
}

bool merge_is_feature_off(const char *map, const Node *node) {
    bool is_on = true;
    parse_bool(node_child(node, "enabled")->text, &is_on);
    return feature_has_map(map) && (!is_on || (!node->count && !node->text[0]));
}

// `is_idle` within the map of a feature that is off, where nothing is a mistake.
static void assign(Draft *draft, const Document *document, const char *name, const Node *node,
                   bool is_idle) {
    const char *where = locate(draft, document, node);
    const Key *key = key_find(name) ? key_find(name) : switch_set_off(name, node);
    bool is_import = document && document->is_import;
    if (is_import && (key || key_find_within(name)) &&
        (node->kind == NODE_NULL || strcasecmp(node->text, "auto") == 0))
        return;
    if (key && is_import) {
        import_key(draft, key, node, where);
    } else if (key) {
        assign_key(draft, key, node, where, !document);
        if (!strchr(key->name, '.') && strcmp(key->name, name) != 0)
            log_notice("%s: %s is now called %s", where, name, key->name);
    } else if (is_idle && (!key_find_within(name) || node->kind != NODE_MAP)) {
        draft_note_no_effect(draft, name);
    } else if (!key_find_within(name)) {
        report_unknown(draft, name, node, where);
    } else if (node->kind == NODE_MAP) {
        NODE_FOR_EACH(child, node) {
            if (draft_is_full(draft))
                break;
            char *child_name = full_name(name, child->key);
            assign(draft, document, child_name, child, is_idle || merge_is_feature_off(name, node));
            free(child_name);
        }
    } else if (node->kind != NODE_NULL && !merge_is_feature_off(name, node)) {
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
            assign(draft, &document, key, entry, false);
        free(key);
    }
    return true;
}

void merge_override(Draft *draft, const char *key, const Node *value) {
    char *name = full_name("", key);
    forget_map(draft, name);
    assign(draft, NULL, name, value, false);
    free(name);
}

void merge_report_conflicts(Draft *draft) {
    for (size_t i = 0; i < CONFIG_KEY_COUNT; i++)
        if (draft->conflicts[i])
            draft_problem(draft, "%s", draft->conflicts[i]);
}

const char *import_where(const Import *import, const Node *node) {
    return locate(import->draft, &(Document){import->root, import->path}, node);
}

void import_node(const Import *import, const char *key, const Node *node) {
    if (draft_is_full(import->draft))
        return;
    char *name = full_name("", key);
    assign(import->draft, &(Document){import->root, import->path, true}, name, node, false);
    free(name);
}

void import_text(const Import *import, const char *key, const Node *source, const char *format,
                 ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    va_end(arguments);
    Config *config = import->draft->config;
    Node *node = config_keep(config, memory_new(1, sizeof *node));
    *node = (Node){NODE_SCALAR, source->line, source->key, config_keep(config, text)};
    import_node(import, key, node);
}

void import_reject(const Import *import, const Node *node, const char *format, ...) {
    char advice[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(advice, sizeof advice, format, arguments);
    va_end(arguments);
    draft_problem(import->draft, "%s: %s is %s; %s", import_where(import, node),
                  excerpt_text(node->key).text, excerpt_node(node).text, advice);
}
