// A YAML or JSON document as a tree that remembers its lines.
//
// Scalars stay text: only the schema knows whether "010" is a number or a folder's name. Aliases
// are expanded, within limits that a hostile file reaches at once and a real one never does.
#ifndef NEOX_CONFIG_TREE_H
#define NEOX_CONFIG_TREE_H

#include <jansson.h>

#include "base/error.h"
#include "base/text.h"

typedef enum {
    NODE_NULL, // nothing, ~, null or None
    NODE_SCALAR,
    NODE_LIST,
    NODE_MAP,
} NodeKind;

typedef struct Node {
    NodeKind kind;
    int line;   // from 1; that of its key, if it has one. 0 if it came from Jansson
    char *key;  // if its parent is a map
    char *text; // as written; empty for a list or map
    struct Node *children;
    size_t count;
} Node;

#define NODE_FOR_EACH(child, parent)                                                               \
    for (const Node *(child) = (parent)->children;                                                 \
         (child) && (child) < (parent)->children + (parent)->count; (child)++)

// Each fills in a root that the caller frees, whatever they return. Errors start with "NAME:LINE".
bool tree_read(const char *path, Node *root, Error *error);
bool tree_parse(const char *yaml, const char *name, Node *root, Error *error);
bool tree_from_json(const json_t *json, const char *name, Node *root, Error *error);
void tree_free(Node *root);

const Node *node_child(const Node *map, const char *key); // a null node if there is none
const char *node_text(const Node *map, const char *key);  // NULL unless that child is a scalar

// Appends the text as a scalar that reads back the same, but for line breaks.
void yaml_append_quoted(Text *yaml, const char *text);

// Appends it on one line, in flow style, with no quotes.
void node_print(const Node *node, Text *text);

#endif
