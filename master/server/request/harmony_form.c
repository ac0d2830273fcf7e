/* The grammar of an answer in gpt-oss's channels (engine/text/answer/harmony.h). */
#include "engine/text/answer/harmony.h"
#include "kernels/numbers.h"
#include "master/server/request/parts.h"

static uint32_t channel(struct grammar *g, const char *name) {
    return SEQUENCE(g, grammar_text(g, HARMONY_CHANNEL), grammar_text(g, name));
}

/* The rest of a header whose message is JSON. */
static uint32_t before_json(struct grammar *g) {
    const uint32_t space = grammar_text(g, " "), gap = grammar_optional(g, space);
    const uint32_t lead =
        CHOICE(g, space, SEQUENCE(g, gap, grammar_text(g, HARMONY_CONSTRAIN), gap));
    return SEQUENCE(g, grammar_optional(g, SEQUENCE(g, lead, grammar_text(g, "json"))),
                    grammar_text(g, HARMONY_MESSAGE));
}

uint32_t harmony_call_rule(struct grammar *g, const char *name, uint32_t arguments) {
    const uint32_t to = SEQUENCE(g, grammar_text(g, " " HARMONY_FUNCTIONS), grammar_text(g, name));
    const uint32_t on = CHOICE(g, channel(g, "commentary"), channel(g, "analysis"));
    return SEQUENCE(g, CHOICE(g, SEQUENCE(g, to, on), SEQUENCE(g, on, to)), before_json(g),
                    arguments);
}

/* A message's text, its end and `then`. Other markers would let a new message start unchecked. */
static uint32_t text_before(struct grammar *g, uint32_t then, bool may_stop) {
    const struct branch markers[] = {
        {HARMONY_CHANNEL, RULE_NOTHING},
        {HARMONY_END, may_stop ? grammar_optional(g, then) : then},
        {HARMONY_START, RULE_NOTHING},
    };
    return grammar_until_any(g, markers, COUNT_OF(markers), may_stop);
}

/* Unless the model may choose between text and a call, it thinks only once: one that is denied the
 * channel it wants might otherwise think for ever. */
uint32_t harmony_answer_rule(struct grammar *g, const struct answer_form *form, uint32_t json,
                             uint32_t calls, bool allows_text, bool may_think) {
    const bool is_free = allows_text && calls != RULE_NOTHING;
    const uint32_t start = grammar_text(g, HARMONY_START "assistant");
    const uint32_t after_thinking = grammar_declare(g), next = SEQUENCE(g, start, after_thinking);
    const uint32_t thinking = text_before(g, next, false);
    const uint32_t text = allows_text ? text_before(g, is_free ? next : RULE_NOTHING, true) : json;
    const uint32_t message = grammar_text(g, HARMONY_MESSAGE);
    const uint32_t answer =
        CHOICE(g, calls, SEQUENCE(g, channel(g, "final"), before_json(g), text),
               is_free ? SEQUENCE(g, channel(g, "commentary"), message, text) : RULE_NOTHING);
    const uint32_t any =
        may_think ? CHOICE(g, answer, SEQUENCE(g, channel(g, "analysis"), message, thinking))
                  : answer;
    grammar_define(g, after_thinking, is_free ? any : answer);
    if (form->starts_in_thinking)
        return thinking;
    if (form->starts_in_content)
        return text != RULE_NOTHING ? text : SEQUENCE(g, grammar_text(g, HARMONY_END), next);
    return SEQUENCE(g, grammar_optional(g, start), any);
}
