/* Sets of characters, and how a JSON string spells them. */
#pragma once

#include "engine/grammar/grammar.h"

enum { LAST_CHARACTER = 0x10FFFF };

struct character_range {
    uint32_t least, most;
};

/* Turns a buffer of ranges into those of all other characters. */
void characters_invert(struct buffer *ranges);

/* One of them, in UTF-8. Unless it `is_raw`, it is escaped if JSON demands that. */
uint32_t characters_rule(struct grammar *grammar, const struct character_range *ranges,
                         size_t count, bool is_raw);
uint32_t characters_any(struct grammar *grammar, bool is_raw);
