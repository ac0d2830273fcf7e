/* The calls of any format, as rules. Pairs are a dialect of JSON (engine/grammar/json_rules.h), so
 * a schema is enforced in them as it is anywhere. */
#include <string.h>

#include "engine/grammar/characters.h"
#include "engine/grammar/intersection.h"
#include "engine/grammar/schema.h"
#include "engine/text/answer/rule_parts.h"
#include "kernels/numbers.h"

bool call_rules_enforce(const json_t *function, const struct answer_demands *demands) {
    return demands->needs_call || json_is_true(json_object_get(function, "strict"));
}

bool call_rules_arguments(const struct json_rules *json, const json_t *function,
                          const struct answer_demands *demands, uint32_t *rule, struct error *err) {
    json_t *parameters = json_object_get(function, "parameters");
    const struct schema_options options = {
        .only_objects = true, .is_strict = json_is_true(json_object_get(function, "strict"))};
    if (!call_rules_enforce(function, demands))
        return true;
    *rule = json->open_object ? json->empty_object : grammar_text(json->grammar, "{}");
    return json_object_size(parameters) == 0 || schema_rule(json, parameters, options, rule, err) ||
           fail_within(err, "the parameters of %s", function_name(function));
}

/* From the arguments as a whole down to what is nested in a value. */
struct dialects {
    struct json_rules pairs, keys, values, nested, nested_keys;
    struct long_strings long_values, long_nested;
};

/* Keys without quotes, which hold nothing that could be taken for markup. */
static struct json_rules bare_keys(const struct json_rules *json, const char *ends) {
    struct grammar *g = json->grammar;
    struct buffer ranges = {0};
    BUFFER_PUSH(&ranges, struct character_range, .least = 0, .most = ' ' - 1);
    for (const char *const *list = (const char *const[]){"\"'<>{}(),", ends, NULL}; *list; list++)
        for (const char *at = *list; *at; at++)
            BUFFER_PUSH(&ranges, struct character_range, .least = (uint8_t)*at,
                        .most = (uint8_t)*at);
    characters_invert(&ranges);
    g->rules.failed |= ranges.failed;
    struct json_rules keys = *json;
    keys.is_raw = true;
    keys.open_quote = keys.close_quote = RULE_EMPTY;
    keys.character = characters_rule(g, BUFFER_ITEMS(&ranges, struct character_range),
                                     BUFFER_COUNT(&ranges, struct character_range), true);
    keys.string = keys.characters = grammar_repeat(g, keys.character, 1, UNBOUNDED);
    json_rules_complete(&keys);
    buffer_free(&ranges);
    return keys;
}

static uint32_t single_quoted(struct grammar *g) {
    const uint32_t quote = grammar_text(g, "'");
    const uint32_t character =
        CHOICE(g, grammar_byte(g, ' ', '\'' - 1), grammar_byte(g, '\'' + 1, '\\' - 1),
               grammar_byte(g, '\\' + 1, UINT8_MAX),
               SEQUENCE(g, grammar_text(g, "\\"), grammar_byte(g, ' ', '~')));
    return SEQUENCE(g, quote, grammar_repeat(g, character, 0, UNBOUNDED), quote);
}

static struct long_strings strings_ending_in(const char *spelling) {
    struct long_strings strings = {.end = spelling};
    for (size_t i = 0; i < COUNT_OF(strings.starts); i++) {
        const struct match match = spelling_match(spelling, &(char){(char)i}, 1);
        strings.starts[i] = match.is_whole || match.may_grow;
    }
    return strings;
}

/* What literal.h reads. */
static void make_nested(struct dialects *d, const struct json_rules *json,
                        const struct call_style *style) {
    struct grammar *g = json->grammar;
    struct json_rules *nested = &d->nested;
    *nested = *json;
    nested->null = CHOICE(g, json->null, grammar_text(g, "None"));
    nested->yes = CHOICE(g, json->yes, grammar_text(g, "True"));
    nested->no = CHOICE(g, json->no, grammar_text(g, "False"));
    nested->string = CHOICE(g, json->string, single_quoted(g));
    if (style->quote) {
        nested->is_raw = true;
        d->long_nested = strings_ending_in(style->quote);
        nested->long_strings = &d->long_nested;
        nested->open_quote = nested->close_quote = grammar_text(g, style->quote);
        nested->characters = grammar_without(g, style->quote, true);
        nested->string = json_rules_quoted(nested, nested->characters);
    }
    if (style->has_bare_keys) {
        d->nested_keys = bare_keys(json, ":[]");
        nested->keys = &d->nested_keys;
        nested->sorts_keys = style->sorts_keys;
    }
    json_rules_complete(nested);
}

/* A string that a schema restricts has the template's own white space around it, or the parser
 * could take some of the string for that. */
static uint32_t exact_lead(struct grammar *g, const char *lead) {
    const size_t size = strlen(lead);
    const char *pad = strrchr(lead, *ONE_OF);
    if (!pad || size < 2 || strcmp(lead + size - 2, OR END_OF) != 0)
        return spelling_rule(g, lead);
    struct buffer start = {0};
    buffer_append(&start, lead, (size_t)(pad - lead));
    buffer_append(&start, pad + 1, strlen(pad + 1) - 2);
    g->rules.failed |= start.failed;
    const uint32_t rule = spelling_rule(g, buffer_text(&start));
    buffer_free(&start);
    return rule;
}

static void make_values(struct dialects *d, const struct call_style *style) {
    struct grammar *g = d->nested.grammar;
    struct json_rules *values = &d->values;
    *values = d->nested;
    values->others = &d->nested;
    values->open_other = spelling_rule(g, style->to_other);
    values->close_other = grammar_optional(g, grammar_text(g, style->pad));
    values->is_raw = !style->escapes_strings;
    if (values->is_raw) {
        d->long_values = strings_ending_in(style->terminator);
        values->long_strings = &d->long_values;
        const uint32_t end = grammar_text(g, style->string_end);
        values->characters =
            rules_text_without(g, spelling_rule(g, style->terminator), RULE_NOTHING);
        if (style->near_end)
            g->is_too_large |= !grammar_subtract(
                g, &values->characters,
                SEQUENCE(g, rules_any_text(g), spelling_rule(g, style->near_end)));
        values->open_quote = exact_lead(g, style->to_string);
        values->close_quote = SEQUENCE(g, grammar_text(g, style->pad), end);
        values->string = SEQUENCE(g, spelling_rule(g, style->to_string), values->characters, end);
    } else {
        values->open_quote = SEQUENCE(g, values->open_other, d->nested.open_quote);
        values->close_quote = SEQUENCE(g, d->nested.close_quote, values->close_other);
        values->string = json_rules_other(values, d->nested.string);
    }
    json_rules_complete(values);
    if (values->is_raw && style->to_string == style->to_other)
        values->value = values->string; /* any value is such text */
}

/* `next` is the rule from a further call's name on. */
static uint32_t after_call(struct grammar *g, const char *const *exits, uint32_t next) {
    return CHOICE(g, spelling_rule(g, exits[TO_END]),
                  SEQUENCE(g, spelling_rule(g, exits[TO_CALL]), next));
}

/* An object in this dialect reaches from the end of the name to the end of all calls. */
static void make_pairs(struct dialects *d, const struct json_rules *json,
                       const struct call_style *style, uint32_t next) {
    struct grammar *g = json->grammar;
    make_nested(d, json, style);
    make_values(d, style);
    d->keys = bare_keys(json, (const char[]){*style->to_string, *style->to_other, '\0'});
    struct json_rules *pairs = &d->pairs;
    *pairs = *json;
    pairs->keys = &d->keys;
    pairs->members = &d->values;
    pairs->sorts_keys = style->sorts_keys;
    pairs->colon = RULE_EMPTY;
    pairs->comma = spelling_rule(g, style->after_value[TO_ARGUMENTS]);
    pairs->open_object = spelling_rule(g, style->after_name[TO_ARGUMENTS]);
    pairs->close_object = after_call(g, style->after_value, next);
    pairs->empty_object = after_call(g, style->after_name, next);
    json_rules_complete(pairs);
}

/* The arguments of a function whose schema is not enforced. Nothing is gained by cutting a number
 * or a string of those short. */
static uint32_t any_arguments(const struct json_rules *json, const struct call_style *style,
                              uint32_t next) {
    const struct json_rules wide = json_rules_with_long_numbers(json);
    if (!style->has_pairs)
        return wide.object;
    struct call_style patient = *style;
    if (style->late_terminator) {
        patient.terminator = style->late_terminator;
        patient.near_end = NULL;
    }
    struct dialects dialects;
    make_pairs(&dialects, &wide, &patient, next);
    return dialects.pairs.object;
}

static size_t count_enforced(const struct answer_demands *demands) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(demands->functions); i++)
        count += call_rules_enforce(json_array_get(demands->functions, i), demands);
    return count;
}

bool call_rules_build(const struct json_rules *json, const struct call_format *format,
                      const struct answer_demands *demands, uint32_t runs[MAX_STYLES],
                      struct error *err) {
    struct grammar *g = json->grammar;
    const struct call_style *styles = format->styles;
    /* Styles with pairs differ only in how they open. */
    const size_t n_bodies = styles->has_pairs ? 1 : format->n_styles;
    uint32_t bodies[MAX_STYLES] = {0}, named[MAX_STYLES] = {0}, leads[MAX_STYLES] = {0};
    for (size_t k = 0; k < n_bodies; k++) {
        bodies[k] = grammar_declare(g);
        leads[k] =
            styles->has_pairs ? RULE_EMPTY : spelling_rule(g, styles[k].after_name[TO_ARGUMENTS]);
    }
    const uint32_t next_pairs = demands->may_repeat ? bodies[0] : RULE_NOTHING;
    const size_t n_enforced = count_enforced(demands);
    const uint32_t any = n_enforced < json_array_size(demands->functions)
                             ? any_arguments(json, styles, next_pairs)
                             : RULE_NOTHING;
    struct dialects dialects;
    if (styles->has_pairs && n_enforced)
        make_pairs(&dialects, json, styles, next_pairs);
    for (size_t i = 0; i < json_array_size(demands->functions); i++) {
        const json_t *function = json_array_get(demands->functions, i);
        uint32_t arguments = any;
        if (!call_rules_arguments(styles->has_pairs && n_enforced ? &dialects.pairs : json,
                                  function, demands, &arguments, err))
            return false;
        const uint32_t name = grammar_text(g, function_name(function));
        for (size_t k = 0; k < n_bodies; k++)
            named[k] = CHOICE(g, SEQUENCE(g, name, leads[k], arguments), named[k]);
    }
    for (size_t k = 0; k < n_bodies; k++) {
        const uint32_t next = demands->may_repeat ? bodies[k] : RULE_NOTHING;
        grammar_define(g, bodies[k],
                       styles->has_pairs
                           ? named[k]
                           : SEQUENCE(g, named[k], after_call(g, styles[k].after_value, next)));
    }
    for (size_t k = 0; k < format->n_styles; k++)
        runs[k] = SEQUENCE(g, spelling_rule(g, styles[k].open), bodies[k < n_bodies ? k : 0]);
    return true;
}
