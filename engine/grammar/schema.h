/* A JSON Schema as a rule. All that the rule of a strict schema matches is valid, but it does not
 * match all that is valid: docs/reference/schemas.md says what it leaves out. */
#pragma once

#include "engine/grammar/json_rules.h"

enum json_types {
    TYPE_NULL = 1 << 0,
    TYPE_BOOLEAN = 1 << 1,
    TYPE_INTEGER = 1 << 2,
    TYPE_FRACTION = 1 << 3,
    TYPE_STRING = 1 << 4,
    TYPE_ARRAY = 1 << 5,
    TYPE_OBJECT = 1 << 6,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = (1 << 7) - 1,
};

struct schema_options {
    bool only_objects; /* the schema's other types are left out */
    bool is_strict;    /* a keyword that cannot be enforced is an error, and is not passed over */
};

/* An error names the keyword, and where it is. */
MUST_CHECK bool schema_rule(const struct json_rules *json, json_t *schema,
                            struct schema_options options, uint32_t *rule, struct error *err);

/* Removes the keywords that are null, at any depth, unless null is a value that they can have. */
void schema_drop_nulls(json_t *schema);

/* From the name of each member that an object's schema lists, and from "" for all others, to the
 * types that it may have. NULL if memory runs out. The grammar only counts the work. */
json_t *schema_member_types(struct grammar *grammar, json_t *schema);
