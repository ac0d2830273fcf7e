/* What the files that build rules share. */
#pragma once

#include "engine/text/answer/rules.h"

/* rules.c. The last gives the texts that neither hold `anywhere` nor start with `at_start`. */
uint32_t rules_any_text(struct grammar *grammar);
uint32_t rules_text_without(struct grammar *grammar, uint32_t anywhere, uint32_t at_start);
uint32_t rules_thinking_text(struct grammar *grammar, const struct answer_form *form);

/* call_rules.c. The first is for one function's arguments in a dialect, and leaves `*rule` as it
 * is unless they are enforced. The second gives each style's run of calls, from its `open` to its
 * end. */
MUST_CHECK bool call_rules_arguments(const struct json_rules *json, const json_t *function,
                                     const struct answer_demands *demands, uint32_t *rule,
                                     struct error *err);
MUST_CHECK bool call_rules_build(const struct json_rules *json, const struct call_format *format,
                                 const struct answer_demands *demands, uint32_t runs[MAX_STYLES],
                                 struct error *err);
bool call_rules_enforce(const json_t *function, const struct answer_demands *demands);

static inline const char *function_name(const json_t *function) {
    return json_string_value(json_object_get(function, "name"));
}

/* harmony_rules.c */
MUST_CHECK bool harmony_answer_rule(const struct json_rules *json, const struct answer_form *form,
                                    const struct answer_demands *demands, uint32_t *rule,
                                    struct error *err);
uint32_t harmony_thinking_so_far(struct grammar *grammar, const struct answer_form *form);
