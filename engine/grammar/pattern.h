/* The regular expressions of JSON Schema. */
#pragma once

#include "engine/grammar/json_rules.h"

/* The inside of a string in which the pattern is found. If some of the pattern cannot be enforced,
 * this fails, but still gives a rule that matches those strings and more. */
MUST_CHECK bool pattern_rule(const struct json_rules *json, const char *pattern, size_t size,
                             uint32_t *rule, struct error *err);
