/* The grammar of an answer in gpt-oss's channels (harmony.h). */
#include "engine/text/answer/harmony.h"
#include "engine/text/answer/rule_parts.h"
#include "kernels/numbers.h"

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

static uint32_t call_rule(struct grammar *g, const char *name, uint32_t arguments) {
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
static uint32_t messages_rule(struct grammar *g, const struct answer_form *form,
                              const struct answer_demands *demands, uint32_t calls) {
    const uint32_t json = demands->content;
    const bool allows_text = demands->allows_text;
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
        !demands->bars_thinking
            ? CHOICE(g, answer, SEQUENCE(g, channel(g, "analysis"), message, thinking))
            : answer;
    grammar_define(g, after_thinking, is_free && !demands->thinks_once ? any : answer);
    if (form->starts_in_thinking)
        return thinking;
    if (form->starts_in_content)
        return text != RULE_NOTHING ? text : SEQUENCE(g, grammar_text(g, HARMONY_END), next);
    return SEQUENCE(g, grammar_optional(g, start), any);
}

bool harmony_answer_rule(const struct json_rules *json, const struct answer_form *form,
                         const struct answer_demands *demands, uint32_t *rule, struct error *err) {
    struct grammar *g = json->grammar;
    const uint32_t any = json_rules_with_long_numbers(json).object;
    uint32_t calls = RULE_NOTHING;
    for (size_t i = 0; i < json_array_size(demands->functions); i++) {
        const json_t *function = json_array_get(demands->functions, i);
        uint32_t arguments = any;
        if (!call_rules_arguments(json, function, demands, &arguments, err))
            return false;
        calls = CHOICE(g, calls, call_rule(g, function_name(function), arguments));
    }
    *rule = messages_rule(g, form, demands, calls);
    return true;
}

uint32_t harmony_thinking_so_far(struct grammar *g, const struct answer_form *form) {
    const uint32_t earlier = SEQUENCE(g, rules_any_text(g), grammar_text(g, HARMONY_END));
    const uint32_t header =
        SEQUENCE(g, grammar_optional(g, earlier),
                 grammar_optional(g, grammar_text(g, HARMONY_START "assistant")),
                 grammar_text(g, HARMONY_THINKING));
    return SEQUENCE(
        g, form->starts_in_thinking ? grammar_optional(g, header) : header,
        rules_text_without(g,
                           CHOICE(g, grammar_text(g, HARMONY_END), grammar_text(g, HARMONY_START),
                                  grammar_text(g, HARMONY_CHANNEL)),
                           RULE_NOTHING));
}
