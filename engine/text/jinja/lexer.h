/* A template's source to tokens. White-space control, comments and raw blocks end here. */
#pragma once

#include "engine/text/jinja/value.h"

enum lexeme_kind {
    LEXEME_END,
    LEXEME_TEXT,
    LEXEME_PRINT_START,
    LEXEME_PRINT_END,
    LEXEME_TAG_START,
    LEXEME_TAG_END,
    LEXEME_NAME,
    LEXEME_SYMBOL,
    LEXEME_STRING,
    LEXEME_NUMBER,
};

struct lexeme {
    enum lexeme_kind kind;
    unsigned line;
    struct string spelling;
    struct value value; /* of a string or a number */
};

/* `source` has LF line ends. The array ends with a LEXEME_END. */
const struct lexeme *lex_template(struct runtime *rt, struct string source);
