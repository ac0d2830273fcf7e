/* The text between the parts of a call, with the freedom that a model has in writing it.
 *
 * A spelling is a string whose bytes stand for themselves, but for the operators below. The parser
 * and the grammar both interpret it, so they cannot disagree about a format. */
#pragma once

#include "engine/grammar/grammar.h"

#define ONE_OF "\1" /* alternatives, up to END_OF; the longest that matches is taken */
#define OR "\2"
#define END_OF "\3"
#define GAP "\4"    /* any white space, or none */
#define LINES "\5"  /* up to two line feeds */
#define WORD "\6"   /* an id, or a name that is repeated */
#define DIGITS "\7" /* the number of a call */
#define OPTIONAL(spelling) ONE_OF spelling OR END_OF

static inline bool spelling_is_operator(char byte) {
    return (unsigned char)byte <= (unsigned char)*DIGITS;
}

static inline bool spelling_is_space(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

struct match {
    size_t size;
    bool is_whole; /* the text starts with the spelling, in `size` bytes */
    bool may_grow; /* more text could change the result */
};

struct match spelling_match(const char *spelling, const char *text, size_t size);

/* What a model may write: gaps are short, so that it cannot get lost in one. NULL matches nothing.
 */
uint32_t spelling_rule(struct grammar *grammar, const char *spelling);
/* All that the parser would take for it. */
uint32_t spelling_wide_rule(struct grammar *grammar, const char *spelling);

/* Appends a template's own text, with the freedom of JSON or that of tags in its white space. */
void spelling_loosen(struct buffer *out, const char *text, size_t size, bool is_json);
