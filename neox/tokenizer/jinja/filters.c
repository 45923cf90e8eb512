// The filters that go through a value's items.
#include "tokenizer/jinja/builtins.h"
#include "tokenizer/jinja_runtime/access.h"
#include "tokenizer/jinja_runtime/operators.h"
#include "tokenizer/jinja_runtime/print.h"
#include "tokenizer/jinja_runtime/strings.h"

static Value to_list(Sandbox *box, const Call *call) {
    Value result = value_new(box, KIND_LIST);
    *result.list = *value_items(box, call->self);
    return result;
}

static Value to_pairs(Sandbox *box, const Call *call) {
    if (call->self.kind == KIND_UNDEFINED)
        return value_new(box, KIND_GENERATOR);
    if (call->self.kind != KIND_DICT)
        value_mismatch(box, call->self, "a dict");
    return dict_pairs(box, call->self.dict, KIND_GENERATOR);
}

static Value take_end(Sandbox *box, const Call *call) {
    const List *items = value_items(box, call->self);
    if (items->count == 0)
        return value_undefined(slice_of(call->function->name));
    return items->items[call->function->variant == SIDE_LEFT ? 0 : items->count - 1];
}

static Value reverse(Sandbox *box, const Call *call) {
    Kind kind = call->self.kind;
    Value result = access_slice(box, kind == KIND_STRING ? call->self : to_list(box, call), NONE,
                                NONE, value_integer(-1));
    if (kind != KIND_STRING && kind != KIND_GENERATOR)
        result.kind = KIND_GENERATOR;
    return result;
}

static Value join(Sandbox *box, const Call *call) {
    const List *items = value_items(box, call->self);
    Builder text = {box};
    for (size_t i = 0; i < items->count; i++) {
        if (i > 0 && call->arguments[0].kind != KIND_ABSENT)
            builder_add(&text, print_str(box, call->arguments[0]));
        builder_add(&text, print_str(box, access_path(box, items->items[i], call->arguments[1])));
    }
    return value_string(builder_text(&text));
}

static Value sum(Sandbox *box, const Call *call) {
    const List *items = value_items(box, call->self);
    Value total = value_or(call->arguments[1], value_integer(0));
    for (size_t i = 0; i < items->count; i++)
        total = operator_apply(box, OPERATOR_ADD, total,
                               access_path(box, items->items[i], call->arguments[0]));
    return total;
}

// What each item is sorted or told apart by.
static List list_keys(Sandbox *box, const List *items, Value path, Value is_case_sensitive) {
    if (path.kind == KIND_STRING && python_find(box, path.text, slice_of(",")) != NOT_FOUND)
        sandbox_refuse(box, "sorting by several attributes");
    List keys = {0};
    for (size_t i = 0; i < items->count; i++) {
        Value key = access_path(box, items->items[i], path);
        if (key.kind == KIND_STRING && !value_is_true(is_case_sensitive))
            key.text = python_change_case(box, key.text, CASE_LOWER);
        list_add(box, &keys, key);
    }
    return keys;
}

static Value sorted(Sandbox *box, const List *items, List keys, bool descending) {
    const size_t *order = value_sort(box, &keys, descending);
    Value result = value_new(box, KIND_LIST);
    for (size_t i = 0; i < items->count; i++)
        list_add(box, result.list, items->items[order[i]]);
    return result;
}

static Value sort(Sandbox *box, const Call *call) {
    const List *items = value_items(box, call->self);
    List keys = list_keys(box, items, call->arguments[2], call->arguments[1]);
    // Jinja wraps each key in a list, so equal keys need have no order.
    for (size_t i = 0; i < keys.count; i++) {
        Value key = value_new(box, KIND_LIST);
        list_add(box, key.list, keys.items[i]);
        keys.items[i] = key;
    }
    return sorted(box, items, keys, value_is_true(call->arguments[0]));
}

static Value sort_dict(Sandbox *box, const Call *call) {
    if (call->self.kind != KIND_DICT)
        value_mismatch(box, call->self, "a dict");
    Slice by = value_as_text(box, value_or(call->arguments[1], value_string(slice_of("key"))));
    if (!slice_is(by, "key") && !slice_is(by, "value"))
        sandbox_fail(box, "a dict is sorted by 'key' or by 'value'");
    const List *pairs = dict_pairs(box, call->self.dict, KIND_LIST).list;
    List keys = list_keys(box, pairs, value_integer(slice_is(by, "value")), call->arguments[0]);
    return sorted(box, pairs, keys, value_is_true(call->arguments[2]));
}

static Value extreme(Sandbox *box, const Call *call) {
    const List *items = value_items(box, call->self);
    List keys = list_keys(box, items, call->arguments[1], call->arguments[0]);
    size_t best = 0;
    for (size_t i = 1; i < keys.count; i++)
        if (value_is_true(operator_apply(box, (Operator)call->function->variant, keys.items[i],
                                         keys.items[best])))
            best = i;
    return keys.count > 0 ? items->items[best] : value_undefined(slice_of(call->function->name));
}

static Value unique(Sandbox *box, const Call *call) {
    const List *items = value_items(box, call->self);
    List keys = list_keys(box, items, call->arguments[1], call->arguments[0]);
    Dict *firsts = value_new(box, KIND_DICT).dict;
    for (size_t i = 0; i < keys.count; i++)
        if (!dict_find(box, firsts, keys.items[i]))
            dict_set(box, firsts, keys.items[i], items->items[i]);
    return (Value){KIND_GENERATOR, .list = &firsts->values};
}

// Calls the filter or test that argument `index` names, with the arguments after it.
static Value pass_on(Sandbox *box, const Call *call, size_t index, Value item,
                     const Function *(*find)(Sandbox *, Slice)) {
    const Value *name = &call->positional.items[index];
    Call inner = {
        .self = item,
        .positional = {.items = (Value *)name + 1, .count = call->positional.count - index - 1},
        .named = call->named,
    };
    return function_call(box, find(box, value_as_text(box, *name)), &inner);
}

static Value map_item(Sandbox *box, const Call *call, Value item) {
    if (call->positional.count > 0)
        return pass_on(box, call, 0, item, find_filter);
    const Value *path = dict_find(box, &call->named, value_string(slice_of("attribute")));
    const Value *fallback = dict_find(box, &call->named, value_string(slice_of("default")));
    if (!path)
        sandbox_fail(box, "map needs a filter or an attribute");
    item = access_path(box, item, *path);
    return item.kind == KIND_UNDEFINED && fallback && fallback->kind != KIND_NONE ? *fallback
                                                                                  : item;
}

static Value map(Sandbox *box, const Call *call) {
    Value result = value_new(box, KIND_GENERATOR);
    const List *items =
        value_items(box, value_is_true(call->self) ? call->self : value_new(box, KIND_LIST));
    for (size_t i = 0; i < items->count; i++)
        list_add(box, result.list, map_item(box, call, items->items[i]));
    return result;
}

enum {
    REJECTS = 1,
    BY_ATTRIBUTE = 2,
};

static Value select_items(Sandbox *box, const Call *call) {
    Value result = value_new(box, KIND_GENERATOR);
    if (!value_is_true(call->self))
        return result;
    bool rejects = call->function->variant & REJECTS;
    size_t test = call->function->variant & BY_ATTRIBUTE ? 1 : 0;
    if (call->positional.count < test)
        sandbox_fail(box, "%s needs an attribute", call->function->name);
    const List *items = value_items(box, call->self);
    for (size_t i = 0; i < items->count; i++) {
        Value value = access_path(box, items->items[i], test ? call->positional.items[0] : NONE);
        if (call->positional.count > test)
            value = pass_on(box, call, test, value, find_test);
        if (value_is_true(value) != rejects)
            list_add(box, result.list, items->items[i]);
    }
    return result;
}

static const Function filters[] = {
    {"list", to_list, ""},
    {"items", to_pairs, ""},
    {"first", take_end, "", SIDE_LEFT},
    {"last", take_end, "", SIDE_RIGHT},
    {"reverse", reverse, ""},
    {"join", join, "d? attribute?"},
    {"sum", sum, "attribute? start?"},
    {"sort", sort, "reverse? case_sensitive? attribute?"},
    {"dictsort", sort_dict, "case_sensitive? by? reverse?"},
    {"min", extreme, "case_sensitive? attribute?", OPERATOR_LESS},
    {"max", extreme, "case_sensitive? attribute?", OPERATOR_GREATER},
    {"unique", unique, "case_sensitive? attribute?"},
    {"map", map},
    {"select", select_items},
    {"reject", select_items, NULL, REJECTS},
    {"selectattr", select_items, NULL, BY_ATTRIBUTE},
    {"rejectattr", select_items, NULL, BY_ATTRIBUTE | REJECTS},
    {0},
};

const Function *find_filter(Sandbox *box, Slice name) {
    const Function *filter = function_find(box, scalar_filters, name);
    if (!filter && !(filter = function_find(box, filters, name)))
        sandbox_refuse(box, "the filter '%.*s'", SLICE_SHOWN(name));
    return filter;
}
