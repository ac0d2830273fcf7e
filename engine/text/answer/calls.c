#include "engine/text/answer/calls.h"

#include <ctype.h>
#include <string.h>

#include "engine/grammar/schema.h"
#include "engine/text/answer/message.h"
#include "kernels/numbers.h"

enum { MAX_HELD_BYTES = 1024, MAX_SCALAR_BYTES = 64 };

enum place {
    BEFORE_NAME,
    IN_JSON, /* which is passed on as it is: the arguments, or a string in quotes */
    IN_KEY,
    IN_STRING,
    IN_UNTYPED, /* text that is a string unless it turns out to be another value */
    IN_LITERAL, /* a value that shows its own end */
    AFTER_STRING,
    AFTER_VALUE,
};

/* One of several spellings. */
struct choice {
    enum verdict verdict;
    size_t index, size;
};

static bool may_wait(const struct chat_message *m) {
    return !m->has_ended && m->held.size < MAX_HELD_BYTES;
}

static struct match match_held(const struct chat_message *m, const char *spelling, size_t offset) {
    return spelling_match(spelling, buffer_text(&m->held) + offset, m->held.size - offset);
}

static struct choice choose_longest(const struct chat_message *m, const char *const *spellings,
                                    size_t count, size_t offset) {
    struct choice best = {.verdict = VERDICT_NO};
    for (size_t i = 0; i < count; i++) {
        const struct match match = match_held(m, spellings[i], offset);
        if (match.may_grow && may_wait(m))
            return (struct choice){.verdict = VERDICT_MAYBE};
        if (match.is_whole && (best.verdict == VERDICT_NO || match.size > best.size))
            best = (struct choice){.verdict = VERDICT_YES, .index = i, .size = match.size};
    }
    return best;
}

static struct buffer *arguments_of(struct chat_message *m) {
    return &BUFFER_ITEMS(&m->calls, struct tool_call)[chat_message_n_calls(m) - 1].arguments;
}

static void finish_arguments(struct chat_message *m) {
    if (m->reader.is_unfinished)
        buffer_append_text(arguments_of(m), arguments_of(m)->size ? "}" : "{}");
    m->reader.is_unfinished = false;
}

static void take_exit(struct chat_message *m, enum exit_kind kind) {
    struct call_reader *r = &m->reader;
    r->scan = (struct literal_scan){0};
    if (kind == TO_ARGUMENTS) {
        r->place = r->style->has_pairs ? IN_KEY : IN_JSON;
        return;
    }
    finish_arguments(m);
    r->place = BEFORE_NAME;
    r->style = kind == TO_END ? NULL : r->style;
}

/* What follows a name that ends at `offset`. JSON arguments must be seen to open. */
static struct choice choose_after_name(const struct chat_message *m, const struct call_style *style,
                                       size_t offset) {
    struct choice next = choose_longest(m, style->after_name, N_EXITS, offset);
    if (next.verdict == VERDICT_YES && !style->has_pairs)
        next.verdict = choose_longest(m, &(const char *){"{"}, 1, offset + next.size).verdict;
    return next;
}

/* One tool's name may be the start of another's, so it takes the text after it to tell. */
static enum verdict try_name(struct chat_message *m, const struct call_style *style,
                             size_t offset) {
    const size_t n_held = m->held.size - offset;
    const char *name, *found = "";
    const json_t *tool;
    struct choice exit = {.verdict = VERDICT_NO};
    json_object_foreach(m->form->tool_names, name, tool) {
        const size_t size = strlen(name);
        if (memcmp(name, buffer_text(&m->held) + offset, min_size(size, n_held)) != 0)
            continue;
        const struct choice next =
            size <= n_held ? choose_after_name(m, style, offset + size)
                           : (struct choice){.verdict = may_wait(m) ? VERDICT_MAYBE : VERDICT_NO};
        if (next.verdict == VERDICT_MAYBE)
            return VERDICT_MAYBE;
        if (next.verdict == VERDICT_YES && size > strlen(found)) {
            found = name;
            exit = next;
        }
    }
    if (!*found || !chat_message_start_call(m, found))
        return VERDICT_NO;
    chat_message_drop(m, offset + strlen(found) + exit.size);
    m->reader.style = style;
    m->reader.tool = json_object_get(m->form->tool_names, found);
    take_exit(m, (enum exit_kind)exit.index);
    return VERDICT_YES;
}

enum verdict calls_try_start(struct chat_message *m, const struct call_style *style) {
    const struct choice open = choose_longest(m, &style->open, 1, 0);
    return open.verdict == VERDICT_YES ? try_name(m, style, open.size) : open.verdict;
}

static bool read_name(struct chat_message *m) {
    const enum verdict verdict = try_name(m, m->reader.style, 0);
    if (verdict == VERDICT_NO) {
        m->reader.style = NULL;
        chat_message_drop(m, m->has_ended ? m->held.size : 0);
    }
    return verdict != VERDICT_MAYBE;
}

static void pass_byte(struct chat_message *m, struct buffer *out) {
    buffer_append(out, m->held.data, 1);
    chat_message_drop(m, 1);
}

static bool read_json(struct chat_message *m) {
    pass_byte(m, arguments_of(m));
    if (!arguments_of(m)->failed && literal_scan_last(&m->reader.scan, arguments_of(m), NULL)) {
        m->reader.is_unfinished = m->reader.style->has_pairs;
        m->reader.place = AFTER_VALUE;
    }
    return true;
}

/* Passes the part on, as the start of a string. */
static void start_string(struct chat_message *m) {
    buffer_append_text(arguments_of(m), "\"");
    literal_escape(arguments_of(m), m->reader.part.data, m->reader.part.size);
    buffer_truncate(&m->reader.part, 0);
}

static unsigned find_types(const json_t *tool, const char *key) {
    const json_t *members = json_object_get(tool, "types"), *own = json_object_get(members, key);
    const json_int_t types = json_integer_value(own ? own : json_object_get(members, ""));
    return types ? (unsigned)types : TYPE_ANY;
}

static bool is_enforced(const struct call_reader *r) {
    return json_is_true(json_object_get(r->tool, "enforced"));
}

static enum place place_of_value(const struct call_reader *r, bool is_marked_as_string) {
    if (r->style->escapes_strings)
        return IN_LITERAL;
    if (r->style->to_string != r->style->to_other)
        return is_marked_as_string ? IN_STRING : IN_LITERAL;
    if (r->types == TYPE_STRING)
        return IN_STRING;
    return is_enforced(r) && !(r->types & TYPE_STRING) ? IN_LITERAL : IN_UNTYPED;
}

static bool read_key(struct chat_message *m) {
    struct call_reader *r = &m->reader;
    const char *const leads[] = {r->style->to_other, r->style->to_string};
    const struct choice lead = choose_longest(m, leads, COUNT_OF(leads), 0);
    if (lead.verdict == VERDICT_NO)
        pass_byte(m, &r->part);
    if (lead.verdict != VERDICT_YES)
        return lead.verdict == VERDICT_NO;
    chat_message_drop(m, lead.size);
    r->types = find_types(r->tool, buffer_text(&r->part));
    buffer_append_text(arguments_of(m), arguments_of(m)->size ? ", " : "{");
    start_string(m);
    buffer_append_text(arguments_of(m), "\": ");
    r->place = place_of_value(r, lead.index == 1);
    if (r->place == IN_STRING)
        start_string(m);
    return true;
}

/* Whatever is no value of the types is a string. */
static void finish_value(struct chat_message *m, unsigned types) {
    struct call_reader *r = &m->reader;
    const size_t start = arguments_of(m)->size;
    if (!(literal_to_json(&r->part, r->style->quote, arguments_of(m)) & types)) {
        buffer_truncate(arguments_of(m), start);
        start_string(m);
        buffer_append_text(arguments_of(m), "\"");
    }
    buffer_truncate(&r->part, 0);
}

/* If a string will do, the text is another value only as it stands. */
static unsigned types_left(const struct call_reader *r) {
    if (!(r->types & TYPE_STRING))
        return TYPE_ANY;
    const unsigned types = r->types & literal_types_from(*buffer_text(&r->part));
    return r->part.size > MAX_SCALAR_BYTES ? types & (TYPE_ARRAY | TYPE_OBJECT) : types;
}

/* Drops the pad, if the held text is the end of a string. */
static enum verdict find_terminator(struct chat_message *m) {
    const struct call_style *style = m->reader.style;
    const char *terminator = style->late_terminator && !is_enforced(&m->reader)
                                 ? style->late_terminator
                                 : style->terminator;
    const struct choice pad = choose_longest(m, &style->pad, 1, 0);
    const enum verdict verdict = pad.verdict == VERDICT_MAYBE
                                     ? VERDICT_MAYBE
                                     : choose_longest(m, &terminator, 1, pad.size).verdict;
    if (verdict == VERDICT_YES)
        chat_message_drop(m, pad.size);
    return verdict;
}

static bool read_text(struct chat_message *m) {
    struct call_reader *r = &m->reader;
    const enum verdict verdict = find_terminator(m);
    if (verdict == VERDICT_YES) {
        const bool ends_in_space =
            r->part.size && spelling_is_space(r->part.data[r->part.size - 1]);
        if (r->place == IN_STRING)
            buffer_append_text(arguments_of(m), "\"");
        else
            finish_value(m, ends_in_space && (r->types & TYPE_STRING) ? 0 : types_left(r));
        r->place = AFTER_STRING;
    } else if (verdict == VERDICT_NO && r->place == IN_STRING) {
        literal_escape(arguments_of(m), m->held.data, 1);
        chat_message_drop(m, 1);
    } else if (verdict == VERDICT_NO) {
        pass_byte(m, &r->part);
        if (!types_left(r)) {
            start_string(m);
            r->place = IN_STRING;
        }
    }
    return verdict != VERDICT_MAYBE;
}

static bool read_literal(struct chat_message *m) {
    struct call_reader *r = &m->reader;
    const char byte = *m->held.data;
    if (!r->part.size && spelling_is_space(byte)) {
        chat_message_drop(m, 1);
        return true;
    }
    if (!r->part.size && byte == '"') {
        r->place = IN_JSON;
        return true;
    }
    const bool is_scalar = r->part.size && !r->scan.depth && !r->scan.string && !r->scan.is_raw;
    bool is_over = is_scalar && !isalnum((unsigned char)byte) && !strchr("+-.", byte);
    if (!is_over) {
        pass_byte(m, &r->part);
        is_over = r->part.failed || literal_scan_last(&r->scan, &r->part, r->style->quote);
    }
    if (is_over) {
        finish_value(m, TYPE_ANY);
        r->place = AFTER_VALUE;
    }
    return true;
}

static bool read_string_end(struct chat_message *m) {
    chat_message_drop(m, strlen(m->reader.style->string_end)); /* the terminator has it */
    m->reader.place = AFTER_VALUE;
    return true;
}

/* Text that starts no exit is passed over. */
static bool read_exit(struct chat_message *m) {
    const char *const *exits = m->reader.style->after_value;
    const struct match to_key = match_held(m, exits[TO_ARGUMENTS], 0);
    if (!to_key.is_whole && !to_key.may_grow && match_held(m, exits[TO_END], 0).may_grow)
        finish_arguments(m);
    const struct choice exit = choose_longest(m, exits, N_EXITS, 0);
    const bool is_cut_off = m->has_ended && match_held(m, exits[TO_CALL], 0).may_grow;
    if (exit.verdict == VERDICT_MAYBE)
        return false;
    const bool is_taken =
        exit.verdict == VERDICT_YES && (exit.index != TO_ARGUMENTS || m->reader.is_unfinished);
    chat_message_drop(m, is_cut_off ? m->held.size : is_taken ? exit.size : 1);
    if (is_taken)
        take_exit(m, (enum exit_kind)exit.index);
    return true;
}

bool calls_step(struct chat_message *m) {
    static bool (*const readers[])(struct chat_message *) = {
        [BEFORE_NAME] = read_name,        [IN_JSON] = read_json,     [IN_KEY] = read_key,
        [IN_STRING] = read_text,          [IN_UNTYPED] = read_text,  [IN_LITERAL] = read_literal,
        [AFTER_STRING] = read_string_end, [AFTER_VALUE] = read_exit,
    };
    return readers[m->reader.place](m);
}
