#include "engine/grammar/intersection.h"
#include "engine/grammar/schema.h"
#include "engine/text/answer/rule_parts.h"

enum { MAX_TOLD_NAME_BYTES = 4096 };

uint32_t rules_any_text(struct grammar *g) {
    return grammar_repeat(g, grammar_byte(g, 0, UINT8_MAX), 0, UNBOUNDED);
}

uint32_t rules_text_without(struct grammar *g, uint32_t anywhere, uint32_t at_start) {
    uint32_t text = rules_any_text(g);
    const uint32_t barred = SEQUENCE(g, CHOICE(g, SEQUENCE(g, text, anywhere), at_start), text);
    g->is_too_large |= !grammar_subtract(g, &text, barred);
    return text;
}

uint32_t rules_thinking_text(struct grammar *g, const struct answer_form *form) {
    const struct call_style *style = answer_form_style_in_thinking(form);
    return rules_text_without(g,
                              CHOICE(g, grammar_text(g, form->markers->close),
                                     spelling_wide_rule(g, style ? style->open : NULL)),
                              RULE_NOTHING);
}

/* Any word stands in for names that would take too many states to tell apart. */
static uint32_t names_rule(struct grammar *g, const json_t *functions) {
    uint32_t any = RULE_NOTHING;
    size_t n_bytes = 0;
    for (size_t i = 0; i < json_array_size(functions); i++) {
        const json_t *name = json_object_get(json_array_get(functions, i), "name");
        any = CHOICE(g, grammar_text(g, json_string_value(name)), any);
        n_bytes += json_string_length(name);
    }
    return n_bytes > MAX_TOLD_NAME_BYTES ? spelling_wide_rule(g, WORD) : any;
}

/* Text in which the parser would find no call, and no thinking either if that has its own rule. */
static uint32_t free_text(struct grammar *g, const struct answer_form *form,
                          const struct answer_demands *demands) {
    const size_t n_styles = demands->functions ? form->format->n_styles : demands->bars_trigger;
    uint32_t triggers = RULE_NOTHING, starts = RULE_NOTHING;
    if (demands->may_think || demands->bars_thinking)
        starts = grammar_text(g, form->markers->open);
    for (size_t i = 0; i < n_styles; i++) {
        const struct call_style *style = &form->format->styles[i];
        if (style->trigger) {
            triggers = CHOICE(g, triggers, grammar_text(g, style->trigger));
            continue;
        }
        uint32_t exits = RULE_NOTHING;
        for (size_t k = 0; k < N_EXITS; k++)
            exits = CHOICE(g, exits, spelling_wide_rule(g, style->after_name[k]));
        starts = CHOICE(g, starts,
                        SEQUENCE(g, spelling_wide_rule(g, style->open),
                                 names_rule(g, demands->functions), exits));
    }
    return rules_text_without(g, triggers, SEQUENCE(g, spelling_wide_rule(g, GAP), starts));
}

static bool note_tools(struct grammar *g, struct answer_form *form,
                       const struct answer_demands *demands) {
    if (!demands->functions)
        return true;
    const bool needs_types = !form->has_channels && form->format->styles[0].has_pairs;
    form->tool_names = json_object();
    for (size_t i = 0; i < json_array_size(demands->functions); i++) {
        const json_t *function = json_array_get(demands->functions, i);
        json_t *types = needs_types
                            ? schema_member_types(g, json_object_get(function, "parameters"))
                            : json_null();
        json_t *tool =
            json_pack("{so sb}", "types", types, "enforced", call_rules_enforce(function, demands));
        if (json_object_set_new(form->tool_names, function_name(function), tool) != 0)
            return false;
    }
    return true;
}

bool answer_rule(const struct json_rules *json, struct answer_form *form,
                 const struct answer_demands *demands, uint32_t *rule, struct error *err) {
    struct grammar *g = json->grammar;
    if (!note_tools(g, form, demands))
        return fail_no_memory(err);
    if (form->has_channels)
        return harmony_answer_rule(json, form, demands, rule, err);
    /* These come first, since schemas may use up the allowance for products of rules. */
    const uint32_t text = demands->allows_text ? free_text(g, form, demands) : RULE_NOTHING;
    const bool thinks = form->starts_in_thinking || demands->may_think;
    const uint32_t thought = thinks ? rules_thinking_text(g, form) : RULE_NOTHING;
    uint32_t runs[MAX_STYLES] = {RULE_NOTHING};
    if (demands->functions && !call_rules_build(json, form->format, demands, runs, err))
        return false;
    const uint32_t gap = spelling_rule(g, GAP);
    uint32_t calls = RULE_NOTHING, triggered = RULE_NOTHING;
    for (size_t i = 0; i < (demands->needs_call ? 1 : form->format->n_styles); i++) {
        calls = CHOICE(g, calls, runs[i]);
        triggered = CHOICE(g, triggered, form->format->styles[i].trigger ? runs[i] : RULE_NOTHING);
    }
    const uint32_t answer =
        CHOICE(g, demands->content, SEQUENCE(g, gap, calls, gap),
               SEQUENCE(g, text, grammar_optional(g, SEQUENCE(g, triggered, gap))));
    const uint32_t interruption = answer_form_style_in_thinking(form) ? runs[0] : RULE_NOTHING;
    const uint32_t thinking =
        SEQUENCE(g, thought,
                 CHOICE(g, SEQUENCE(g, grammar_text(g, form->markers->close), answer),
                        SEQUENCE(g, interruption, gap)));
    *rule =
        form->starts_in_thinking
            ? thinking
            : CHOICE(g, answer, SEQUENCE(g, gap, grammar_text(g, form->markers->open), thinking));
    return true;
}
