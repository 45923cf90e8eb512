#include "tokenizer/jinja/execute.h"

#include "base/array.h"
#include "tokenizer/jinja/evaluate.h"
#include "tokenizer/jinja_runtime/call.h"
#include "tokenizer/jinja_runtime/print.h"

// Where statements run, and what they write to.
typedef struct {
    Sandbox *box;
    Scope *scope;
    Builder *text;
    bool is_captured; // `text` is not the output's
    JinjaOutput *output;
} Frame;

typedef enum {
    FLOW_NEXT,
    FLOW_BREAK,
    FLOW_CONTINUE,
} Flow;

static Flow run_block(Frame frame, const Statement *node);

static Frame with_new_scope(Frame frame) {
    frame.scope = scope_new(frame.box, frame.scope);
    return frame;
}

static Frame capturing(Frame frame, Builder *text) {
    frame.text = text;
    frame.is_captured = true;
    return with_new_scope(frame);
}

static void assign(Frame frame, const Expression *target, Value value) {
    Sandbox *box = frame.box;
    if (target->kind == EXPRESSION_ATTRIBUTE) {
        Value owner = value_of(box, frame.scope, target->left);
        if (owner.kind != KIND_NAMESPACE)
            value_mismatch(box, owner, "a namespace to set an attribute of");
        dict_set(box, owner.dict, value_string(target->name), value);
    } else if (target->kind == EXPRESSION_TUPLE) {
        const List *items = value_items(box, value);
        const Expression *part = target->items;
        size_t count = 0;
        for (; part && count < items->count; part = part->next)
            assign(frame, part, items->items[count++]);
        if (part || count < items->count)
            sandbox_fail(box, "too %s values to unpack", part ? "few" : "many");
    } else {
        dict_set(box, &frame.scope->variables, value_string(target->name), value);
    }
}

static bool holds(Frame frame, const Expression *condition) {
    return value_is_true(value_of(frame.box, frame.scope, condition));
}

typedef struct {
    Loop loop; // first, so that a pointer to it is one to the whole
    Frame frame;
    const Statement *node;
    const List *source;
    size_t tried;
} ForLoop;

static bool loop_reaches(Loop *loop, size_t index) {
    ForLoop *whole = (ForLoop *)loop;
    while (loop->items.count <= index && whole->tried < whole->source->count) {
        Value item = whole->source->items[whole->tried++];
        Frame frame = whole->frame;
        if (whole->node->condition) {
            assign(frame = with_new_scope(frame), whole->node->target, item);
            item = value_of(frame.box, frame.scope, whole->node->target); // Jinja packs it again
        }
        if (!whole->node->condition || holds(frame, whole->node->condition))
            list_add(frame.box, &loop->items, item);
    }
    return index < loop->items.count;
}

static Flow run_for(Frame frame, const Statement *node) {
    Sandbox *box = frame.box;
    ForLoop *whole = sandbox_new(box, sizeof *whole);
    *whole = (ForLoop){
        .loop.reaches = loop_reaches,
        .frame = frame,
        .node = node,
        .source = value_items(box, value_of(box, frame.scope, node->value)),
    };
    Loop *loop = &whole->loop;
    bool has_finished_turn = false; // which is what Jinja's `else` goes by
    Flow flow = FLOW_NEXT;
    for (size_t i = 0; flow != FLOW_BREAK && loop_reaches(loop, i); i++) {
        Frame turn = with_new_scope(frame);
        loop->index = i;
        box->line = node->line;
        assign(turn, node->target, loop->items.items[i]);
        dict_set(box, &turn.scope->variables, value_string(slice_of("loop")),
                 (Value){KIND_LOOP, .loop = loop});
        flow = run_block(turn, node->body);
        has_finished_turn |= flow == FLOW_NEXT;
    }
    return has_finished_turn ? FLOW_NEXT : run_block(with_new_scope(frame), node->otherwise);
}

typedef struct {
    Function function; // first, likewise
    Frame frame;
    const Statement *node;
} Macro;

static Value call_macro(Sandbox *box, const Call *call) {
    const Macro *macro = (const Macro *)call->function;
    Builder text = {box};
    Frame frame = capturing(macro->frame, &text);
    size_t count = 0, named_count = 0;
    for (const Expression *name = macro->node->value; name; name = name->next, count++) {
        const Value *given = count < call->positional.count
                                 ? &call->positional.items[count]
                                 : dict_find(box, &call->named, value_string(name->name));
        named_count += given && count >= call->positional.count;
        assign(frame, name, given ? *given : value_undefined(name->name));
        if (!given && name->left)
            assign(frame, name, value_of(box, frame.scope, name->left));
    }
    if (call->positional.count > count || named_count < call->named.keys.count)
        sandbox_fail(box, "the macro '%.*s' does not take all of these arguments",
                     SLICE_SHOWN(macro->node->target->name));
    run_block(frame, macro->node->body);
    return value_string(builder_text(&text));
}

static void define_macro(Frame frame, const Statement *node) {
    Macro *macro = sandbox_new(frame.box, sizeof *macro);
    *macro = (Macro){{"macro", call_macro}, frame, node};
    assign(frame, node->target, (Value){KIND_FUNCTION, .function = &macro->function});
}

static Flow run_capture(Frame frame, const Statement *node) {
    Builder text = {frame.box};
    Frame inner = capturing(frame, &text);
    Flow flow = run_block(inner, node->body);
    if (flow != FLOW_NEXT)
        return flow;
    Value value =
        evaluate_filters(frame.box, inner.scope, node->value, value_string(builder_text(&text)));
    if (node->target)
        assign(frame, node->target, value);
    else
        builder_add(frame.text, value_as_text(frame.box, value));
    return FLOW_NEXT;
}

static void run_generation(Frame frame, const Statement *node) {
    Builder text = {frame.box};
    run_block(capturing(frame, &text), node->body);
    Span mark = {(int64_t)frame.text->length, (int64_t)(frame.text->length + text.length)};
    builder_add(frame.text, builder_text(&text));
    JinjaOutput *output = frame.output;
    output->has_lost_marks |= frame.is_captured;
    if (frame.is_captured)
        return;
    output->marks = array_make_space(output->marks, output->mark_count, sizeof mark);
    output->marks[output->mark_count++] = mark;
}

static Flow run_statement(Frame frame, const Statement *node) {
    Sandbox *box = frame.box;
    box->line = node->line;
    switch (node->kind) {
    case STATEMENT_PRINT:
        builder_add(frame.text, print_str(box, value_of(box, frame.scope, node->value)));
        break;
    case STATEMENT_IF:
        return run_block(frame, holds(frame, node->condition) ? node->body : node->otherwise);
    case STATEMENT_FOR:
        return run_for(frame, node);
    case STATEMENT_SET:
        assign(frame, node->target, value_of(box, frame.scope, node->value));
        break;
    case STATEMENT_CAPTURE:
        return run_capture(frame, node);
    case STATEMENT_MACRO:
        define_macro(frame, node);
        break;
    case STATEMENT_GENERATION:
        run_generation(frame, node);
        break;
    case STATEMENT_BREAK:
        return FLOW_BREAK;
    case STATEMENT_CONTINUE:
        return FLOW_CONTINUE;
    }
    return FLOW_NEXT;
}

static Flow run_block(Frame frame, const Statement *node) {
    Flow flow = FLOW_NEXT;
    sandbox_enter(frame.box);
    for (; node && flow == FLOW_NEXT; node = node->next)
        flow = run_statement(frame, node);
    sandbox_leave(frame.box);
    return flow;
}

void execute_template(Sandbox *box, const Statement *body, const Dict *variables,
                      JinjaOutput *output) {
    Builder text = {box};
    Scope scope = {*variables};
    run_block((Frame){.box = box, .scope = &scope, .text = &text, .output = output}, body);
    text_append_slice(&output->text, builder_text(&text));
}
