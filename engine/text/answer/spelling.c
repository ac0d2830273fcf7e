#include "engine/text/answer/spelling.h"

#include <string.h>

#include "kernels/numbers.h"

enum { MAX_INDENT = 32, MAX_WORD_BYTES = 128, MAX_DIGITS = 6 };
#define NO_MATCH SIZE_MAX

/* The operators that stand for a run of some bytes. */
static const struct run {
    const char *symbol, *bytes;
    uint32_t least, most;
    bool has_letters;
} runs[] = {
    {.symbol = GAP, .most = UNBOUNDED, .bytes = " \t\r\n"},
    {.symbol = LINES, .most = 2, .bytes = "\n"},
    {.symbol = WORD,
     .least = 1,
     .most = MAX_WORD_BYTES,
     .bytes = "0123456789_-.:/",
     .has_letters = true},
    {.symbol = DIGITS, .least = 1, .most = MAX_DIGITS, .bytes = "0123456789"},
};

static const struct run *find_run(char symbol) {
    for (size_t i = 0; spelling_is_operator(symbol) && i < COUNT_OF(runs); i++)
        if (*runs[i].symbol == symbol)
            return &runs[i];
    return NULL;
}

/* A run stops at the byte that is to follow it. */
static bool is_in_run(const struct run *run, char byte, char next) {
    const bool is_letter = (byte | ' ') >= 'a' && (byte | ' ') <= 'z';
    return byte && byte != next && (strchr(run->bytes, byte) || (run->has_letters && is_letter));
}

static bool ends_alternative(char byte) {
    return !byte || byte == *OR || byte == *END_OF;
}

struct scan {
    const char *spelling, *text;
    size_t size;
    bool may_grow;
};

static size_t match_run(struct scan *scan, const struct run *run, size_t start) {
    size_t at = start;
    while (at < scan->size && at - start < run->most &&
           is_in_run(run, scan->text[at], *scan->spelling))
        at++;
    scan->may_grow |= at == scan->size && at - start < run->most;
    return at - start < run->least ? NO_MATCH : at;
}

static size_t match_one(struct scan *scan, size_t at);

static size_t match_longest(struct scan *scan, size_t start) {
    size_t longest = NO_MATCH;
    do {
        size_t at = start;
        while (!ends_alternative(*scan->spelling))
            at = match_one(scan, at);
        if (at != NO_MATCH && (longest == NO_MATCH || at > longest))
            longest = at;
    } while (*scan->spelling && *scan->spelling++ == *OR);
    return longest;
}

/* Moves past one byte or group of the spelling, even after a mismatch. */
static size_t match_one(struct scan *scan, size_t at) {
    const char byte = *scan->spelling++;
    if (byte == *ONE_OF)
        return match_longest(scan, at);
    if (at == NO_MATCH)
        return NO_MATCH;
    const struct run *run = find_run(byte);
    if (run)
        return match_run(scan, run, at);
    scan->may_grow |= at == scan->size;
    return at < scan->size && scan->text[at] == byte ? at + 1 : NO_MATCH;
}

struct match spelling_match(const char *spelling, const char *text, size_t size) {
    struct scan scan = {.spelling = spelling, .text = text, .size = size};
    size_t at = spelling ? 0 : NO_MATCH;
    while (at != NO_MATCH && *scan.spelling)
        at = match_one(&scan, at);
    return (struct match){
        .size = at == NO_MATCH ? 0 : at, .is_whole = at != NO_MATCH, .may_grow = scan.may_grow};
}

static uint32_t short_gap(struct grammar *g) {
    const uint32_t space = grammar_text(g, " ");
    const uint32_t indent =
        grammar_repeat(g, CHOICE(g, space, grammar_text(g, "\t")), 0, MAX_INDENT);
    return CHOICE(g, RULE_EMPTY, space,
                  SEQUENCE(g, grammar_repeat(g, grammar_text(g, "\n"), 1, 2), indent));
}

static uint32_t run_rule(struct grammar *g, const struct run *run, char next, bool is_wide) {
    if (*run->symbol == *GAP && !is_wide)
        return short_gap(g);
    uint32_t any = RULE_NOTHING;
    for (int first = 1, end = 1; first < INT8_MAX; first = ++end) {
        while (end < INT8_MAX && is_in_run(run, (char)end, next))
            end++;
        if (end > first)
            any = CHOICE(g, any, grammar_byte(g, (uint8_t)first, (uint8_t)(end - 1)));
    }
    return grammar_repeat(g, any, run->least, is_wide && run->least ? UNBOUNDED : run->most);
}

/* Reads alternatives, to the end of their group or of the spelling. */
static uint32_t read_alternatives(struct grammar *g, const char **at, bool is_wide) {
    uint32_t any = RULE_NOTHING;
    do {
        struct buffer rules = {0};
        while (!ends_alternative(**at)) {
            const char byte = *(*at)++;
            const struct run *run = find_run(byte);
            BUFFER_PUSH(&rules, uint32_t,
                        byte == *ONE_OF ? read_alternatives(g, at, is_wide)
                        : run           ? run_rule(g, run, **at, is_wide)
                                        : grammar_bytes(g, &byte, 1));
        }
        g->rules.failed |= rules.failed;
        any = CHOICE(g, any,
                     grammar_join(g, RULE_SEQUENCE, BUFFER_ITEMS(&rules, uint32_t),
                                  BUFFER_COUNT(&rules, uint32_t)));
        buffer_free(&rules);
    } while (**at && *(*at)++ == *OR);
    return any;
}

uint32_t spelling_rule(struct grammar *g, const char *spelling) {
    return spelling ? read_alternatives(g, &spelling, false) : RULE_NOTHING;
}

uint32_t spelling_wide_rule(struct grammar *g, const char *spelling) {
    return spelling ? read_alternatives(g, &spelling, true) : RULE_NOTHING;
}

/* Whether models put white space where the template has none. */
static bool invites_space(char before, char after, bool is_json) {
    if (before == '>' && (after == '<' || (is_json && after == '{')))
        return true;
    return is_json && (before == '{' || after == '}' || (before == '}' && strchr("<]", after)) ||
                       (after == '"' && strchr(":,", before)));
}

void spelling_loosen(struct buffer *out, const char *text, size_t size, bool is_json) {
    const char *any_space = is_json ? GAP : LINES;
    for (size_t at = 0, end = 0; at < size; at = end) {
        while (end < size && spelling_is_space(text[end]))
            end++;
        if (end > at && (is_json || memchr(text + at, '\n', end - at))) {
            buffer_printf(out, ONE_OF "%.*s" OR "%s" END_OF, (int)(end - at), text + at, any_space);
            continue;
        }
        const char before = (char)(at ? text[at - 1] : 'a');
        if (end == at && !spelling_is_space(before) && invites_space(before, text[at], is_json))
            buffer_append_text(out, any_space);
        end += end == at;
        buffer_append(out, text + at, end - at);
    }
}
