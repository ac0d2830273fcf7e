/* A JSON Schema as a rule. All that the rule matches is valid, but it does not match all that is
 * valid: docs/schemas.md says what it leaves out. */
#pragma once

#include "engine/grammar/json_rules.h"

/* With `only_objects`, the schema's other types are left out. An error names the keyword that
 * cannot be enforced, and where it is. */
MUST_CHECK bool schema_rule(const struct json_rules *json, json_t *schema, bool only_objects,
                            uint32_t *rule, struct error *err);
