/* GBNF, llama.cpp's notation for grammars. docs/reference/schemas.md describes it. */
#pragma once

#include "engine/grammar/grammar.h"
#include "engine/grammar/lexicon.h"

/* Adds the text's rules, and gives the one named `root`. The lexicon has the tokens that the text
 * may name. An error gives the line and column, if it has a place. */
MUST_CHECK bool gbnf_rule(struct grammar *grammar, const char *text, size_t size,
                          const struct lexicon *lexicon, uint32_t *rule, struct error *err);
