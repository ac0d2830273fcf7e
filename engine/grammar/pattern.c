#include "engine/grammar/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unicode/uset.h>
#include <unicode/ustring.h>

#include "engine/grammar/characters.h"
#include "engine/grammar/intersection.h"
#include "engine/text/utf8.h"

enum { MAX_DEPTH = 32, MAX_BYTES = 1 << 14, MAX_COUNT = 1000000 };
enum { MAX_PROPERTY_BYTES = 64, PROPERTY_WORK = 1024 };
#define NOT_SINGLE UINT32_MAX

struct reader {
    struct grammar *grammar;
    const char *at, *end;
    uint32_t anything;
    const char *problem; /* the first */
    bool is_refused;     /* it is then at the end */
    unsigned n_passed_over;
    int depth;
    bool is_raw, is_in_group, has_plain_spelling;
};

/* For an assertion, without which the pattern only matches more. */
static uint32_t pass_over(struct reader *r, const char *problem) {
    r->problem = r->problem ? r->problem : problem;
    r->n_passed_over++;
    return RULE_EMPTY;
}

static uint32_t refuse(struct reader *r, const char *problem) {
    pass_over(r, problem);
    r->is_refused = true;
    r->at = r->end;
    return RULE_NOTHING;
}

static bool is_at(const struct reader *r, const char *any_of) {
    return r->at < r->end && *r->at && strchr(any_of, *r->at);
}

static bool skip(struct reader *r, const char *text) {
    const size_t size = strlen(text);
    const bool is_there = (size_t)(r->end - r->at) >= size && memcmp(r->at, text, size) == 0;
    r->at += is_there ? size : 0;
    return is_there;
}

static uint32_t read_plain(struct reader *r) {
    uint32_t character = 0;
    const size_t length = utf8_decode(r->at, (size_t)(r->end - r->at), &character);
    r->at += length;
    return length ? character : refuse(r, "it ends too early");
}

static uint32_t read_hex(struct reader *r, int n_digits) {
    char digits[5] = "";
    for (int i = 0; i < n_digits; i++) {
        if (!is_at(r, "0123456789abcdefABCDEF"))
            return refuse(r, "an escape lacks its digits");
        digits[i] = *r->at++;
    }
    return (uint32_t)strtoul(digits, NULL, 16);
}

/* For \d, \w, \s and their opposites. */
static void add_named_class(char letter, struct buffer *ranges) {
    static const struct character_range word[] = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
    static const struct character_range space[] = {
        {'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
        {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
    struct buffer own = {0};
    if (tolower(letter) == 's')
        buffer_append(&own, space, sizeof space);
    else
        buffer_append(&own, word, tolower(letter) == 'w' ? sizeof word : sizeof *word);
    if (isupper(letter))
        characters_invert(&own);
    buffer_append(ranges, own.data, own.size);
    ranges->failed |= own.failed;
    buffer_free(&own);
}

/* Categories, binary properties and scripts. Others, such as names, would take long to look up. */
static bool is_usual_property(struct reader r, const char *close) {
    r.at += strlen("\\p");
    return skip(&r, "{") &&
           (skip(&r, "Script=") || skip(&r, "sc=") || !memchr(r.at, '=', (size_t)(close - r.at)));
}

/* For \p{...} and \P{...}, from the backslash on. ICU's sets have the same notation. */
static void read_property(struct reader *r, struct buffer *ranges) {
    const char *close = memchr(r->at, '}', (size_t)(r->end - r->at));
    if (!close || !is_usual_property(*r, close)) {
        refuse(r, "it has an unknown Unicode property");
        return;
    }
    UChar name[MAX_PROPERTY_BYTES];
    int32_t length = 0;
    UErrorCode status = U_ZERO_ERROR;
    u_strFromUTF8(name, MAX_PROPERTY_BYTES, &length, r->at, (int32_t)(close + 1 - r->at), &status);
    USet *set = U_SUCCESS(status) ? uset_openPattern(name, length, &status) : NULL;
    if (!set) {
        refuse(r, "it has an unknown Unicode property");
        return;
    }
    r->at = close + 1;
    r->grammar->work += PROPERTY_WORK;
    for (int32_t i = 0; i < uset_getItemCount(set); i++) {
        UChar32 least, most;
        if (uset_getItem(set, i, &least, &most, NULL, 0, &status) == 0)
            BUFFER_PUSH(ranges, struct character_range, .least = (uint32_t)least,
                        .most = (uint32_t)most);
    }
    uset_close(set);
    if (!grammar_has_room(r->grammar, ranges->size))
        refuse(r, "it has too many Unicode properties");
}

/* Returns a character, or adds a class to `ranges` and returns NOT_SINGLE. */
static uint32_t read_character(struct reader *r, struct buffer *ranges) {
    static const char letters[] = "nrtfv", meanings[] = "\n\r\t\f\v";
    if (!skip(r, "\\"))
        return read_plain(r);
    if (is_at(r, "dDwWsS")) {
        add_named_class(*r->at++, ranges);
        return NOT_SINGLE;
    }
    if (is_at(r, "pP")) {
        r->at--;
        read_property(r, ranges);
        return NOT_SINGLE;
    }
    if (is_at(r, letters))
        return (uint32_t)meanings[strchr(letters, *r->at++) - letters];
    if (is_at(r, "xu"))
        return read_hex(r, *r->at++ == 'x' ? 2 : 4);
    if (r->at < r->end && isalnum((unsigned char)*r->at))
        return refuse(r, "it has a back-reference, or an unknown escape");
    return read_plain(r);
}

static void read_class(struct reader *r, struct buffer *ranges) {
    const bool is_inverted = skip(r, "^");
    while (!r->is_refused && !skip(r, "]")) {
        const uint32_t least = read_character(r, ranges);
        if (least == NOT_SINGLE)
            continue;
        const bool is_range = r->end - r->at > 1 && r->at[1] != ']' && skip(r, "-");
        const uint32_t most = is_range ? read_character(r, ranges) : least;
        if (most == NOT_SINGLE || most < least)
            refuse(r, "a range of characters is out of order");
        else
            BUFFER_PUSH(ranges, struct character_range, least, most);
    }
    if (is_inverted)
        characters_invert(ranges);
}

static uint32_t read_set(struct reader *r) {
    static const struct character_range in_line[] = {
        {0, '\n' - 1}, {'\n' + 1, '\r' - 1}, {'\r' + 1, 0x2027}, {0x202A, LAST_CHARACTER}};
    struct buffer ranges = {0};
    uint32_t single = NOT_SINGLE;
    if (skip(r, "["))
        read_class(r, &ranges);
    else if (skip(r, "."))
        buffer_append(&ranges, in_line, sizeof in_line);
    else
        single = read_character(r, &ranges);
    if (single != NOT_SINGLE)
        BUFFER_PUSH(&ranges, struct character_range, single, single);
    r->grammar->rules.failed |= ranges.failed;
    const uint32_t rule =
        ranges.size ? characters_rule(r->grammar, BUFFER_ITEMS(&ranges, struct character_range),
                                      BUFFER_COUNT(&ranges, struct character_range), r->is_raw)
                    : RULE_NOTHING;
    buffer_free(&ranges);
    return rule;
}

static uint32_t read_sequence(struct reader *r);

static bool skip_lookahead(struct reader *r, bool *is_negative) {
    *is_negative = skip(r, "(?!");
    return *is_negative || skip(r, "(?=");
}

static bool is_at_lookahead(struct reader r) {
    bool is_negative;
    return skip_lookahead(&r, &is_negative);
}

static void skip_group_kind(struct reader *r) {
    if (skip(r, "?<") || skip(r, "?P<")) {
        while (r->at < r->end && !skip(r, ">"))
            r->at++;
    } else if (is_at(r, "?") && !skip(r, "?:")) {
        refuse(r, "it has a flag, or an unknown kind of group");
    }
}

/* After its opening. */
static uint32_t read_group(struct reader *r) {
    if (++r->depth > MAX_DEPTH)
        return refuse(r, "its groups are nested too deeply");
    uint32_t any = RULE_NOTHING;
    do
        any = CHOICE(r->grammar, read_sequence(r), any);
    while (skip(r, "|"));
    r->depth--;
    if (is_at(r, "$"))
        return refuse(r, "it has an anchor inside a group");
    return skip(r, ")") ? any : refuse(r, "a group is not closed");
}

static uint32_t read_count(struct reader *r, uint32_t if_none) {
    uint32_t count = is_at(r, "0123456789") ? 0 : if_none;
    while (is_at(r, "0123456789"))
        if ((count = count * 10 + (uint32_t)(*r->at++ - '0')) > MAX_COUNT)
            return refuse(r, "a count is too large");
    return count;
}

static uint32_t read_quantifier(struct reader *r, uint32_t rule) {
    uint32_t least, most;
    if (is_at(r, "*+?")) {
        least = *r->at == '+';
        most = *r->at++ == '?' ? 1 : UNBOUNDED;
    } else if (skip(r, "{")) {
        least = read_count(r, UNBOUNDED);
        most = skip(r, ",") ? read_count(r, UNBOUNDED) : least;
        if (least == UNBOUNDED || least > most || !skip(r, "}"))
            return refuse(r, "a count in braces is malformed");
    } else {
        return rule;
    }
    skip(r, "?"); /* a lazy quantifier matches the same texts */
    return grammar_repeat(r->grammar, rule, least, most);
}

static uint32_t read_choices(struct reader *r, bool may_anchor);

/* After its opening. Returns the rests of a string that start with a match. */
static uint32_t read_lookaround(struct reader *r, bool may_anchor) {
    if (++r->depth > MAX_DEPTH)
        return refuse(r, "its groups are nested too deeply");
    const uint32_t rule = read_choices(r, may_anchor);
    r->depth--;
    return skip(r, ")") ? rule : refuse(r, "a group is not closed");
}

static uint32_t read_atom(struct reader *r) {
    bool is_negative;
    if (skip_lookahead(r, &is_negative) || skip(r, "(?<=") || skip(r, "(?<!")) {
        read_lookaround(r, true);
        return pass_over(r, "it has a lookbehind, or a lookahead inside a group");
    }
    if (skip(r, "\\b") || skip(r, "\\B"))
        return pass_over(r, "it has a word boundary");
    if (!skip(r, "("))
        return read_set(r);
    skip_group_kind(r);
    const bool was_in_group = r->is_in_group;
    r->is_in_group = true;
    const uint32_t group = read_group(r);
    r->is_in_group = was_in_group;
    return group;
}

/* Outside groups it stops at a lookahead. */
static uint32_t read_sequence(struct reader *r) {
    struct buffer parts = {0};
    while (r->at < r->end && !is_at(r, "|)$") && (r->is_in_group || !is_at_lookahead(*r))) {
        if (is_at(r, "^*+?{"))
            refuse(r, *r->at == '^' ? "it has an anchor in its middle" : "it repeats nothing");
        const uint32_t atom = read_atom(r);
        BUFFER_PUSH(&parts, uint32_t, read_quantifier(r, atom));
    }
    r->grammar->rules.failed |= parts.failed;
    const uint32_t all = grammar_join(r->grammar, RULE_SEQUENCE, BUFFER_ITEMS(&parts, uint32_t),
                                      BUFFER_COUNT(&parts, uint32_t));
    buffer_free(&parts);
    return all;
}

/* A match from here on, and all that follows it in the string. A lookahead is about that same rest,
 * so it is one more rule that the rest must, or must not, match. */
static uint32_t read_rest(struct reader *r, bool is_at_start) {
    struct grammar *g = r->grammar;
    const uint32_t match = read_sequence(r);
    bool is_negative;
    if (!skip_lookahead(r, &is_negative))
        return SEQUENCE(g, match, skip(r, "$") ? RULE_EMPTY : r->anything);
    /* With the same spelling throughout, an escape cannot hide a character from the lookahead. */
    if (!r->has_plain_spelling)
        r->anything = grammar_repeat(g, characters_any(g, r->is_raw), 0, UNBOUNDED);
    r->has_plain_spelling = true;
    is_at_start &= match == RULE_EMPTY;
    const unsigned n_passed_over = r->n_passed_over;
    const uint32_t ahead = read_lookaround(r, is_at_start);
    const bool is_usable = !is_negative || r->n_passed_over == n_passed_over;
    if (++r->depth > MAX_DEPTH)
        return refuse(r, "it has too many lookaheads");
    uint32_t rest = read_rest(r, is_at_start);
    r->depth--;
    if (is_usable && !r->is_refused &&
        !(is_negative ? grammar_subtract : grammar_intersect)(g, &rest, ahead))
        pass_over(r, "a lookahead makes it too large");
    return SEQUENCE(g, match, rest);
}

/* Those of a lookaround. */
static uint32_t read_choices(struct reader *r, bool may_anchor) {
    const bool was_in_group = r->is_in_group;
    r->is_in_group = false;
    uint32_t any = RULE_NOTHING;
    do {
        if (skip(r, "^") && !may_anchor)
            pass_over(r, "it has an anchor in its middle");
        any = CHOICE(r->grammar, read_rest(r, may_anchor), any);
    } while (skip(r, "|"));
    r->is_in_group = was_in_group;
    return any;
}

bool pattern_rule(const struct json_rules *json, const char *pattern, size_t size, uint32_t *rule,
                  struct error *err) {
    struct grammar *grammar = json->grammar;
    const uint32_t anything = json->characters;
    struct reader r = {.grammar = grammar,
                       .at = pattern,
                       .end = pattern + size,
                       .anything = anything,
                       .is_raw = json->is_raw};
    if (size > MAX_BYTES)
        refuse(&r, "it is too long");
    *rule = RULE_NOTHING;
    do {
        const bool is_anchored = skip(&r, "^");
        const uint32_t rest = read_rest(&r, is_anchored);
        *rule =
            CHOICE(grammar, SEQUENCE(grammar, is_anchored ? RULE_EMPTY : anything, rest), *rule);
    } while (skip(&r, "|"));
    if (r.at < r.end)
        refuse(&r, *r.at == ')' ? "a group is not opened" : "it has an anchor in its middle");
    if (r.is_refused)
        *rule = anything;
    return !r.problem || fail(err, "%s", r.problem);
}
