/* A recursive descent, which builds rules as it reads. Its work is linear in the text. */
#include "engine/grammar/gbnf.h"

#include <ctype.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "engine/grammar/characters.h"
#include "engine/text/utf8.h"
#include "kernels/numbers.h"

enum {
    MAX_TEXT_BYTES = 1 << 22,
    MAX_DEPTH = 256,
    MAX_NUMBER = INT32_MAX,
    MAX_QUOTED = 80, /* bytes of a name in a message */
    END = -1,
};

struct name {
    const char *first_use, *definition; /* in the text; the second is NULL until there is one */
    int size;
    uint32_t declared, body;
};

struct parser {
    struct grammar *grammar;
    const struct lexicon *lexicon;
    const char *start, *at, *end;
    size_t depth;         /* of groups, within which a line end is only space */
    struct buffer names;  /* of struct name */
    json_t *places;       /* of those, by their text */
    struct buffer rules;  /* of uint32_t: a stack of those that wait to be joined */
    struct buffer text;   /* scratch */
    struct buffer ranges; /* scratch */
    uint32_t any_character;
    struct error *err;
};

static bool fail_at_place(const struct parser *p, const char *place) {
    const char *line = p->start;
    size_t number = 1;
    for (const char *at = p->start; at < place; at++)
        if (*at == '\n' || (*at == '\r' && (at + 1 == p->end || at[1] != '\n'))) {
            line = at + 1;
            number++;
        }
    return fail_within(p->err, "line %zu, column %zu", number,
                       utf8_count(line, (size_t)(place - line)) + 1);
}
#define fail_at(p, place, ...) (error_set((p)->err, __VA_ARGS__), fail_at_place(p, place), false)

static int peek(const struct parser *p) {
    return p->at < p->end ? (uint8_t)*p->at : END;
}

static bool is_one_of(int byte, const char *bytes) {
    return byte > 0 && strchr(bytes, byte);
}

static bool skip(struct parser *p, const char *text) {
    const size_t size = strlen(text);
    const bool is_there = (size_t)(p->end - p->at) >= size && memcmp(p->at, text, size) == 0;
    p->at += is_there ? size : 0;
    return is_there;
}

static bool is_at_line_end(const struct parser *p) {
    return peek(p) == END || is_one_of(peek(p), "\r\n");
}

static void skip_space(struct parser *p, bool crosses_lines) {
    for (bool is_comment = false; peek(p) != END; p->at++) {
        is_comment = !is_at_line_end(p) && (is_comment || peek(p) == '#');
        if (!is_comment && !is_one_of(peek(p), crosses_lines ? " \t\r\n" : " \t"))
            return;
    }
}

static bool refuse_next(struct parser *p, const char *expected) {
    uint32_t character = 0;
    const size_t size = utf8_decode(p->at, (size_t)(p->end - p->at), &character);
    if (is_at_line_end(p))
        return fail_at(p, p->at, "expected %s, but the line ends", expected);
    if (size == 0)
        return fail_at(p, p->at, "the text is not UTF-8");
    if (character < ' ' || character > '~')
        return fail_at(p, p->at, "expected %s, but found U+%04X", expected, character);
    return fail_at(p, p->at, "expected %s, but found `%c`", expected, *p->at);
}

static bool read_number(struct parser *p, uint32_t *number) {
    const char *start = p->at;
    uint64_t value = 0;
    for (; isdigit(peek(p)) && value <= MAX_NUMBER; p->at++)
        value = value * 10 + (uint64_t)(*p->at - '0');
    *number = (uint32_t)value;
    if (value > MAX_NUMBER)
        return fail_at(p, start, "a number may be at most %d", MAX_NUMBER);
    return p->at > start || refuse_next(p, "a number");
}

static bool read_hex(struct parser *p, const char *escape, int n_digits, uint32_t *character) {
    *character = 0;
    for (int i = 0; i < n_digits; i++, p->at++) {
        if (!isxdigit(peek(p)))
            return fail_at(p, escape, "\\%c needs %d hexadecimal digits", escape[1], n_digits);
        *character = *character << 4 | (uint32_t)((*p->at & 15) + (isdigit(peek(p)) ? 0 : 9));
    }
    return *character <= LAST_CHARACTER || fail_at(p, escape, "Unicode ends at U+10FFFF");
}

/* Within the literal or class that starts at `opening`. */
static bool read_character(struct parser *p, const char *opening, uint32_t *character) {
    const char *start = p->at;
    const bool is_escaped = skip(p, "\\");
    if (peek(p) == END)
        return fail_at(p, opening, "this `%c` is never closed", *opening);
    if (!is_escaped && skip(p, "\r\n"))
        p->at--;
    const size_t size = utf8_decode(p->at, (size_t)(p->end - p->at), character);
    if (size == 0)
        return fail_at(p, p->at, "the text is not UTF-8");
    p->at += size;
    if (!is_escaped || (size == 1 && ispunct((int)*character)))
        return true;
    const char letter = start[1];
    if (is_one_of(letter, "xuU"))
        return read_hex(p, start, letter == 'x' ? 2 : letter == 'u' ? 4 : 8, character);
    *character = letter == 't' ? '\t' : letter == 'r' ? '\r' : '\n';
    return is_one_of(letter, "trn") ||
           fail_at(p, start,
                   "unknown escape; there are \\n, \\r, \\t, \\xXX, \\uXXXX, \\UXXXXXXXX, and \\ "
                   "before punctuation");
}

static bool read_literal(struct parser *p, uint32_t *rule) {
    const char *opening = p->at++;
    buffer_truncate(&p->text, 0);
    while (!skip(p, "\"")) {
        const char *start = p->at;
        uint32_t character;
        if (!read_character(p, opening, &character))
            return false;
        if (character >= 0xD800 && character <= 0xDFFF)
            return fail_at(p, start, "a surrogate is no character; write the pair as \\UXXXXXXXX");
        utf8_append(&p->text, character);
    }
    *rule = grammar_bytes(p->grammar, p->text.data, p->text.size);
    return true;
}

/* JSON escapes only ASCII, so above that its spelling is plain UTF-8. */
static uint32_t range_rule(struct grammar *grammar, struct character_range range) {
    const struct character_range upper = {.least = (uint32_t)max_size(range.least, 0x80),
                                          .most = range.most};
    const uint32_t ascii = range.least < 0x80 ? grammar_byte(grammar, (uint8_t)range.least,
                                                             (uint8_t)min_size(range.most, 0x7F))
                                              : RULE_NOTHING;
    return CHOICE(grammar, ascii, characters_rule(grammar, &upper, 1, true));
}

static bool read_range(struct parser *p, const char *opening, struct character_range *range) {
    const char *start = p->at;
    if (!read_character(p, opening, &range->least))
        return false;
    range->most = range->least;
    if (p->end - p->at < 2 || p->at[1] == ']' || !skip(p, "-"))
        return true;
    return read_character(p, opening, &range->most) &&
           (range->least <= range->most || fail_at(p, start, "this range runs backwards"));
}

static bool read_class(struct parser *p, uint32_t *rule) {
    const char *opening = p->at++;
    const bool is_negated = skip(p, "^");
    buffer_truncate(&p->ranges, 0);
    for (struct character_range range; !skip(p, "]");
         buffer_append(&p->ranges, &range, sizeof range))
        if (!read_range(p, opening, &range))
            return false;
    if (p->at == opening + strlen("[]"))
        return fail_at(p, opening, "this class is empty; write \\] for a bracket in it");
    /* Inverting twice merges the ranges. */
    characters_invert(&p->ranges);
    if (!is_negated)
        characters_invert(&p->ranges);
    *rule = RULE_NOTHING;
    for (size_t i = 0; i < BUFFER_COUNT(&p->ranges, struct character_range); i++)
        *rule = CHOICE(p->grammar, *rule,
                       range_rule(p->grammar, BUFFER_ITEMS(&p->ranges, struct character_range)[i]));
    return true;
}

static int compare_pieces(const void *first, const void *second) {
    const struct piece *a = first, *b = second;
    const int order = memcmp(a->text, b->text, min_size(a->size, b->size));
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

static bool find_token(struct parser *p, const struct piece **piece) {
    const struct lexicon *lexicon = p->lexicon;
    const char *start = p->at;
    if (skip(p, "<[")) {
        uint32_t id;
        if (!read_number(p, &id) || (!skip(p, "]>") && !refuse_next(p, "`]>`")))
            return false;
        if (id >= lexicon->count)
            return fail_at(p, start, "there is no token %u: ids go from 0 to %zu", id,
                           lexicon->count - 1);
        *piece = lexicon_piece(lexicon, (int32_t)id);
    } else {
        for (; !skip(p, ">"); p->at++)
            if (is_at_line_end(p))
                return fail_at(p, start, "this `<` is never closed");
        const struct piece key = {.text = start, .size = (uint32_t)(p->at - start)};
        *piece = bsearch(&key, lexicon->pieces, lexicon->count, sizeof key, compare_pieces);
    }
    return (*piece && (*piece)->size > 0) ||
           fail_at(p, start,
                   "%.*s is not a token that this model's answers can show; plain text goes in "
                   "quotes, and the token that ends an answer is left out",
                   (int)utf8_complete_size(start, min_size((size_t)(p->at - start), MAX_QUOTED)),
                   start);
}

/* Our rules see text, however it is cut into tokens. So a token stands for its text, and a run of
 * other tokens for text that lacks it. A count of tokens cannot be told from the text. */
static bool read_token(struct parser *p, uint32_t *rule) {
    const char *start = p->at;
    const bool is_negated = skip(p, "!");
    const struct piece *piece;
    if ((peek(p) != '<' && !refuse_next(p, "a token after `!`")) || !find_token(p, &piece))
        return false;
    if (!is_negated) {
        *rule = grammar_bytes(p->grammar, piece->text, piece->size);
        return true;
    }
    if (memchr(piece->text, '\0', piece->size))
        return fail_at(p, start, "a token with a NUL cannot be negated; use a class");
    skip_space(p, p->depth > 0);
    const bool may_be_empty = skip(p, "*");
    if (!may_be_empty && !skip(p, "+"))
        return fail_at(p, start,
                       "a negated token is supported only with `*` or `+` right after it");
    buffer_truncate(&p->text, 0);
    buffer_append(&p->text, piece->text, piece->size);
    *rule = grammar_without(p->grammar, buffer_text(&p->text), may_be_empty);
    return true;
}

static bool is_in_name(int byte) {
    return byte < 0x80 && (isalnum(byte) || is_one_of(byte, "-_"));
}

static struct name *name_at(const struct parser *p, size_t index) {
    return BUFFER_ITEMS(&p->names, struct name) + index;
}

static bool read_name(struct parser *p, size_t *index) {
    const char *start = p->at;
    while (is_in_name(peek(p)))
        p->at++;
    buffer_truncate(&p->text, 0);
    buffer_append(&p->text, start, (size_t)(p->at - start));
    const json_t *known = json_object_get(p->places, buffer_text(&p->text));
    *index = known ? (size_t)json_integer_value(known) : BUFFER_COUNT(&p->names, struct name);
    if (known)
        return true;
    BUFFER_PUSH(&p->names, struct name, .first_use = start,
                .size = (int)min_size(p->text.size, MAX_QUOTED),
                .declared = grammar_declare(p->grammar));
    return (!p->names.failed && json_object_set_new(p->places, buffer_text(&p->text),
                                                    json_integer((json_int_t)*index)) == 0) ||
           fail_no_memory(p->err);
}

static bool read_choices(struct parser *p, uint32_t *rule);

static bool read_group(struct parser *p, uint32_t *rule) {
    const char *opening = p->at++;
    if (++p->depth > MAX_DEPTH)
        return fail_at(p, opening, "groups may nest only %d deep", MAX_DEPTH);
    if (!read_choices(p, rule))
        return false;
    p->depth--;
    if (peek(p) == END || peek(p) == ':')
        return fail_at(p, opening, "this `(` is never closed");
    return skip(p, ")") || refuse_next(p, "an item, `|` or `)`");
}

static bool read_item(struct parser *p, uint32_t *rule) {
    size_t index;
    switch (peek(p)) {
    case '"':
        return read_literal(p, rule);
    case '[':
        return read_class(p, rule);
    case '(':
        return read_group(p, rule);
    case '<':
    case '!':
        return read_token(p, rule);
    case '.':
        p->at++;
        *rule = p->any_character;
        return true;
    default:
        if (!read_name(p, &index))
            return false;
        *rule = name_at(p, index)->declared;
        return true;
    }
}

static bool read_counts(struct parser *p, const char *opening, uint32_t *least, uint32_t *most) {
    skip_space(p, p->depth > 0);
    if (!read_number(p, least))
        return false;
    skip_space(p, p->depth > 0);
    *most = skip(p, ",") ? UNBOUNDED : *least;
    skip_space(p, p->depth > 0);
    if (*most == UNBOUNDED && isdigit(peek(p)) && !read_number(p, most))
        return false;
    skip_space(p, p->depth > 0);
    return (skip(p, "}") || refuse_next(p, "`}`")) &&
           (*least <= *most || fail_at(p, opening, "the first count is above the second"));
}

static bool read_repeats(struct parser *p, uint32_t *rule) {
    for (skip_space(p, p->depth > 0); is_one_of(peek(p), "*+?{"); skip_space(p, p->depth > 0)) {
        const char *sign = p->at++;
        uint32_t least = *sign == '+', most = *sign == '?' ? 1 : UNBOUNDED;
        if (*sign == '{' && !read_counts(p, sign, &least, &most))
            return false;
        *rule = grammar_repeat(p->grammar, *rule, least, most);
    }
    return true;
}

/* Takes the rules from `first` on off the stack. */
static uint32_t join(struct parser *p, enum rule_kind kind, size_t first) {
    const size_t count = BUFFER_COUNT(&p->rules, uint32_t) - first;
    const uint32_t *rules = count ? BUFFER_ITEMS(&p->rules, uint32_t) + first : NULL;
    const uint32_t joined = grammar_join(p->grammar, kind, rules, count);
    buffer_truncate(&p->rules, first * sizeof joined);
    return joined;
}

static bool read_choices(struct parser *p, uint32_t *rule) {
    const size_t first_choice = BUFFER_COUNT(&p->rules, uint32_t);
    do {
        const size_t first_item = BUFFER_COUNT(&p->rules, uint32_t);
        for (skip_space(p, true); is_in_name(peek(p)) || is_one_of(peek(p), "\"[(<!.");) {
            if (!read_item(p, rule) || !read_repeats(p, rule))
                return false;
            if (p->grammar->is_too_large)
                return fail_at(p, p->at, "the grammar is too large to enforce");
            BUFFER_PUSH(&p->rules, uint32_t, *rule);
        }
        BUFFER_PUSH(&p->rules, uint32_t, join(p, RULE_SEQUENCE, first_item));
    } while (skip(p, "|"));
    *rule = join(p, RULE_CHOICE, first_choice);
    return true;
}

/* As in llama.cpp, the last definition of a name counts. */
static bool read_definition(struct parser *p) {
    const char *start = p->at;
    size_t index;
    uint32_t body;
    if (peek(p) == '|')
        return fail_at(p, start, "outside a group, a `|` must end a line, and cannot start one");
    if ((!is_in_name(peek(p)) && !refuse_next(p, "a rule's name")) || !read_name(p, &index))
        return false;
    skip_space(p, false);
    if ((!skip(p, "::=") && !refuse_next(p, "`::=`")) || !read_choices(p, &body))
        return false;
    name_at(p, index)->definition = start;
    name_at(p, index)->body = body;
    if (peek(p) == ':')
        return fail_at(p, p->at,
                       "the rule before this one has not ended; it goes on after a line that ends "
                       "in `|` or `::=`, so write \"\" there for no text");
    return is_at_line_end(p) || refuse_next(p, "an item, `|` or the end of the line");
}

static bool define_names(struct parser *p, uint32_t *root) {
    for (size_t i = 0; i < BUFFER_COUNT(&p->names, struct name); i++) {
        const struct name *name = name_at(p, i);
        if (!name->definition)
            return fail_at(p, name->first_use, "the rule \"%.*s\" is not defined", name->size,
                           name->first_use);
        grammar_define(p->grammar, name->declared, name->body);
    }
    const json_t *place = json_object_get(p->places, "root");
    if (!place)
        return fail(p->err, "there is no rule named root, which the whole answer must match");
    *root = name_at(p, (size_t)json_integer_value(place))->declared;
    return true;
}

static bool check_recursion(struct parser *p) {
    const uint32_t culprit = grammar_find_left_recursion(p->grammar);
    for (size_t i = 0; culprit && i < BUFFER_COUNT(&p->names, struct name); i++) {
        const struct name *name = name_at(p, i);
        if (name->declared == culprit)
            return fail_at(p, name->definition,
                           "the rule \"%.*s\" can start with itself; write this left recursion as "
                           "a repetition, with `*` or `+`",
                           name->size, name->first_use);
    }
    return true;
}

static bool read_all(struct parser *p, uint32_t *root) {
    p->any_character =
        range_rule(p->grammar, (struct character_range){.least = 0, .most = LAST_CHARACTER});
    if (skip(p, "\xEF\xBB\xBF"))
        p->start = p->at;
    for (skip_space(p, true); peek(p) != END; skip_space(p, true))
        if (!read_definition(p))
            return false;
    if (p->rules.failed || p->text.failed || p->ranges.failed)
        return fail_no_memory(p->err);
    return define_names(p, root) && check_recursion(p);
}

bool gbnf_rule(struct grammar *grammar, const char *text, size_t size,
               const struct lexicon *lexicon, uint32_t *rule, struct error *err) {
    if (size > MAX_TEXT_BYTES)
        return fail(err, "it has %zu bytes, but may have %d", size, MAX_TEXT_BYTES);
    struct parser p = {.grammar = grammar,
                       .lexicon = lexicon,
                       .start = text,
                       .at = text,
                       .end = text + size,
                       .places = json_object(),
                       .err = err};
    const bool ok = p.places ? read_all(&p, rule) : fail_no_memory(err);
    json_decref(p.places);
    buffer_free(&p.names);
    buffer_free(&p.rules);
    buffer_free(&p.text);
    buffer_free(&p.ranges);
    return ok;
}
