#include "engine/grammar/json_rules.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "engine/grammar/characters.h"

enum { MAX_INDENT = 32, MAX_DIGITS = 18, MAX_LONG_DIGITS = 80 /* enough for 256 bits */ };

static uint32_t one_of(struct grammar *g, const char *bytes) {
    uint32_t any = RULE_NOTHING;
    for (; *bytes; bytes++)
        any = CHOICE(g, grammar_bytes(g, bytes, 1), any);
    return any;
}

static uint32_t space(struct grammar *g) {
    const uint32_t indent = grammar_repeat(g, one_of(g, " \t"), 0, MAX_INDENT);
    return CHOICE(g, RULE_EMPTY, grammar_text(g, " "), SEQUENCE(g, grammar_text(g, "\n"), indent));
}

/* Surrogates come only in pairs. */
static uint32_t character(struct grammar *g) {
    const uint32_t hex =
        CHOICE(g, grammar_byte(g, '0', '9'), grammar_byte(g, 'a', 'f'), grammar_byte(g, 'A', 'F'));
    const uint32_t d = one_of(g, "dD");
    const uint32_t first_two = CHOICE(g, SEQUENCE(g, one_of(g, "0123456789abcefABCEF"), hex),
                                      SEQUENCE(g, d, grammar_byte(g, '0', '7')),
                                      SEQUENCE(g, d, one_of(g, "89abAB"), hex, hex,
                                               grammar_text(g, "\\u"), d, one_of(g, "cdefCDEF")));
    const uint32_t escape =
        CHOICE(g, one_of(g, "\"\\/bfnrt"), SEQUENCE(g, grammar_text(g, "u"), first_two, hex, hex));
    return CHOICE(g, characters_rule(g, &(struct character_range){' ', LAST_CHARACTER}, 1, false),
                  SEQUENCE(g, grammar_text(g, "\\"), escape));
}

static uint32_t number(struct grammar *g, uint32_t n_digits, uint32_t n_exponent_digits) {
    const uint32_t digit = grammar_byte(g, '0', '9');
    const uint32_t whole =
        CHOICE(g, grammar_text(g, "0"),
               SEQUENCE(g, grammar_byte(g, '1', '9'), grammar_repeat(g, digit, 0, n_digits - 1)));
    const uint32_t fraction =
        SEQUENCE(g, grammar_text(g, "."), grammar_repeat(g, digit, 1, n_digits));
    const uint32_t exponent = SEQUENCE(g, one_of(g, "eE"), grammar_optional(g, one_of(g, "+-")),
                                       grammar_repeat(g, digit, 1, n_exponent_digits));
    return SEQUENCE(g, grammar_optional(g, grammar_text(g, "-")), whole,
                    grammar_optional(g, fraction), grammar_optional(g, exponent));
}

struct json_rules json_rules_add(struct grammar *g) {
    struct json_rules json = {g, .space = space(g)};
    json.comma = SEQUENCE(g, grammar_text(g, ","), json.space);
    json.colon = SEQUENCE(g, grammar_text(g, ":"), json.space);
    json.character = character(g);
    json.characters = grammar_repeat(g, json.character, 0, UNBOUNDED);
    json.open_quote = json.close_quote = grammar_text(g, "\"");
    json.string = json_rules_quoted(&json, json.characters);
    json.number = number(g, MAX_DIGITS, 2);
    json.null = grammar_text(g, "null");
    json.yes = grammar_text(g, "true");
    json.no = grammar_text(g, "false");
    json_rules_complete(&json);
    return json;
}

struct json_rules json_rules_with_long_numbers(const struct json_rules *json) {
    struct json_rules wide = *json;
    wide.number = number(json->grammar, MAX_LONG_DIGITS, 3);
    json_rules_complete(&wide);
    return wide;
}

void json_rules_complete(struct json_rules *json) {
    struct grammar *g = json->grammar;
    json->value = grammar_declare(g);
    const uint32_t member = SEQUENCE(g, json_rules_or(json->keys, json)->string, json->colon,
                                     json_rules_or(json->members, json)->value);
    json->object =
        json_rules_enclose(json, "{}", json_rules_list(json, member, 1, UNBOUNDED), true);
    const uint32_t array =
        json_rules_enclose(json, "[]", json_rules_list(json, json->value, 1, UNBOUNDED), true);
    grammar_define(g, json->value,
                   json->others
                       ? CHOICE(g, json->string, json_rules_other(json, json->others->value))
                       : CHOICE(g, json->object, array, json->string, json->number, json->yes,
                                json->no, json->null));
}

uint32_t json_rules_quoted(const struct json_rules *json, uint32_t inside) {
    return SEQUENCE(json->grammar, json->open_quote, inside, json->close_quote);
}

uint32_t json_rules_other(const struct json_rules *json, uint32_t rule) {
    return json->others ? SEQUENCE(json->grammar, json->open_other, rule, json->close_other) : rule;
}

static int compare_keys(const void *a, const void *b) {
    return strcasecmp(*(const char *const *)a, *(const char *const *)b);
}

struct buffer json_rules_order(const struct json_rules *json, const json_t *object) {
    struct buffer keys = {0};
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)object, key, value) {
        BUFFER_PUSH(&keys, const char *, key);
    }
    if (json->sorts_keys && keys.size)
        qsort(keys.data, BUFFER_COUNT(&keys, const char *), sizeof key, compare_keys);
    json->grammar->rules.failed |= keys.failed;
    return keys;
}

/* The fewest digits that give the same number. */
static int precision_of(double real) {
    char text[32];
    int n_digits = 14;
    do
        snprintf(text, sizeof text, "%.*g", ++n_digits, real);
    while (n_digits < 17 && strtod(text, NULL) != real);
    return n_digits;
}

static uint32_t spell_container(const struct json_rules *json, const json_t *value) {
    struct grammar *g = json->grammar;
    struct buffer keys = json_rules_order(json, value);
    const size_t count = BUFFER_COUNT(&keys, const char *) + json_array_size(value);
    uint32_t rest = RULE_EMPTY;
    for (size_t i = count; i-- > 0;) {
        const char *key = keys.size ? BUFFER_ITEMS(&keys, const char *)[i] : NULL;
        const uint32_t item = key ? SEQUENCE(g, json_rules_key(json, key),
                                             json_rules_literal(json_rules_or(json->members, json),
                                                                json_object_get(value, key)))
                                  : json_rules_literal(json, json_array_get(value, i));
        rest = SEQUENCE(g, i ? json->comma : RULE_EMPTY, item, rest);
    }
    buffer_free(&keys);
    return json_rules_enclose(json, json_is_object(value) ? "{}" : "[]",
                              count ? rest : RULE_NOTHING, count == 0);
}

uint32_t json_rules_literal(const struct json_rules *json, const json_t *value) {
    if (json->grammar->is_too_large)
        return RULE_NOTHING;
    if (json_is_string(value) && json->is_raw)
        return json_rules_quoted(json, grammar_bytes(json->grammar, json_string_value(value),
                                                     json_string_length(value)));
    if (json->others)
        return json_rules_other(json, json_rules_literal(json->others, value));
    if (json_is_null(value) || json_is_boolean(value))
        return json_is_null(value) ? json->null : json_is_true(value) ? json->yes : json->no;
    if ((json_is_object(value) || json_is_array(value)) && (json->keys || json->is_raw))
        return spell_container(json, value);
    const int precision = json_is_real(value) ? precision_of(json_real_value(value)) : 0;
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(precision));
    json->grammar->rules.failed |= !text;
    const uint32_t rule = text ? grammar_text(json->grammar, text) : RULE_NOTHING;
    free(text);
    return rule;
}

uint32_t json_rules_key(const struct json_rules *json, const char *name) {
    json_t *string = json_string(name);
    const uint32_t rule = SEQUENCE(
        json->grammar, json_rules_literal(json_rules_or(json->keys, json), string), json->colon);
    json_decref(string);
    return rule;
}

uint32_t json_rules_list(const struct json_rules *json, uint32_t item, uint32_t least,
                         uint32_t most) {
    struct grammar *g = json->grammar;
    if (most == 0)
        return RULE_NOTHING;
    return SEQUENCE(g, item,
                    grammar_repeat(g, SEQUENCE(g, json->comma, item), least ? least - 1 : 0,
                                   most == UNBOUNDED ? most : most - 1));
}

uint32_t json_rules_enclose(const struct json_rules *json, const char *brackets, uint32_t inside,
                            bool may_be_empty) {
    struct grammar *g = json->grammar;
    if (json->open_object && *brackets == '{')
        return CHOICE(g, SEQUENCE(g, json->open_object, inside, json->close_object),
                      may_be_empty ? json->empty_object : RULE_NOTHING);
    return SEQUENCE(
        g, grammar_bytes(g, brackets, 1), json->space,
        CHOICE(g, SEQUENCE(g, inside, json->space), may_be_empty ? RULE_EMPTY : RULE_NOTHING),
        grammar_bytes(g, brackets + 1, 1));
}
