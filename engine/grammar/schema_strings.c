/* The strings that a schema allows. */
#include <string.h>

#include "engine/grammar/characters.h"
#include "engine/grammar/intersection.h"
#include "engine/grammar/pattern.h"
#include "engine/grammar/schema_parts.h"
#include "engine/text/utf8.h"
#include "kernels/numbers.h"

/* Counting a raw string's characters takes a state for each of them and each byte of its end. */
enum { MAX_RAW_LENGTH = 288 };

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
#define UUID(version) "^" HEX "{8}-" HEX "{4}-" version HEX "{3}-[89abAB]" HEX "{3}-" HEX "{12}$"
#define URI_PART "(?:[\\w.~!$&'()*+,;=:@/?-]|%" HEX "{2}){0,300}"

static const struct string_format {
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
    {"uuid1", 36, UUID("1")},
    {"uuid3", 36, UUID("3")},
    {"uuid4", 36, UUID("4")},
    {"uuid5", 36, UUID("5")},
    {"uuid7", 36, UUID("7")},
    {"uri", 2071,
     "^[a-z][a-z0-9]{0,15}://" LABEL "(?:\\." LABEL "){0,5}(?::[1-9]\\d{0,3})?(?:[/?]" URI_PART
     ")?(?:#" URI_PART ")?$"},
};

/* They say what a string is for, and any string will do. */
static const char *const free_formats[] = {"path", "password", "binary"};

static uint32_t matching(struct compiler *c, const char *pattern, size_t size) {
    if (!schema_spend(c, size))
        return RULE_NOTHING;
    uint32_t rule;
    struct error cause;
    if (!pattern_rule(c->json, pattern, size, &rule, &cause)) {
        error_prefix(&cause, "cannot be enforced");
        schema_forgo(c, "pattern", cause.message);
    }
    return rule;
}

/* NULL if it demands nothing that can be enforced. */
static const struct string_format *find_format(struct compiler *c, const char *name) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(name, formats[i].name) == 0)
            return &formats[i];
    for (size_t i = 0; i < COUNT_OF(free_formats); i++)
        if (strcmp(name, free_formats[i]) == 0)
            return NULL;
    struct error reason;
    error_set(&reason, "cannot be enforced for \"%.80s\"", name);
    schema_forgo(c, "format", reason.message);
    return NULL;
}

static uint32_t formatted(struct compiler *c, const struct string_format *format) {
    if (!json_object_get(c->known, format->name))
        json_object_set_new(c->known, format->name,
                            json_integer(matching(c, format->pattern, strlen(format->pattern))));
    return (uint32_t)json_integer_value(json_object_get(c->known, format->name));
}

/* A lower limit alone makes a far smaller rule, so it is kept even if the upper one cannot be. */
static uint32_t limit_length(struct compiler *c, uint32_t rule, uint32_t least, uint32_t most) {
    struct grammar *g = c->grammar;
    const uint32_t character = characters_any(g, c->json->is_raw);
    const char *reason = c->json->is_raw ? "is too large to enforce in this model's format of calls"
                                         : "is too large to enforce beside its pattern or format";
    if (most != UNBOUNDED) {
        if ((!c->json->is_raw || most <= MAX_RAW_LENGTH) &&
            grammar_intersect(g, &rule, grammar_repeat(g, character, least, most)))
            return rule;
        schema_forgo(c, "maxLength", reason);
    }
    if (least > 0 && !grammar_intersect(g, &rule, grammar_repeat(g, character, least, UNBOUNDED)))
        schema_forgo(c, "minLength", reason);
    return rule;
}

/* The characters that whatever ends a string has, or starts with. `rest` gets all others. */
static uint32_t end_characters(struct grammar *g, const struct long_strings *strings,
                               bool only_first, uint32_t *rest) {
    struct buffer ranges = {0};
    if (!only_first || strings->starts['\n'])
        BUFFER_PUSH(&ranges, struct character_range, .least = '\n', .most = '\n');
    for (const char *at = strings->end; *at; at++) {
        uint32_t code;
        if (utf8_decode(at, strlen(at), &code) && (!only_first || strings->starts[(uint8_t)*at]))
            BUFFER_PUSH(&ranges, struct character_range, .least = code, .most = code);
    }
    uint32_t kinds[2];
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        characters_invert(&ranges);
        kinds[i] = characters_rule(g, BUFFER_ITEMS(&ranges, struct character_range),
                                   BUFFER_COUNT(&ranges, struct character_range), true);
    }
    g->rules.failed |= ranges.failed;
    buffer_free(&ranges);
    *rest = kinds[0];
    return kinds[1];
}

static bool make_units(struct compiler *c, struct long_strings *strings) {
    struct grammar *g = c->grammar;
    uint32_t plain, other;
    const uint32_t first = end_characters(g, strings, true, &plain);
    uint32_t tail = SEQUENCE(
        g, first, grammar_repeat(g, end_characters(g, strings, false, &other), 0, UNBOUNDED));
    uint32_t run = SEQUENCE(g, tail, other);
    if (!grammar_intersect(g, &run, c->json->characters) ||
        !grammar_intersect(g, &tail, c->json->characters))
        return false;
    strings->unit = CHOICE(g, plain, run);
    strings->tail = tail;
    return true;
}

/* A long raw string is counted in units, so that none within the limit is cut short. A unit is a
 * character, or else a run that starts as the string's end does and stops after a character that
 * the end lacks. So no end can span two of them. */
static uint32_t limit_raw_length(struct compiler *c, uint32_t least, uint32_t most) {
    struct grammar *g = c->grammar;
    struct long_strings *strings = c->json->long_strings;
    if (most <= MAX_RAW_LENGTH || most == UNBOUNDED || least > most || !strings ||
        !(strings->unit || make_units(c, strings)))
        return limit_length(c, c->json->characters, least, most);
    /* Such a string may be long enough with too few units. */
    const bool counts_short = least > 1 && least <= MAX_RAW_LENGTH;
    const uint32_t twice = (uint32_t)min_size(2 * (size_t)least, MAX_RAW_LENGTH);
    return CHOICE(g,
                  SEQUENCE(g, grammar_repeat(g, strings->unit, least ? least - 1 : 0, most - 1),
                           CHOICE(g, strings->unit, strings->tail)),
                  least == 0     ? RULE_EMPTY
                  : counts_short ? limit_length(c, c->json->characters, least, twice)
                                 : RULE_NOTHING);
}

uint32_t schema_strings(struct compiler *c, json_t *schema) {
    const json_t *pattern = json_object_get(schema, "pattern");
    const char *name = json_string_value(json_object_get(schema, "format"));
    const struct string_format *format = name && !pattern ? find_format(c, name) : NULL;
    uint32_t least = schema_count(schema, "minLength", 0);
    uint32_t most = schema_count(schema, "maxLength", UNBOUNDED);
    uint32_t rule = c->json->characters;
    if (pattern)
        rule = matching(c, json_string_value(pattern), json_string_length(pattern));
    if (pattern && c->json->is_raw && !grammar_intersect(c->grammar, &rule, c->json->characters)) {
        schema_forgo(c, "pattern", "is too large to enforce in this model's format of calls");
        rule = c->json->characters;
    }
    if (format) {
        rule = formatted(c, format);
        least = least > 1 ? least : 0; /* none of them allows an empty string */
        most = most < format->longest ? most : UNBOUNDED;
    }
    if (rule == c->json->characters && least == 0 && most == UNBOUNDED)
        return c->json->string;
    if (rule == c->json->characters)
        rule = c->json->is_raw ? limit_raw_length(c, least, most)
                               : grammar_repeat(c->grammar, c->json->character, least, most);
    else if (least > 0 || most != UNBOUNDED)
        rule = limit_length(c, rule, least, most);
    return json_rules_quoted(c->json, rule);
}
