#include "tokenizer/jinja/expressions.h"

static bool lexeme_is(const Lexeme *lexeme, const char *text) {
    return (lexeme->kind == LEXEME_NAME || lexeme->kind == LEXEME_SYMBOL) &&
           slice_is(lexeme->text, text);
}

bool parser_sees(const Parser *parser, const char *text) {
    return lexeme_is(parser->next, text);
}

static const Lexeme *take(Parser *parser) {
    parser->box->line = parser->next->line;
    return parser->next++;
}

_Noreturn static void fail_expecting(Parser *parser, const char *expected) {
    Slice found = take(parser)->text;
    sandbox_fail(parser->box, "expected %s, not %.*s", expected, SLICE_SHOWN(found));
}

bool parser_accept(Parser *parser, const char *text) {
    return parser_sees(parser, text) && take(parser);
}

void parser_expect(Parser *parser, const char *text) {
    if (!parser_accept(parser, text))
        fail_expecting(parser, text);
}

Slice parser_take_name(Parser *parser) {
    if (parser->next->kind != LEXEME_NAME)
        fail_expecting(parser, "a name");
    return take(parser)->text;
}

Expression *expression_new(Parser *parser, ExpressionKind kind, Expression *left) {
    Expression *node = sandbox_new(parser->box, sizeof *node);
    *node = (Expression){.kind = kind, .line = parser->box->line, .left = left};
    return node;
}

static Expression *literal(Parser *parser, Value value) {
    Expression *node = expression_new(parser, EXPRESSION_LITERAL, NULL);
    node->value = value;
    return node;
}

// Elements up to `closer`, with commas between them and perhaps after the last.
static Expression *parse_list(Parser *parser, Expression *(*parse_element)(Parser *),
                              const char *closer) {
    Expression *first = NULL, **place = &first;
    while (!parser_accept(parser, closer)) {
        for (*place = parse_element(parser); *place;)
            place = &(*place)->next;
        if (!parser_sees(parser, closer))
            parser_expect(parser, ",");
    }
    return first;
}

static Expression *parse_pair(Parser *parser) {
    Expression *key = parse_expression(parser);
    parser_expect(parser, ":");
    key->next = parse_expression(parser);
    return key;
}

static Expression *parse_argument(Parser *parser) {
    Expression *node = NULL;
    if (parser_accept(parser, "*")) {
        node = expression_new(parser, ARGUMENT_STAR, NULL);
    } else if (parser_accept(parser, "**")) {
        node = expression_new(parser, ARGUMENT_DOUBLE_STAR, NULL);
    } else if (parser->next->kind == LEXEME_NAME && lexeme_is(parser->next + 1, "=")) {
        node = expression_new(parser, ARGUMENT_NAMED, NULL);
        node->name = parser_take_name(parser);
        take(parser);
    } else {
        return parse_expression(parser);
    }
    node->left = parse_expression(parser);
    return node;
}

static Expression *parse_name(Parser *parser) {
    Slice name = parser_take_name(parser);
    bool is_true = slice_is(name, "true") || slice_is(name, "True");
    if (is_true || slice_is(name, "false") || slice_is(name, "False"))
        return literal(parser, value_boolean(is_true));
    if (slice_is(name, "none") || slice_is(name, "None"))
        return literal(parser, NONE);
    Expression *node = expression_new(parser, EXPRESSION_NAME, NULL);
    node->name = name;
    return node;
}

static Expression *parse_literal(Parser *parser) {
    Value value = take(parser)->value;
    while (value.kind == KIND_STRING && parser->next->value.kind == KIND_STRING)
        value = operator_apply(parser->box, OPERATOR_ADD, value, take(parser)->value);
    return literal(parser, value);
}

static Expression *parse_primary(Parser *parser) {
    if (parser->next->kind == LEXEME_NAME)
        return parse_name(parser);
    if (parser->next->kind == LEXEME_LITERAL)
        return parse_literal(parser);
    Expression *node;
    if (parser_accept(parser, "(")) {
        node = parser_sees(parser, ")") ? expression_new(parser, EXPRESSION_TUPLE, NULL)
                                        : parse_tuple(parser, parse_expression);
        parser_expect(parser, ")");
    } else if (parser_accept(parser, "[")) {
        node = expression_new(parser, EXPRESSION_LIST, NULL);
        node->items = parse_list(parser, parse_expression, "]");
    } else if (parser_accept(parser, "{")) {
        node = expression_new(parser, EXPRESSION_DICT, NULL);
        node->items = parse_list(parser, parse_pair, "}");
    } else {
        fail_expecting(parser, "an expression");
    }
    return node;
}

static Expression *parse_bound(Parser *parser) {
    return parser_sees(parser, ":") || parser_sees(parser, "]") ? literal(parser, NONE)
                                                                : parse_expression(parser);
}

static Expression *parse_subscript(Parser *parser, Expression *left) {
    Expression *node = expression_new(parser, EXPRESSION_ITEM, left);
    Expression *first = parse_bound(parser);
    if (parser_accept(parser, ":")) {
        node->kind = EXPRESSION_SLICE;
        node->items = first;
        first->next = parse_bound(parser);
        first->next->next =
            parser_accept(parser, ":") ? parse_bound(parser) : literal(parser, NONE);
    } else {
        node->right = first;
    }
    parser_expect(parser, "]");
    return node;
}

static Expression *parse_attribute(Parser *parser, Expression *left) {
    bool is_index = parser->next->value.kind == KIND_INTEGER;
    Expression *node =
        expression_new(parser, is_index ? EXPRESSION_ITEM : EXPRESSION_ATTRIBUTE, left);
    if (is_index)
        node->right = parse_literal(parser);
    else
        node->name = parser_take_name(parser);
    return node;
}

static Expression *parse_postfix(Parser *parser, Expression *node) {
    for (;;) {
        if (parser_accept(parser, ".")) {
            node = parse_attribute(parser, node);
        } else if (parser_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (parser_accept(parser, "(")) {
            node = expression_new(parser, EXPRESSION_CALL, node);
            node->items = parse_list(parser, parse_argument, ")");
        } else {
            return node;
        }
    }
}

Expression *parse_filter(Parser *parser, Expression *input) {
    Expression *node = expression_new(parser, EXPRESSION_FILTER, input);
    node->name = parser_take_name(parser);
    if (parser_accept(parser, "("))
        node->items = parse_list(parser, parse_argument, ")");
    return node;
}

// A test's one argument needs no brackets.
static bool sees_bare_argument(const Parser *parser) {
    if (parser->next->kind == LEXEME_NAME)
        return !parser_sees(parser, "else") && !parser_sees(parser, "or") &&
               !parser_sees(parser, "and");
    return parser->next->kind == LEXEME_LITERAL || parser_sees(parser, "[") ||
           parser_sees(parser, "{");
}

static Expression *parse_test(Parser *parser, Expression *subject) {
    bool is_negated = parser_accept(parser, "not");
    Expression *node = expression_new(parser, EXPRESSION_TEST, subject);
    node->name = parser_take_name(parser);
    if (parser_accept(parser, "("))
        node->items = parse_list(parser, parse_argument, ")");
    else if (sees_bare_argument(parser))
        node->items = parse_postfix(parser, parse_primary(parser));
    return is_negated ? expression_new(parser, EXPRESSION_NOT, node) : node;
}

static Expression *parse_signed(Parser *parser) {
    Expression *node;
    bool is_negative = parser_accept(parser, "-");
    sandbox_enter(parser->box);
    if (is_negative || parser_accept(parser, "+")) {
        node = expression_new(parser, EXPRESSION_SIGN, parse_signed(parser));
        node->value = value_integer(is_negative ? -1 : 1);
    } else {
        node = parse_postfix(parser, parse_primary(parser));
    }
    sandbox_leave(parser->box);
    return node;
}

static Expression *parse_filtered(Parser *parser) {
    for (Expression *node = parse_signed(parser);;) {
        if (parser_accept(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else
            return node;
    }
}

typedef enum {
    LEVEL_COMPARISON,
    LEVEL_SUM,
    LEVEL_CONCATENATION,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_COUNT,
} Level;

static bool accept_operator(Parser *parser, Level level, Operator *operation) {
    static const struct {
        const char *text;
        Level level;
        Operator operation;
    } operators[] = {
        {"==", LEVEL_COMPARISON, OPERATOR_EQUAL},
        {"!=", LEVEL_COMPARISON, OPERATOR_UNEQUAL},
        {"<", LEVEL_COMPARISON, OPERATOR_LESS},
        {"<=", LEVEL_COMPARISON, OPERATOR_AT_MOST},
        {">", LEVEL_COMPARISON, OPERATOR_GREATER},
        {">=", LEVEL_COMPARISON, OPERATOR_AT_LEAST},
        {"in", LEVEL_COMPARISON, OPERATOR_IN},
        {"not", LEVEL_COMPARISON, OPERATOR_NOT_IN},
        {"+", LEVEL_SUM, OPERATOR_ADD},
        {"-", LEVEL_SUM, OPERATOR_SUBTRACT},
        {"~", LEVEL_CONCATENATION, OPERATOR_CONCATENATE},
        {"*", LEVEL_PRODUCT, OPERATOR_MULTIPLY},
        {"/", LEVEL_PRODUCT, OPERATOR_DIVIDE},
        {"//", LEVEL_PRODUCT, OPERATOR_FLOOR_DIVIDE},
        {"%", LEVEL_PRODUCT, OPERATOR_MODULO},
        {"**", LEVEL_POWER, OPERATOR_POWER},
    };
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (operators[i].level == level && parser_accept(parser, operators[i].text)) {
            *operation = operators[i].operation;
            if (*operation == OPERATOR_NOT_IN)
                parser_expect(parser, "in");
            return true;
        }
    }
    return false;
}

static Expression *parse_arithmetic(Parser *parser, Level level) {
    if (level == LEVEL_COUNT)
        return parse_filtered(parser);
    Expression *node = parse_arithmetic(parser, level + 1);
    for (Operator operation; accept_operator(parser, level, &operation);) {
        node = expression_new(parser, EXPRESSION_BINARY, node);
        node->operation = operation;
        node->right = parse_arithmetic(parser, level + 1);
    }
    return node;
}

static Expression *parse_comparison(Parser *parser) {
    Expression *left = parse_arithmetic(parser, LEVEL_SUM), *links = NULL, **place = &links;
    for (Operator operation; accept_operator(parser, LEVEL_COMPARISON, &operation);) {
        Expression *link = *place = expression_new(parser, EXPRESSION_BINARY, NULL);
        link->operation = operation;
        link->right = parse_arithmetic(parser, LEVEL_SUM);
        place = &link->next;
    }
    if (!links)
        return left;
    Expression *node = expression_new(parser, EXPRESSION_COMPARISON, left);
    node->items = links;
    return node;
}

static Expression *parse_negation(Parser *parser) {
    sandbox_enter(parser->box);
    Expression *node = parser_accept(parser, "not")
                           ? expression_new(parser, EXPRESSION_NOT, parse_negation(parser))
                           : parse_comparison(parser);
    sandbox_leave(parser->box);
    return node;
}

static Expression *parse_logic(Parser *parser, const char *word, ExpressionKind kind,
                               Expression *(*parse_operand)(Parser *)) {
    Expression *node = parse_operand(parser);
    while (parser_accept(parser, word)) {
        node = expression_new(parser, kind, node);
        node->right = parse_operand(parser);
    }
    return node;
}

static Expression *parse_conjunction(Parser *parser) {
    return parse_logic(parser, "and", EXPRESSION_AND, parse_negation);
}

Expression *parse_disjunction(Parser *parser) {
    return parse_logic(parser, "or", EXPRESSION_OR, parse_conjunction);
}

Expression *parse_expression(Parser *parser) {
    sandbox_enter(parser->box);
    Expression *node = parse_disjunction(parser);
    while (parser_accept(parser, "if")) {
        node = expression_new(parser, EXPRESSION_CONDITIONAL, node);
        node->condition = parse_disjunction(parser);
        node->right = parser_accept(parser, "else") ? parse_expression(parser) : NULL;
    }
    sandbox_leave(parser->box);
    return node;
}

Expression *parse_tuple(Parser *parser, Expression *(*parse_element)(Parser *)) {
    Expression *last = parse_element(parser);
    if (!parser_sees(parser, ","))
        return last;
    Expression *tuple = expression_new(parser, EXPRESSION_TUPLE, NULL);
    tuple->items = last;
    while (parser_accept(parser, ",") && !parser_sees(parser, ")") && !parser_sees(parser, "%}") &&
           !parser_sees(parser, "}}"))
        last = last->next = parse_element(parser);
    return tuple;
}
