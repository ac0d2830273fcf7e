/* A JSON Schema as a rule. All that the rule of a strict schema matches is valid, but it does not
 * match all that is valid: docs/reference/schemas.md says what it leaves out. */
#pragma once

#include "engine/grammar/json_rules.h"

struct schema_options {
    bool only_objects; /* the schema's other types are left out */
    bool is_strict;    /* a keyword that cannot be enforced is an error, and is not passed over */
};

/* An error names the keyword, and where it is. */
MUST_CHECK bool schema_rule(const struct json_rules *json, json_t *schema,
                            struct schema_options options, uint32_t *rule, struct error *err);

/* Removes the keywords that are null, at any depth, unless null is a value that they can have. */
void schema_drop_nulls(json_t *schema);
