#include "engine/text/jinja/parser.h"

struct node *parser_node(struct parser *parser, enum node_kind kind) {
    return RUNTIME_NEW(parser->rt, struct node, .kind = kind, .line = parser->rt->line);
}

const struct lexeme *parser_take(struct parser *parser) {
    parser->rt->line = parser->next->line;
    return parser->next->kind == LEXEME_END ? parser->next : parser->next++;
}

void parser_reject(struct parser *parser, const char *expected) {
    const struct lexeme *found = parser_take(parser);
    runtime_raise(parser->rt, "expected %s, but found '%s'", expected,
                  string_show(parser->rt, found->spelling));
}

bool parser_sees(const struct parser *parser, const char *word) {
    const struct lexeme *next = parser->next;
    return (next->kind == LEXEME_NAME || next->kind == LEXEME_SYMBOL) &&
           string_is(next->spelling, word);
}

bool parser_accept(struct parser *parser, const char *word) {
    const bool is_there = parser_sees(parser, word);
    if (is_there)
        parser_take(parser);
    return is_there;
}

void parser_expect(struct parser *parser, const char *word) {
    if (parser_accept(parser, word))
        return;
    struct writer quoted = {.rt = parser->rt};
    write_printf(&quoted, 0, "'%s'", word);
    parser_reject(parser, string_show(parser->rt, writer_string(&quoted)));
}

struct string parser_expect_name(struct parser *parser) {
    if (parser->next->kind != LEXEME_NAME)
        parser_reject(parser, "a name");
    return parser_take(parser)->spelling;
}
