#include <stdlib.h>
#include <string.h>

#include "engine/grammar/schema_parts.h"
#include "kernels/numbers.h"

enum { MAX_DEPTH = 128, MAX_WORK = 1 << 20 };

uint32_t schema_refuse(struct compiler *c, const char *keyword, const char *reason) {
    if (!c->failed)
        error_set(c->err, "the keyword \"%s\" at #%.400s %s", keyword, buffer_text(&c->place),
                  reason);
    c->failed = true;
    return RULE_NOTHING;
}

void schema_forgo(struct compiler *c, const char *keyword, const char *reason) {
    if (c->is_strict)
        schema_refuse(c, keyword, reason);
}

bool schema_spend(struct compiler *c, size_t work) {
    c->grammar->work += work;
    if (!c->failed && (c->grammar->work > MAX_WORK || c->depth > MAX_DEPTH)) {
        error_set(c->err, "it is too large, or nested too deeply, to enforce");
        c->failed = true;
    }
    return !c->failed;
}

static uint32_t compile_both(struct compiler *c, const char *keyword, json_t *a, json_t *b) {
    json_t *both = schema_merge(c, keyword, a, b);
    const uint32_t rule = schema_compile(c, NULL, NULL, both);
    json_decref(both);
    return rule;
}

/* The text of a schema's keywords and dialect, which the caller frees. */
static char *spell_keywords(const struct compiler *c, json_t *schema) {
    json_t *keywords = json_pack("{sI}", "dialect", (json_int_t)c->json->value), *value;
    const char *name;
    json_object_foreach(schema, name, value) {
        if (schema_is_keyword(name))
            json_object_set(keywords, name, value);
    }
    char *text = json_dumps(keywords, JSON_COMPACT);
    json_decref(keywords);
    return text;
}

/* A reference with the same `rest` beside it gets the same rule, which ends any recursion. */
static uint32_t compile_reference(struct compiler *c, json_t *schema, json_t *rest) {
    const json_t *reference = json_object_get(schema, "$ref");
    json_t *target = schema_resolve(c, reference);
    char *key = spell_keywords(c, schema);
    uint32_t rule = (uint32_t)json_integer_value(json_object_get(c->known, key));
    if (schema_spend(c, key ? strlen(key) / 16 : 0) && !rule) {
        rule = grammar_declare(c->grammar);
        c->grammar->rules.failed |= json_object_set_new(c->known, key, json_integer(rule)) != 0;
        struct buffer outer = c->place;
        c->place = (struct buffer){0};
        buffer_append_text(&c->place,
                           json_string_value(reference) + (json_string_length(reference) > 0));
        grammar_define(c->grammar, rule, compile_both(c, "$ref", rest, target));
        buffer_free(&c->place);
        c->place = outer;
    }
    free(key);
    return rule;
}

static uint32_t compile_all(struct compiler *c, json_t *rest, json_t *parts) {
    json_t *all = json_incref(rest);
    for (size_t i = 0; i < json_array_size(parts); i++) {
        json_t *earlier = all;
        all = schema_merge(c, "allOf", earlier, json_array_get(parts, i));
        json_decref(earlier);
    }
    const uint32_t rule = schema_compile(c, NULL, NULL, all);
    json_decref(all);
    return rule;
}

static uint32_t compile_any(struct compiler *c, const char *keyword, json_t *rest,
                            json_t *choices) {
    const bool is_exclusive = c->is_strict && strcmp(keyword, "oneOf") == 0;
    /* The member that tells OpenAPI's choices apart is always written, even if it has a default. */
    json_t *tag = json_object_get(json_object_get(rest, "discriminator"), "propertyName");
    if (json_is_string(tag) && !json_object_get(rest, "required"))
        json_object_set_new(rest, "required", json_pack("[O]", tag));
    json_t *merged = json_array();
    uint32_t any = RULE_NOTHING;
    for (size_t i = 0; i < json_array_size(choices) && !c->failed; i++) {
        json_t *choice = schema_merge(c, keyword, rest, json_array_get(choices, i));
        any = CHOICE(c->grammar, any, schema_compile(c, keyword, NULL, choice));
        for (size_t j = 0; is_exclusive && j < i && !c->failed; j++)
            if (!schema_are_disjoint(c, choice, json_array_get(merged, j)))
                schema_refuse(c, keyword,
                              "cannot be enforced where choices may overlap; use anyOf");
        c->grammar->rules.failed |= json_array_append_new(merged, choice) != 0;
    }
    json_decref(merged);
    return any;
}

/* Takes one keyword that combines schemas away, and applies it to the rest. */
static uint32_t compile_combination(struct compiler *c, json_t *schema, const char *keyword) {
    json_t *value = json_object_get(schema, keyword), *rest = json_copy(schema);
    json_object_del(rest, keyword);
    uint32_t rule;
    if (*keyword == '$')
        rule = compile_reference(c, schema, rest);
    else if (strcmp(keyword, "allOf") == 0)
        rule = compile_all(c, rest, value);
    else
        rule = compile_any(c, keyword, rest, value);
    json_decref(rest);
    return rule;
}

static uint32_t compile(struct compiler *c, json_t *schema) {
    static const char *const combinations[] = {"$ref", "allOf", "anyOf", "oneOf"};
    if (json_is_false(schema) || !schema_check_keywords(c, schema))
        return RULE_NOTHING;
    if (schema_count_keywords(schema) == 0)
        return c->json->value;
    for (size_t i = 0; i < COUNT_OF(combinations); i++)
        if (json_object_get(schema, combinations[i]))
            return compile_combination(c, schema, combinations[i]);
    return schema_values(c, schema);
}

uint32_t schema_compile(struct compiler *c, const char *keyword, const char *name, json_t *schema) {
    const size_t outer_size = c->place.size;
    if (keyword)
        buffer_printf(&c->place, "/%s%s%.80s", keyword, name ? "/" : "", name ? name : "");
    c->depth++;
    const uint32_t rule =
        schema_spend(c, 1 + json_object_size(schema)) ? compile(c, schema) : RULE_NOTHING;
    c->depth--;
    buffer_truncate(&c->place, outer_size);
    return json_is_true(json_object_get(schema, "nullable")) /* OpenAPI's word */
               ? CHOICE(c->grammar, rule, json_rules_literal(c->json, json_null()))
               : rule;
}

uint32_t schema_compile_in(struct compiler *c, const struct json_rules *json, const char *keyword,
                           const char *name, json_t *schema) {
    const struct json_rules *outer = c->json;
    c->json = json_rules_or(json, outer);
    const uint32_t rule = schema_compile(c, keyword, name, schema);
    c->json = outer;
    return rule;
}

bool schema_rule(const struct json_rules *json, json_t *schema, struct schema_options options,
                 uint32_t *rule, struct error *err) {
    struct compiler c = {.json = json,
                         .grammar = json->grammar,
                         .root = schema,
                         .known = json_object(),
                         .is_strict = options.is_strict,
                         .err = err};
    json_t *demand = options.only_objects ? json_pack("{ss}", "type", "object") : json_true();
    *rule = compile_both(&c, "type", demand, schema);
    json_decref(demand);
    json_decref(c.known);
    buffer_free(&c.place);
    return !c.failed;
}
