// Writes a JSON Schema, from which editors offer keys, choices and help. It is a guide only: the
// loader also takes dashes, quoted numbers and any letter case, so unknown keys are let through.
#include <stdlib.h>
#include <string.h>

#include "config/generator/generator.h"

// Adds a property under its dotted name, making the maps that lead to it.
static void add_property(json_t *parent, const char *name, json_t *property) {
    json_t *properties = json_object_get(parent, "properties");
    const char *dot = strchr(name, '.');
    if (!dot) {
        json_object_set_new(properties, name, property);
        return;
    }
    char *head = string_format("%.*s", (int)(dot - name), name);
    if (!json_object_get(properties, head))
        json_object_set_new(properties, head, json_pack("{s{}}", "properties"));
    add_property(json_object_get(properties, head), dot + 1, property);
    free(head);
}

static json_t *describe_choices(const Node *set) {
    json_t *names = json_pack("[n]");
    NODE_FOR_EACH(choice, node_child(set, "works"))
        json_array_append_new(names, json_string(choice->text));
    NODE_FOR_EACH(synonym, node_child(set, "synonyms"))
        json_array_append_new(names, json_string(synonym->key));
    return json_pack("{so}", "enum", names);
}

static json_t *describe_scalar(const Node *key) {
    static const char *const types[][2] = {
        {"bool", "boolean"}, {"int", "integer"}, {"float", "number"}, {"text", "string"}};
    static const char *const bounds[][2] = {{"min", "minimum"},
                                            {"max", "maximum"},

                                            {"above", "exclusiveMinimum"},
                                            {"below", "exclusiveMaximum"}};
    json_t *element = json_object();
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (key_has(key, "type", types[i][0]))
            json_object_set_new(element, "type", json_pack("[ss]", types[i][1], "null"));
    for (size_t i = 0; i < COUNT_OF(bounds); i++)
        if (node_text(key, bounds[i][0]))
            json_object_set_new(element, bounds[i][1],
                                json_real(strtod(node_text(key, bounds[i][0]), NULL)));
    return element;
}

static json_t *describe_key(const Schema *schema, const Node *key) {
    const Node *set = key_choices(schema, key);
    json_t *property;
    if (key_has(key, "shape", "per_layer"))
        property = json_pack("{s[ss]}", "type", "array", "null");
    else
        property = set->count ? describe_choices(set) : describe_scalar(key);
    if (key_has(key, "shape", "list") || key_has(key, "shape", "pair"))
        property = json_pack("{s[ss]so}", "type", "array", "null", "items", property);

    Text help = {0};
    text_printf(&help, "%s", node_text(key, "help"));
    if (node_child(key, "default")->kind != NODE_NULL) {
        text_printf(&help, " Default: ");
        node_print(node_child(key, "default"), &help);
    }
    json_object_set_new(property, "description", json_string(help.data));
    text_free(&help);
    return property;
}

static json_t *describe_status(const char *status, const char *detail) {
    return json_pack("{ss+}", "description", status, detail);
}

void write_json_schema(const Schema *schema, Text *out) {
    json_t *root = json_pack("{sssssss{}}", "$schema", "http://json-schema.org/draft-07/schema#",
                             "title", "neox config", "type", "object", "properties");
    NODE_FOR_EACH(group, schema->groups)
        NODE_FOR_EACH(key, group)
            add_property(root, key->key, describe_key(schema, key));
    NODE_FOR_EACH(reason, schema->no_effect)
        NODE_FOR_EACH(key, reason)
            add_property(root, key->text, describe_status("No effect here. ", reason->key));
    NODE_FOR_EACH(feature, schema->unsupported)
        NODE_FOR_EACH(key, feature)
            add_property(root, key->key, describe_status("Not supported: ", feature->key));
    char *json = json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    text_printf(out, "%s\n", json);
    free(json);
    json_decref(root);
}
