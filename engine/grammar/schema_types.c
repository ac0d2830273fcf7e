/* The values of each type that a schema allows. */
#include <math.h>

#include "engine/grammar/intersection.h"
#include "engine/grammar/multiples.h"
#include "engine/grammar/number_range.h"
#include "engine/grammar/schema_parts.h"
#include "kernels/numbers.h"

enum { MAX_SET_CHOICES = 10 };

static long double value_of(const json_t *number, long double if_absent) {
    if (json_is_integer(number))
        return (long double)json_integer_value(number);
    return number ? json_real_value(number) : if_absent;
}

/* `sign` points away from the allowed numbers. */
static struct bound bound_of(json_t *schema, const char *inclusive, const char *exclusive,
                             int sign) {
    const long double closed = value_of(json_object_get(schema, inclusive), sign * HUGE_VALL);
    const json_t *other = json_object_get(schema, exclusive);
    if (json_is_boolean(other)) /* as in draft 4 and OpenAPI 3.0 */
        return (struct bound){.value = closed, .is_exclusive = json_is_true(other)};
    const long double open = value_of(other, sign * HUGE_VALL);
    return sign * open <= sign * closed ? (struct bound){open, true}
                                        : (struct bound){closed, false};
}

static uint32_t multiples(struct compiler *c, struct bound least, struct bound most, bool is_whole,
                          double step) {
    if (!schema_spend(c, 64))
        return RULE_NOTHING;
    uint32_t rule = number_range_rule(c->grammar, least, most, is_whole);
    if (!multiples_narrow(c->grammar, &rule, step))
        schema_forgo(c, "multipleOf", "has too many digits to enforce");
    return rule;
}

static uint32_t numbers(struct compiler *c, json_t *schema, bool is_whole) {
    const struct bound least = bound_of(schema, "minimum", "exclusiveMinimum", -1);
    const struct bound most = bound_of(schema, "maximum", "exclusiveMaximum", 1);
    struct grammar *g = c->grammar;
    const json_t *step = json_object_get(schema, "multipleOf");
    is_whole |= step && schema_type_of(step) == TYPE_INTEGER;
    if (step && json_number_value(step) != 1)
        return multiples(c, least, most, is_whole, json_number_value(step));
    if (isfinite(least.value) || isfinite(most.value))
        return schema_spend(c, 64) ? number_range_rule(g, least, most, is_whole) : RULE_NOTHING;
    if (is_whole && !json_object_get(c->known, "integer"))
        json_object_set_new(c->known, "integer",
                            json_integer(number_range_rule(g, least, most, true)));
    return is_whole ? (uint32_t)json_integer_value(json_object_get(c->known, "integer"))
                    : c->json->number;
}

static uint32_t compile_or_any(struct compiler *c, json_t *schema, const char *keyword) {
    json_t *inner = json_object_get(schema, keyword);
    return schema_compile_in(c, c->json->members, keyword, NULL, inner ? inner : json_true());
}

/* The different values that items may have, as rules. Returns 0 unless they are few, and listed. */
static size_t list_choices(struct compiler *c, json_t *items, uint32_t choices[MAX_SET_CHOICES]) {
    if (schema_count_keywords(items) == 1 && json_object_get(items, "$ref"))
        items = schema_resolve(c, json_object_get(items, "$ref"));
    const json_t *list = json_object_get(items, "enum");
    if (json_array_size(list) > MAX_SET_CHOICES ||
        schema_count_keywords(items) != 1U + (json_object_get(items, "type") != NULL))
        return 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *value = json_array_get(list, i);
        if (!(json_is_string(value) || json_is_integer(value)) ||
            !(schema_type_of(value) & schema_types(items)))
            return 0;
        choices[i] = json_rules_literal(c->json, value);
        for (size_t j = 0; j < i; j++)
            if (json_equal(value, json_array_get(list, j)))
                choices[i] = RULE_NOTHING;
    }
    return json_array_size(list);
}

/* At least one item, in any order and none twice. There is a rule for each set of items so far. */
static uint32_t distinct_items(struct compiler *c, const uint32_t *choices, size_t count,
                               uint32_t least, uint32_t most) {
    struct grammar *g = c->grammar;
    uint32_t after[1 << MAX_SET_CHOICES], next = RULE_NOTHING;
    for (uint32_t taken = 1U << count; taken-- > 0;) {
        const uint32_t n_taken = (uint32_t)__builtin_popcount(taken);
        next = RULE_NOTHING;
        for (size_t i = 0; i < count && n_taken < most; i++)
            if (!(taken >> i & 1))
                next = CHOICE(g, SEQUENCE(g, choices[i], after[taken | 1U << i]), next);
        after[taken] = CHOICE(g, n_taken >= least ? RULE_EMPTY : RULE_NOTHING,
                              SEQUENCE(g, c->json->comma, next));
    }
    return next;
}

static uint32_t lists(struct compiler *c, json_t *schema) {
    struct grammar *g = c->grammar;
    const uint32_t least = schema_count(schema, "minItems", 0);
    const uint32_t most = schema_count(schema, "maxItems", UNBOUNDED);
    const bool is_old = json_is_array(json_object_get(schema, "items")); /* before draft 2020-12 */
    if (is_old && json_object_get(schema, "prefixItems"))
        return schema_refuse(c, "items", "must be a schema");
    const json_t *prefix = json_object_get(schema, is_old ? "items" : "prefixItems");
    uint32_t place = (uint32_t)min_size(json_array_size(prefix), most);
    /* The items from `place` on, if there is at least one. */
    uint32_t rest =
        json_rules_list(c->json, compile_or_any(c, schema, is_old ? "additionalItems" : "items"),
                        least > place ? least - place : 0, most == UNBOUNDED ? most : most - place);
    for (; place > 0; place--) {
        const uint32_t item =
            schema_compile(c, "prefixItems", NULL, json_array_get(prefix, place - 1));
        const uint32_t more = SEQUENCE(g, c->json->comma, rest);
        rest = SEQUENCE(g, item, place >= least ? grammar_optional(g, more) : more);
    }
    return least > most ? RULE_NOTHING : json_rules_enclose(c->json, "[]", rest, least == 0);
}

static uint32_t arrays(struct compiler *c, json_t *schema) {
    const uint32_t least = schema_count(schema, "minItems", 0);
    const uint32_t most = schema_count(schema, "maxItems", UNBOUNDED);
    if (!json_is_true(json_object_get(schema, "uniqueItems")) || most <= 1)
        return lists(c, schema);
    uint32_t choices[MAX_SET_CHOICES];
    const size_t count = json_object_get(schema, "prefixItems")
                             ? 0
                             : list_choices(c, json_object_get(schema, "items"), choices);
    if (count && grammar_has_room(c->grammar, (count + 2) << count))
        return json_rules_enclose(c->json, "[]", distinct_items(c, choices, count, least, most),
                                  least == 0);
    schema_forgo(c, "uniqueItems", "cannot be enforced unless the items are a short enum");
    return lists(c, schema);
}

/* A member whose name suits both `names` and `pattern`, either of which may be NULL. */
static uint32_t map_member(struct compiler *c, json_t *names, const char *pattern, uint32_t value) {
    json_t *text = json_pack("{ss ss*}", "type", "string", "pattern", pattern);
    json_t *keys = schema_merge(c, "propertyNames", text, names ? names : json_true());
    const uint32_t key = schema_compile_in(c, c->json->keys, "propertyNames", NULL, keys);
    json_decref(text);
    json_decref(keys);
    return SEQUENCE(c->grammar, key, c->json->colon, value);
}

static uint32_t map_members(struct compiler *c, json_t *schema) {
    json_t *names = json_object_get(schema, "propertyNames");
    json_t *patterns = json_object_get(schema, "patternProperties"), *value;
    if (json_object_size(patterns) == 0)
        return map_member(c, names, NULL, compile_or_any(c, schema, "additionalProperties"));
    if (json_object_size(patterns) > 1)
        schema_forgo(c, "patternProperties", "cannot be enforced with several patterns");
    uint32_t any = RULE_NOTHING;
    const char *pattern;
    json_object_foreach(patterns, pattern, value) {
        any = CHOICE(c->grammar, any,
                     map_member(c, names, pattern,
                                schema_compile_in(c, c->json->members, "patternProperties", pattern,
                                                  value)));
    }
    return any;
}

/* Objects that list no member. Keys may repeat, so no more than one can be demanded. */
static uint32_t maps(struct compiler *c, json_t *schema) {
    const uint32_t least = schema_count(schema, "minProperties", 0);
    if (least > 1)
        schema_forgo(c, "minProperties", "cannot be enforced above 1");
    const uint32_t member = map_members(c, schema);
    const uint32_t most = schema_count(schema, "maxProperties", UNBOUNDED);
    return json_rules_enclose(c->json, "{}", json_rules_list(c->json, member, 1, most), least == 0);
}

/* From each name, in order, to whether it is required. */
static json_t *list_members(json_t *schema) {
    json_t *members = json_object(), *value;
    const char *name;
    size_t index;
    json_object_foreach(json_object_get(schema, "properties"), name, value) {
        json_object_set_new(members, name, json_false());
    }
    json_array_foreach(json_object_get(schema, "required"), index, value) {
        json_object_set_new(members, json_string_value(value), json_true());
    }
    return members;
}

struct member {
    uint32_t rule;
    bool is_required;
};

/* At least one of the members, in their order. */
static uint32_t join_members(const struct json_rules *json, const struct buffer *members) {
    struct grammar *g = json->grammar;
    uint32_t at_start = RULE_NOTHING, after_another = RULE_EMPTY; /* what may come from here on */
    for (size_t i = BUFFER_COUNT(members, struct member); i-- > 0;) {
        const struct member *member = BUFFER_ITEMS(members, struct member) + i;
        const uint32_t taken = SEQUENCE(g, member->rule, after_another);
        at_start = CHOICE(g, taken, member->is_required ? RULE_NOTHING : at_start);
        after_another = CHOICE(g, SEQUENCE(g, json->comma, taken),
                               member->is_required ? RULE_NOTHING : after_another);
    }
    g->rules.failed |= members->failed;
    return at_start;
}

static uint32_t records(struct compiler *c, json_t *schema, json_t *members) {
    struct buffer list = {0};
    const bool has_patterns = json_object_size(json_object_get(schema, "patternProperties")) > 0;
    size_t n_required = 0;
    const struct json_rules *inner = json_rules_or(c->json->members, c->json);
    struct buffer names = json_rules_order(c->json, members);
    for (size_t i = 0; i < BUFFER_COUNT(&names, const char *); i++) {
        const char *name = BUFFER_ITEMS(&names, const char *)[i];
        const json_t *is_required = json_object_get(members, name);
        json_t *own = json_object_get(json_object_get(schema, "properties"), name);
        const uint32_t value = own            ? schema_compile_in(c, inner, "properties", name, own)
                               : has_patterns ? inner->value
                                              : compile_or_any(c, schema, "additionalProperties");
        BUFFER_PUSH(&list, struct member,
                    SEQUENCE(c->grammar, json_rules_key(c->json, name), value),
                    json_is_true(is_required));
        n_required += json_is_true(is_required);
    }
    const uint32_t all = join_members(c->json, &list);
    buffer_free(&list);
    buffer_free(&names);
    const uint32_t least = schema_count(schema, "minProperties", 0);
    if (least > max_size(n_required, 1))
        schema_forgo(c, "minProperties", "cannot be enforced beyond the required members");
    if (schema_count(schema, "maxProperties", UNBOUNDED) < json_object_size(members))
        schema_forgo(c, "maxProperties", "cannot be enforced below the listed members");
    if (json_object_get(schema, "propertyNames"))
        schema_forgo(c, "propertyNames", "cannot be enforced beside listed members");
    if (has_patterns)
        schema_forgo(c, "patternProperties", "cannot be enforced beside listed members");
    return json_rules_enclose(c->json, "{}", all, n_required == 0 && least == 0);
}

static uint32_t objects(struct compiler *c, json_t *schema) {
    json_t *members = list_members(schema);
    const bool is_open = !json_object_get(schema, "properties") ||
                         json_object_get(schema, "additionalProperties") ||
                         json_object_get(schema, "patternProperties");
    const uint32_t rule =
        json_object_size(members) == 0 && is_open ? maps(c, schema) : records(c, schema, members);
    json_decref(members);
    return rule;
}

/* Keeps those of the literals, strings or numbers, that the schema's other keywords allow. */
static uint32_t sift(struct compiler *c, json_t *schema, const char *keyword, uint32_t literals,
                     unsigned types) {
    /* A format's rule has only its usual forms, and would lose valid values. */
    json_t *demands = json_copy(schema);
    if (!c->is_strict)
        json_object_del(demands, "format");
    const uint32_t allowed =
        CHOICE(c->grammar, types & TYPE_STRING ? schema_strings(c, demands) : RULE_NOTHING,
               types & TYPE_NUMBER
                   ? json_rules_other(c->json, numbers(c, demands, !(types & TYPE_FRACTION)))
                   : RULE_NOTHING);
    c->grammar->rules.failed |= !demands;
    json_decref(demands);
    if (!grammar_intersect(c->grammar, &literals, allowed))
        schema_forgo(c, keyword, "is too large to enforce beside other demands on its values");
    return literals;
}

static uint32_t listed_values(struct compiler *c, json_t *schema) {
    const json_t *only = json_object_get(schema, "const"), *list = json_object_get(schema, "enum");
    const char *keyword = only ? "const" : "enum";
    const unsigned restricted = schema_implied_types(schema), types = schema_types(schema);
    unsigned doubted_types = 0;
    uint32_t certain = RULE_NOTHING, doubted = RULE_NOTHING;
    for (size_t i = 0; i < (list ? json_array_size(list) : 1); i++) {
        const json_t *value = list ? json_array_get(list, i) : only;
        const unsigned type = schema_type_of(value);
        if (!(type & types) || (only && !json_equal(value, only)))
            continue;
        if (type & restricted & (TYPE_ARRAY | TYPE_OBJECT))
            schema_forgo(c, keyword, "cannot be enforced beside other demands on its values");
        const unsigned doubt = type & restricted & (TYPE_STRING | TYPE_NUMBER);
        uint32_t *any = doubt ? &doubted : &certain;
        *any = CHOICE(c->grammar, json_rules_literal(c->json, value), *any);
        doubted_types |= doubt && json_is_real(value) ? TYPE_NUMBER : doubt;
    }
    return doubted_types
               ? CHOICE(c->grammar, certain, sift(c, schema, keyword, doubted, doubted_types))
               : certain;
}

static uint32_t all_but_strings(struct compiler *c, json_t *schema, unsigned types) {
    struct grammar *g = c->grammar;
    const struct json_rules *outer = c->json;
    c->json = json_rules_or(outer->others, outer);
    uint32_t any = types & TYPE_NULL ? c->json->null : RULE_NOTHING;
    if (types & TYPE_BOOLEAN)
        any = CHOICE(g, any, c->json->yes, c->json->no);
    if (types & TYPE_NUMBER)
        any = CHOICE(g, any, numbers(c, schema, !(types & TYPE_FRACTION)));
    if (types & TYPE_ARRAY)
        any = CHOICE(g, any, arrays(c, schema));
    if (types & TYPE_OBJECT)
        any = CHOICE(g, any, objects(c, schema));
    c->json = outer;
    return json_rules_other(outer, any);
}

uint32_t schema_values(struct compiler *c, json_t *schema) {
    if (json_object_get(schema, "const") || json_object_get(schema, "enum"))
        return listed_values(c, schema);
    const unsigned implied = json_object_get(schema, "type") ? 0 : schema_implied_types(schema);
    const unsigned types = implied ? implied : schema_types(schema);
    const uint32_t strings = types & TYPE_STRING ? schema_strings(c, schema) : RULE_NOTHING;
    return CHOICE(c->grammar, strings, all_but_strings(c, schema, types));
}
