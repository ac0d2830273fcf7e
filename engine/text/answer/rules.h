/* The grammar of a whole answer: its thinking, and then calls, JSON or free text. */
#pragma once

#include "engine/grammar/constraint.h"
#include "engine/grammar/json_rules.h"
#include "engine/text/answer/form.h"

struct answer_demands {
    json_t *functions; /* an array of those that may be called, or NULL */
    bool needs_call;   /* their parameters are then enforced, as those of a strict one always are */
    bool may_repeat;   /* calls */
    bool bars_trigger; /* where no function may be called */
    bool allows_text;
    uint32_t content; /* the rule of an enforced format, or RULE_NOTHING */
    bool may_think, bars_thinking;
    bool thinks_once;
};

/* Gives the form its `tool_names`. */
MUST_CHECK bool answer_rule(const struct json_rules *json, struct answer_form *form,
                            const struct answer_demands *demands, uint32_t *rule,
                            struct error *err);

/* The form knows its start, and its tools if it has any. The optional message goes before the
 * marker that closes the thinking. Clear the budget even if this fails. */
MUST_CHECK bool thinking_budget_init(struct thinking_budget *budget, const struct answer_form *form,
                                     const struct tokenizer *tokenizer, size_t n_tokens,
                                     const char *message, struct error *err);
void thinking_budget_clear(struct thinking_budget *budget); /* also one that is `{0}` */
