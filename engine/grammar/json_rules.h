/* JSON's syntax as rules. White space is short, so that a model cannot get lost in it. */
#pragma once

#include <jansson.h>

#include "engine/grammar/grammar.h"

struct json_rules {
    struct grammar *grammar;
    uint32_t space, comma, colon; /* the last two with their spaces */
    uint32_t character, characters;
    uint32_t string, number, object, value;
};

struct json_rules json_rules_add(struct grammar *grammar);

uint32_t json_rules_quoted(const struct json_rules *json, uint32_t inside);
uint32_t json_rules_literal(const struct json_rules *json, const json_t *value);
uint32_t json_rules_key(const struct json_rules *json, const char *name); /* with its colon */

/* From `least` to `most` items with commas between them, but at least one. */
uint32_t json_rules_list(const struct json_rules *json, uint32_t item, uint32_t least,
                         uint32_t most);
/* `brackets` is "[]" or "{}". */
uint32_t json_rules_enclose(const struct json_rules *json, const char *brackets, uint32_t inside,
                            bool may_be_empty);
