// The tree is built from libyaml's events, not by yaml_parser_load, so that a document is refused
// when it passes a limit rather than after all of it has been read.
#include "config/tree.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

#include "base/array.h"
#include "base/file.h"

enum {
    MAX_FILE_BYTES = 4 << 20,
    MAX_TREE_BYTES = 32 << 20,
    MAX_DEPTH = 32,
    MAX_ANCHORS = 1000,
};

typedef struct {
    yaml_parser_t parser;
    yaml_event_t event; // the one being read
    const char *source; // ends in a zero byte
    size_t source_length;
    Node anchors; // a map from each anchor's name to a copy of its node
    size_t tree_bytes;
    int line; // where an error is
    Error *error;
} Reader;

static char *copy_string(const char *string) {
    return string_format("%s", string);
}

static Node *add_child(Node *parent) {
    parent->children = array_make_space(parent->children, parent->count, sizeof(Node));
    parent->children[parent->count] = (Node){0};
    return &parent->children[parent->count++];
}

static bool start_node(Reader *reader, Node *node, NodeKind kind, const char *text, int depth) {
    if (depth > MAX_DEPTH)
        return fail_input(reader->error, "lists and maps are nested more than %d deep", MAX_DEPTH);
    reader->tree_bytes += sizeof *node + strlen(text) + (node->key ? strlen(node->key) : 0);
    if (reader->tree_bytes > MAX_TREE_BYTES)
        return fail_input(reader->error, "with its aliases expanded, the document exceeds %s",
                          label_bytes(MAX_TREE_BYTES).text);
    node->kind = kind;
    node->text = copy_string(text);
    node->line = node->line ? node->line : reader->line;
    return true;
}

static bool copy_node(Reader *reader, const Node *original, Node *node, int depth) {
    if (!start_node(reader, node, original->kind, original->text, depth))
        return false;
    NODE_FOR_EACH(child, original) {
        Node *copy = add_child(node);
        copy->key = child->key ? copy_string(child->key) : NULL;
        if (!copy_node(reader, child, copy, depth + 1))
            return false;
    }
    return true;
}

// The line, up to the one in error, on which `bytes` last start; 0 if there is none.
static int last_line_with(const Reader *reader, const char *bytes) {
    int line = 1, found = 0;
    for (size_t i = 0; i < reader->source_length && line <= reader->line; i++) {
        if (string_starts_with(reader->source + i, bytes))
            found = line;
        line += reader->source[i] == '\n';
    }
    return found;
}

static bool fail_syntax(Reader *reader) {
    const yaml_parser_t *parser = &reader->parser;
    const char *problem = parser->problem ? parser->problem : "out of memory";
    if (parser->error == YAML_READER_ERROR) {
        reader->line = 1;
        for (size_t i = 0; i < parser->problem_offset && i < reader->source_length; i++)
            reader->line += reader->source[i] == '\n';
        return fail_input(reader->error, "%s; save the file as UTF-8 text", problem);
    }
    reader->line = (int)parser->problem_mark.line + 1;
    if (strstr(problem, "character") && last_line_with(reader, "\t") == reader->line)
        return fail_input(reader->error, "YAML does not allow a tab here; indent with spaces");
    if (last_line_with(reader, "```") == reader->line)
        return fail_input(reader->error, "this is a Markdown fence; remove the ``` lines");
    int comment = (int)max_i64(last_line_with(reader, " // "), last_line_with(reader, "\t// "));
    if (comment || string_starts_with(reader->source, "//"))
        return fail_input(reader->error,
                          "invalid YAML: %s; line %d has //, but comments start with #", problem,
                          comment ? comment : 1);
    int pasted = last_line_with(reader, ":\u00A0");
    if (pasted)
        return fail_input(reader->error,
                          "invalid YAML: %s; line %d has a no-break space after a colon, which "
                          "must be a plain one",
                          problem, pasted);
    if (!parser->context)
        return fail_input(reader->error, "invalid YAML: %s; check indentation and quotes", problem);
    return fail_input(reader->error, "invalid YAML: %s %s from line %zu; check %s", problem,
                      parser->context, parser->context_mark.line + 1,
                      strstr(parser->context, "flow") ? "for a missing comma or bracket"
                                                      : "indentation and quotes");
}

static bool advance(Reader *reader) {
    yaml_event_delete(&reader->event);
    if (!yaml_parser_parse(&reader->parser, &reader->event))
        return fail_syntax(reader);
    reader->line = (int)reader->event.start_mark.line + 1;
    return true;
}

static bool read_node(Reader *reader, Node *node, int depth);

static bool read_alias(Reader *reader, Node *node, int depth) {
    const char *name = (const char *)reader->event.data.alias.anchor;
    for (size_t i = reader->anchors.count; i-- > 0;)
        if (strcmp(reader->anchors.children[i].key, name) == 0)
            return copy_node(reader, &reader->anchors.children[i], node, depth);
    return fail_input(reader->error, "the alias *%s follows no complete anchor &%s", name, name);
}

static bool read_scalar(Reader *reader, Node *node, int depth) {
    const char *text = (const char *)reader->event.data.scalar.value;
    if (strlen(text) != reader->event.data.scalar.length)
        return fail_input(reader->error, "a value holds a zero byte; remove it");
    bool is_null = reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
                   (!text[0] || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0 ||
                    strcmp(text, "None") == 0);
    return start_node(reader, node, is_null ? NODE_NULL : NODE_SCALAR, text, depth);
}

static bool read_key(Reader *reader, Node *entry) {
    if (reader->event.type != YAML_SCALAR_EVENT)
        return fail_input(reader->error, "a key must be a name, not a list, map or alias");
    entry->key = copy_string((const char *)reader->event.data.scalar.value);
    entry->line = reader->line;
    if (strcmp(entry->key, "<<") == 0)
        return fail_input(reader->error, "merge keys (<<) are not supported; write the keys out");
    return advance(reader);
}

static bool read_collection(Reader *reader, Node *node, NodeKind kind, int depth) {
    if (!start_node(reader, node, kind, "", depth))
        return false;
    while (advance(reader)) {
        yaml_event_type_t type = reader->event.type;
        if (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT)
            return true;
        Node *child = add_child(node);
        if ((kind == NODE_MAP && !read_key(reader, child)) || !read_node(reader, child, depth + 1))
            return false;
    }
    return false;
}

static bool remember_anchor(Reader *reader, const char *name, const Node *node) {
    if (reader->anchors.count == MAX_ANCHORS)
        return fail_input(reader->error, "there are more than %d anchors", MAX_ANCHORS);
    Node *anchor = add_child(&reader->anchors);
    anchor->key = copy_string(name);
    return copy_node(reader, node, anchor, 0);
}

// Reads the node that starts at the current event, and stops on its last event.
static bool read_node(Reader *reader, Node *node, int depth) {
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader, node, depth);

    // Scalar, sequence and mapping events all start with these two members.
    const char *tag = (const char *)event->data.scalar.tag;
    const char *anchor = (const char *)event->data.scalar.anchor;
    if (tag && (!string_starts_with(tag, "tag:yaml.org,2002:") || strstr(tag, "binary")))
        return fail_input(reader->error, "the tag %s is not supported; write the value out", tag);

    char *name = anchor ? copy_string(anchor) : NULL;
    NodeKind kind = event->type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    bool ok = event->type == YAML_SCALAR_EVENT ? read_scalar(reader, node, depth)
                                               : read_collection(reader, node, kind, depth);
    ok = ok && (!name || remember_anchor(reader, name, node));
    free(name);
    return ok;
}

// Empty documents, as a stray "---" makes, are passed over.
static bool read_stream(Reader *reader, Node *root) {
    while (advance(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return root->text || start_node(reader, root, NODE_NULL, "", 0);
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        if (!advance(reader))
            return false;
        const yaml_event_t *event = &reader->event;
        if (event->type == YAML_SCALAR_EVENT && event->start_mark.index == event->end_mark.index)
            continue;
        if (root->text)
            return fail_input(reader->error, "a second document starts here; remove the `---`");
        if (!read_node(reader, root, 0))
            return false;
    }
    return false;
}

static bool parse(const char *source, size_t length, const char *name, Node *root, Error *error) {
    Reader reader = {.source = source, .source_length = length, .error = error};
    *root = (Node){0};
    if (!yaml_parser_initialize(&reader.parser))
        return fail_run(error, "not enough memory to read %s", name);
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)source, length);
    bool ok = read_stream(&reader, root) || fail_within(error, "%s:%d", name, reader.line);
    tree_free(&reader.anchors);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return ok;
}

bool tree_parse(const char *yaml, const char *name, Node *root, Error *error) {
    return parse(yaml, strlen(yaml), name, root, error);
}

bool tree_read(const char *path, Node *root, Error *error) {
    Text contents = {0};
    *root = (Node){0};
    bool ok = file_read(path, MAX_FILE_BYTES, &contents, error) &&
              parse(contents.data ? contents.data : "", contents.length, path, root, error);
    text_free(&contents);
    return ok;
}

static bool convert_json(Reader *reader, json_t *json, Node *node, int depth) {
    if (json_is_string(json))
        return start_node(reader, node, NODE_SCALAR, json_string_value(json), depth);
    if (!json || json_is_null(json))
        return start_node(reader, node, NODE_NULL, "null", depth);
    if (!json_is_array(json) && !json_is_object(json)) {
        char text[64] = {0};
        json_dumpb(json, text, sizeof text - 1, JSON_ENCODE_ANY);
        return start_node(reader, node, NODE_SCALAR, text, depth);
    }
    bool ok = start_node(reader, node, json_is_array(json) ? NODE_LIST : NODE_MAP, "", depth);
    for (size_t i = 0; ok && i < json_array_size(json); i++)
        ok = convert_json(reader, json_array_get(json, i), add_child(node), depth + 1);
    for (void *at = json_object_iter(json); ok && at; at = json_object_iter_next(json, at)) {
        Node *child = add_child(node);
        child->key = copy_string(json_object_iter_key(at));
        ok = convert_json(reader, json_object_iter_value(at), child, depth + 1);
    }
    return ok;
}

bool tree_from_json(const json_t *json, const char *name, Node *root, Error *error) {
    Reader reader = {.error = error};
    *root = (Node){0};
    // Jansson's iterators take no const, but change nothing.
    return convert_json(&reader, (json_t *)json, root, 0) || fail_within(error, "%s", name);
}

void tree_free(Node *root) {
    for (size_t i = 0; i < root->count; i++)
        tree_free(&root->children[i]);
    free(root->children);
    free(root->key);
    free(root->text);
    *root = (Node){0};
}

const Node *node_child(const Node *map, const char *key) {
    static const Node absent = {.kind = NODE_NULL, .text = ""};
    NODE_FOR_EACH(child, map)
        if (child->key && strcmp(child->key, key) == 0)
            return child;
    return &absent;
}

const char *node_text(const Node *map, const char *key) {
    const Node *child = node_child(map, key);
    return child->kind == NODE_SCALAR ? child->text : NULL;
}

void yaml_append_quoted(Text *yaml, const char *text) {
    text_printf(yaml, "'");
    for (; *text; text++)
        text_printf(yaml, *text == '\'' ? "'%c" : "%c", *text);
    text_printf(yaml, "'");
}

void node_print(const Node *node, Text *text) {
    if (node->kind == NODE_NULL || node->kind == NODE_SCALAR) {
        text_printf(text, "%s", node->kind == NODE_NULL && !node->text[0] ? "null" : node->text);
        return;
    }
    text_printf(text, node->kind == NODE_MAP ? "{" : "[");
    NODE_FOR_EACH(child, node) {
        text_printf(text, "%s", child == node->children ? "" : ", ");
        if (child->key)
            text_printf(text, "%s: ", child->key);
        node_print(child, text);
    }
    text_printf(text, node->kind == NODE_MAP ? "}" : "]");
}
