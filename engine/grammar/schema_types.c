/* The values of each type that a schema allows. */
#include <math.h>
#include <string.h>

#include "engine/grammar/number_range.h"
#include "engine/grammar/pattern.h"
#include "engine/grammar/schema_parts.h"
#include "kernels/numbers.h"

#define YEAR "(?:[1-9]\\d{3})"
#define LEAP "(?:0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                \
    "(?:" YEAR "-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|" \
    "(?:0[13578]|1[02])-31)|(?:[1-9]\\d" LEAP "|(?:[2468][048]|[13579][26])00)-02-29)"
#define HOUR_AND_MINUTE "(?:[01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(?:\\.\\d{1,6})?(?:Z|[+-]" HOUR_AND_MINUTE ")"
#define SPAN "T(?:\\d{1,9}H(?:\\d{1,9}M(?:\\d{1,9}S)?)?|\\d{1,9}M(?:\\d{1,9}S)?|\\d{1,9}S)"
#define DAYS "(?:\\d{1,4}Y(?:\\d{1,4}M(?:\\d{1,6}D)?)?|\\d{1,4}M(?:\\d{1,6}D)?|\\d{1,6}D)"
#define LABEL "[a-z0-9](?:[a-z0-9-]{0,38}[a-z0-9])?"
#define OCTET "(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define URI_PART "(?:[\\w.~!$&'()*+,;=:@/?-]|%" HEX "{2}){0,300}"

static const struct {
    const char *name;
    uint32_t longest;
    const char *pattern;
} formats[] = {
    {"date", 10, "^" DATE "$"},
    {"time", 21, "^" TIME "$"},
    {"date-time", 32, "^" DATE "T" TIME "$"},
    {"duration", 49, "^P(?:" DAYS "(?:" SPAN ")?|" SPAN "|\\d{1,4}W)$"},
    {"email", 210, "^[\\w+-]{1,20}(?:\\.[\\w+-]{1,20}){0,2}@(?:" LABEL "\\.){1,3}[a-z]{2,24}$"},
    {"hostname", 245, "^" LABEL "(?:\\." LABEL "){0,5}$"},
    {"ipv4", 15, "^" OCTET "(?:\\." OCTET "){3}$"},
    {"ipv6", 39, "^" HEX "{1,4}(?::" HEX "{1,4}){7}$"},
    {"uuid", 36, "^" HEX "{8}(?:-" HEX "{4}){3}-" HEX "{12}$"},
    {"uri", 2071,
     "^[a-z][a-z0-9]{0,15}://" LABEL "(?:\\." LABEL "){0,5}(?::[1-9]\\d{0,3})?(?:[/?]" URI_PART
     ")?(?:#" URI_PART ")?$"},
};

static uint32_t matching(struct compiler *c, const char *pattern, size_t size) {
    uint32_t rule = RULE_NOTHING;
    struct error cause;
    if (!schema_spend(c, size) ||
        pattern_rule(c->grammar, pattern, size, c->json->characters, &rule, &cause))
        return rule;
    error_prefix(&cause, "cannot be enforced");
    return schema_refuse(c, "pattern", cause.message);
}

static uint32_t formatted(struct compiler *c, const char *name, uint32_t most) {
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        if (strcmp(name, formats[i].name) != 0)
            continue;
        if (most < formats[i].longest)
            return schema_refuse(c, "maxLength", "cannot be enforced below its format's own");
        if (!json_object_get(c->known, name))
            json_object_set_new(
                c->known, name,
                json_integer(matching(c, formats[i].pattern, strlen(formats[i].pattern))));
        return (uint32_t)json_integer_value(json_object_get(c->known, name));
    }
    struct error reason;
    error_set(&reason, "cannot be enforced for \"%.80s\"", name);
    return schema_refuse(c, "format", reason.message);
}

static uint32_t strings(struct compiler *c, json_t *schema) {
    const json_t *pattern = json_object_get(schema, "pattern");
    const char *format = json_string_value(json_object_get(schema, "format"));
    const uint32_t least = schema_count(schema, "minLength", 0);
    const uint32_t most = schema_count(schema, "maxLength", UNBOUNDED);
    /* No format allows an empty string. */
    if ((pattern || format) && least > (pattern ? 0 : 1))
        return schema_refuse(c, "minLength", "cannot be enforced beside a pattern or a format");
    if (pattern && most != UNBOUNDED)
        return schema_refuse(c, "maxLength", "cannot be enforced beside a pattern");
    return json_rules_quoted(
        c->json, pattern  ? matching(c, json_string_value(pattern), json_string_length(pattern))
                 : format ? formatted(c, format, most)
                          : grammar_repeat(c->grammar, c->json->character, least, most));
}

static long double value_of(const json_t *number, long double if_absent) {
    if (json_is_integer(number))
        return (long double)json_integer_value(number);
    return number ? json_real_value(number) : if_absent;
}

/* `sign` points away from the allowed numbers. */
static struct bound bound_of(json_t *schema, const char *inclusive, const char *exclusive,
                             int sign) {
    const long double closed = value_of(json_object_get(schema, inclusive), sign * HUGE_VALL);
    const long double open = value_of(json_object_get(schema, exclusive), sign * HUGE_VALL);
    return sign * open <= sign * closed ? (struct bound){open, true}
                                        : (struct bound){closed, false};
}

static uint32_t numbers(struct compiler *c, json_t *schema, bool is_whole) {
    const struct bound least = bound_of(schema, "minimum", "exclusiveMinimum", -1);
    const struct bound most = bound_of(schema, "maximum", "exclusiveMaximum", 1);
    struct grammar *g = c->grammar;
    is_whole |= json_object_get(schema, "multipleOf") != NULL;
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
    return inner ? schema_compile(c, keyword, NULL, inner) : c->json->value;
}

static uint32_t arrays(struct compiler *c, json_t *schema) {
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

/* Objects that list no member. Keys may repeat, so no more than one can be demanded. */
static uint32_t maps(struct compiler *c, json_t *schema) {
    const uint32_t least = schema_count(schema, "minProperties", 0);
    if (least > 1)
        return schema_refuse(c, "minProperties", "cannot be enforced above 1");
    json_t *names = json_object_get(schema, "propertyNames");
    json_t *text = json_pack("{ss}", "type", "string");
    json_t *keys = schema_merge(c, "propertyNames", text, names ? names : json_true());
    const uint32_t key = schema_compile(c, "propertyNames", NULL, keys);
    json_decref(text);
    json_decref(keys);
    const uint32_t member = SEQUENCE(c->grammar, key, c->json->colon,
                                     compile_or_any(c, schema, "additionalProperties"));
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
    size_t n_required = 0;
    const char *name;
    json_t *is_required;
    json_object_foreach(members, name, is_required) {
        json_t *own = json_object_get(json_object_get(schema, "properties"), name);
        const uint32_t value = own ? schema_compile(c, "properties", name, own)
                                   : compile_or_any(c, schema, "additionalProperties");
        BUFFER_PUSH(&list, struct member,
                    SEQUENCE(c->grammar, json_rules_key(c->json, name), value),
                    json_is_true(is_required));
        n_required += json_is_true(is_required);
    }
    const uint32_t all = join_members(c->json, &list);
    buffer_free(&list);
    const uint32_t least = schema_count(schema, "minProperties", 0);
    if (least > max_size(n_required, 1))
        return schema_refuse(c, "minProperties", "cannot be enforced beyond the required members");
    if (schema_count(schema, "maxProperties", UNBOUNDED) < json_object_size(members))
        return schema_refuse(c, "maxProperties", "cannot be enforced below the listed members");
    if (json_object_get(schema, "propertyNames"))
        return schema_refuse(c, "propertyNames", "cannot be enforced beside listed members");
    return json_rules_enclose(c->json, "{}", all, n_required == 0 && least == 0);
}

static uint32_t objects(struct compiler *c, json_t *schema) {
    json_t *members = list_members(schema);
    const bool is_open =
        !json_object_get(schema, "properties") || json_object_get(schema, "additionalProperties");
    const uint32_t rule =
        json_object_size(members) == 0 && is_open ? maps(c, schema) : records(c, schema, members);
    json_decref(members);
    return rule;
}

static uint32_t listed_values(struct compiler *c, json_t *schema) {
    const json_t *only = json_object_get(schema, "const"), *list = json_object_get(schema, "enum");
    const unsigned restricted = schema_implied_types(schema);
    const unsigned types = schema_types(schema);
    uint32_t any = RULE_NOTHING;
    for (size_t i = 0; i < (list ? json_array_size(list) : 1); i++) {
        const json_t *value = list ? json_array_get(list, i) : only;
        if (!(schema_type_of(value) & types) || (only && !json_equal(value, only)))
            continue;
        if (schema_type_of(value) & restricted)
            return schema_refuse(c, only ? "const" : "enum",
                                 "cannot be enforced beside other demands on its values");
        any = CHOICE(c->grammar, json_rules_literal(c->json, value), any);
    }
    return any;
}

uint32_t schema_values(struct compiler *c, json_t *schema) {
    if (json_object_get(schema, "const") || json_object_get(schema, "enum"))
        return listed_values(c, schema);
    struct grammar *g = c->grammar;
    const unsigned implied = json_object_get(schema, "type") ? 0 : schema_implied_types(schema);
    const unsigned types = implied ? implied : schema_types(schema);
    uint32_t any = types & TYPE_NULL ? grammar_text(g, "null") : RULE_NOTHING;
    if (types & TYPE_BOOLEAN)
        any = CHOICE(g, any, grammar_text(g, "true"), grammar_text(g, "false"));
    if (types & TYPE_NUMBER)
        any = CHOICE(g, any, numbers(c, schema, !(types & TYPE_FRACTION)));
    if (types & TYPE_STRING)
        any = CHOICE(g, any, strings(c, schema));
    if (types & TYPE_ARRAY)
        any = CHOICE(g, any, arrays(c, schema));
    return types & TYPE_OBJECT ? CHOICE(g, any, objects(c, schema)) : any;
}
