/* JSON's syntax as rules. White space is short, so that a model cannot get lost in it.
 *
 * Models spell a call's arguments in other ways too. Such a dialect is a copy of JSON's rules with
 * some of them replaced, and a schema compiles to it as it does to JSON. */
#pragma once

#include <jansson.h>

#include "engine/grammar/grammar.h"

/* For raw strings that are too long to count their characters one by one (schema_strings.c). */
struct long_strings {
    const char *end; /* has each character of whatever ends a string, but for line feeds */
    bool starts[UINT8_MAX + 1]; /* the bytes that such an end can start with */
    uint32_t unit, tail;        /* RULE_NOTHING until they are needed */
};

struct json_rules {
    struct grammar *grammar;
    uint32_t space, comma, colon; /* the last two with their spaces */
    uint32_t character, characters;
    uint32_t open_quote, close_quote;
    uint32_t null, yes, no;
    uint32_t string, number, object, value;

    /* The rest is for dialects, and may be left zero. */
    bool is_raw;     /* strings have no escapes, so `characters` lacks whatever ends one */
    bool sorts_keys; /* whatever their case */
    struct long_strings *long_strings;
    const struct json_rules *keys;    /* whose strings are the keys of objects */
    const struct json_rules *members; /* for the values in objects */
    const struct json_rules *others;  /* for all but strings, which then stand between these: */
    uint32_t open_other, close_other;
    uint32_t open_object, close_object, empty_object; /* in place of braces */
};

struct json_rules json_rules_add(struct grammar *grammar);
/* The same, but its numbers may be longer than a schema's. */
struct json_rules json_rules_with_long_numbers(const struct json_rules *json);
/* Builds `object` and `value` anew, from a dialect's other rules. */
void json_rules_complete(struct json_rules *json);

static inline const struct json_rules *json_rules_or(const struct json_rules *special,
                                                     const struct json_rules *json) {
    return special ? special : json;
}

/* The rule is one of `json->others`, if there are such. */
uint32_t json_rules_other(const struct json_rules *json, uint32_t rule);
/* Puts an object's keys in the dialect's order. The caller frees the buffer of `const char *`. */
struct buffer json_rules_order(const struct json_rules *json, const json_t *object);

uint32_t json_rules_quoted(const struct json_rules *json, uint32_t inside);
uint32_t json_rules_literal(const struct json_rules *json, const json_t *value);
uint32_t json_rules_key(const struct json_rules *json, const char *name); /* with its colon */

/* From `least` to `most` items with commas between them, but at least one. */
uint32_t json_rules_list(const struct json_rules *json, uint32_t item, uint32_t least,
                         uint32_t most);
/* `brackets` is "[]" or "{}". */
uint32_t json_rules_enclose(const struct json_rules *json, const char *brackets, uint32_t inside,
                            bool may_be_empty);
