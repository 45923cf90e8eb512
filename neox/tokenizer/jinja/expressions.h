// Parses expressions by recursive descent, with Jinja's precedence.
#ifndef NEOX_TOKENIZER_JINJA_EXPRESSIONS_H
#define NEOX_TOKENIZER_JINJA_EXPRESSIONS_H

#include "tokenizer/jinja/lexer.h"
#include "tokenizer/jinja/tree.h"

typedef struct {
    Sandbox *box;
    const Lexeme *next;
} Parser;

// `text` is a name or a symbol.
bool parser_sees(const Parser *parser, const char *text);
bool parser_accept(Parser *parser, const char *text);
void parser_expect(Parser *parser, const char *text);
Slice parser_take_name(Parser *parser);

Expression *expression_new(Parser *parser, ExpressionKind kind, Expression *left);

Expression *parse_expression(Parser *parser);
Expression *parse_disjunction(Parser *parser);               // stops before an `if`
Expression *parse_filter(Parser *parser, Expression *input); // after the bar

// One element, or with commas a tuple of them.
Expression *parse_tuple(Parser *parser, Expression *(*parse_element)(Parser *));

#endif
