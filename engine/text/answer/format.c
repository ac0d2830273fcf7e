#include "engine/text/answer/format.h"

#include <ctype.h>
#include <string.h>

#include "kernels/numbers.h"

#define LLAMA_CALL_TAG "<|python_tag|>"

enum { LEAST_MARKER_BYTES = 3 }; /* shorter ones come up in ordinary text */

const struct call_style hermes_style = {
    .open = CALL_OPEN "\n{\"name\": \"",
    .after_name = {[TO_ARGUMENTS] = "\", \"arguments\": "},
    .after_value = {[TO_END] = "}\n" CALL_CLOSE},
};

const struct call_style llama_style = {
    .open = "{\"name\": \"",
    .after_name = {[TO_ARGUMENTS] = "\", \"parameters\": "},
    .after_value = {[TO_END] = "}"},
};

#define MEMBER(key) "\"" key "\"" GAP ":" GAP
#define BARE_OBJECT "{" GAP OPTIONAL(MEMBER("type") "\"function\"," GAP) MEMBER("name") "\""
#define FENCE "```" OPTIONAL("json") GAP

/* Models whose calls are JSON objects often leave their markers out, Qwen2.5-Coder above all. */
static const struct call_style bare_style = {
    .open = ONE_OF LLAMA_CALL_TAG GAP OR FENCE OR END_OF BARE_OBJECT,
    .after_name = {[TO_ARGUMENTS] = "\"," GAP MEMBER(ONE_OF "arguments" OR "parameters" END_OF)},
    .after_value = {[TO_CALL] = GAP "}" ONE_OF ";" OR GAP "```" GAP FENCE OR END_OF GAP BARE_OBJECT,
                    [TO_END] = GAP "}" OPTIONAL(GAP "```")},
};

struct builder {
    struct call_format *format;
    bool is_json, failed;
    struct buffer text; /* the one at hand */
};

static const char *keep(struct builder *b) {
    struct call_format *format = b->format;
    char *kept = format->texts + format->n_text_bytes;
    b->failed |= b->text.failed || b->text.size >= sizeof format->texts - format->n_text_bytes;
    if (b->failed)
        return "";
    memcpy(kept, buffer_text(&b->text), b->text.size + 1);
    format->n_text_bytes += b->text.size + 1;
    buffer_truncate(&b->text, 0);
    return kept;
}

static const char *keep_plain(struct builder *b, const char *text, size_t size) {
    buffer_append(&b->text, text, size);
    return keep(b);
}

static void loosen(struct builder *b, const char *text) {
    spelling_loosen(&b->text, text, strlen(text), b->is_json);
}

static const char *keep_loose(struct builder *b, const char *text) {
    if (!text)
        return NULL;
    loosen(b, text);
    return keep(b);
}

static size_t size_without_last_space(const char *text, size_t size) {
    while (size && spelling_is_space(text[size - 1]))
        size--;
    return size;
}

/* Of the white space before a value, no more than the template's own is markup. */
static const char *keep_lead(struct builder *b, const char *text, const char *wrapper) {
    const size_t size = size_without_last_space(text, strlen(text));
    spelling_loosen(&b->text, text, size, false);
    if (text[size] || wrapper)
        buffer_printf(&b->text, OPTIONAL("%s%s"), text + size, wrapper ? wrapper : "");
    b->failed |= size == 0; /* nothing would end the key */
    return keep(b);
}

static const char *keep_trigger(struct builder *b, const char *open) {
    size_t size = 0;
    while (!spelling_is_operator(open[size]) && !(size && strchr(">]", open[size - 1])))
        size++;
    const bool is_ordinary = isalnum((unsigned char)*open) || strchr("`{", *open) ||
                             (*open == '[' && !memchr(open, ']', size));
    return size < LEAST_MARKER_BYTES || is_ordinary ? NULL : keep_plain(b, open, size);
}

/* A template that takes one call in a message shows no way to a second, so that starts anew. */
static void keep_exits(struct builder *b, const char *const *exact, const char *open,
                       const char **exits) {
    for (size_t i = 0; i < N_EXITS; i++)
        exits[i] = keep_loose(b, exact[i]);
    if (exits[TO_CALL] || !exits[TO_END] || !*open)
        return;
    buffer_printf(&b->text, "%s" GAP "%s", exits[TO_END], open);
    exits[TO_CALL] = keep(b);
}

static size_t n_shared(const char *a, const char *b, size_t most) {
    size_t size = 0;
    while (size < most && a[size] && a[size] == b[size])
        size++;
    return size;
}

/* The `size` bytes of the closing tag, and then the lead to the next key or the start of any other
 * tag that follows a value. So a string may end in the closing tag, as a piece of XML can. */
static const char *keep_late_terminator(struct builder *b, const char *const *exits, size_t size) {
    const char tag_start = *exits[TO_END];
    buffer_append_text(&b->text, ONE_OF);
    loosen(b, exits[TO_ARGUMENTS]);
    for (size_t i = TO_CALL; i < N_EXITS; i++)
        for (const char *tag = exits[i] ? strchr(exits[i] + size, tag_start) : NULL; tag;
             tag = strchr(tag + 1, tag_start)) {
            const size_t n_alike = n_shared(tag, exits[i], size);
            if (!tag[n_alike] || n_alike >= size_without_last_space(exits[i], size)) {
                buffer_truncate(&b->text, 0);
                return NULL;
            }
            buffer_append_text(&b->text, OR);
            spelling_loosen(&b->text, exits[i], size + 1, false);
            buffer_append(&b->text, tag + 1,
                          strnlen(tag + 1, max_size(n_alike, LEAST_MARKER_BYTES - 1)));
        }
    buffer_append_text(&b->text, END_OF);
    return keep(b);
}

/* It is what all ways on from a string have in common, such as `</parameter>\n<`, so that a string
 * may hold the closing tag itself. If that is only a quote, each way gets a byte more. */
static void keep_terminator(struct builder *b, const struct call_style *exact,
                            struct call_style *own) {
    const char *const *exits = exact->after_value;
    size_t size = n_shared(exits[TO_ARGUMENTS], exits[TO_END], SIZE_MAX);
    size = exits[TO_CALL] ? n_shared(exits[TO_END], exits[TO_CALL], size) : size;
    size = size_without_last_space(exits[TO_END], size);
    const bool is_short = strlen(exact->string_end) + size < LEAST_MARKER_BYTES;
    buffer_printf(&b->text, "%s" ONE_OF, exact->string_end);
    for (size_t i = 0; i < (is_short ? N_EXITS : 1); i++) {
        if (!exits[i])
            continue;
        const size_t end = is_short ? size + strspn(exits[i] + size, " \t\r\n") + 1 : size;
        b->failed |= end > strlen(exits[i]);
        buffer_append_text(&b->text, i ? OR : "");
        spelling_loosen(&b->text, exits[i], min_size(end, strlen(exits[i])), false);
    }
    buffer_append_text(&b->text, END_OF);
    own->terminator = keep(b);
    if (is_short || *exact->string_end || exits[TO_END][size - 1] != *exits[TO_END])
        return;
    spelling_loosen(&b->text, exits[TO_END], size - 1, false);
    buffer_append_text(&b->text, LINES);
    own->near_end = keep(b);
    if (strlen(exits[TO_ARGUMENTS]) >= size - 1 + LEAST_MARKER_BYTES)
        own->late_terminator = keep_late_terminator(b, exits, size - 1);
}

static void keep_pairs(struct builder *b, const struct call_style *exact, struct call_style *own) {
    const bool is_typed = strcmp(exact->to_string, exact->to_other) != 0;
    own->to_other = keep_lead(b, exact->to_other, exact->wrapper);
    own->to_string = is_typed ? keep_lead(b, exact->to_string, NULL) : own->to_other;
    own->pad = keep_plain(b, exact->pad, strlen(exact->pad));
    own->string_end = keep_plain(b, exact->string_end, strlen(exact->string_end));
    if (!exact->escapes_strings)
        keep_terminator(b, exact, own);
    own->wrapper = NULL; /* the leads have it */
    own->quote = exact->quote ? keep_plain(b, exact->quote, strlen(exact->quote)) : NULL;
}

/* Qwen3-Coder often starts at `<function=`, without the tag around it. */
static void add_headless(struct builder *b, const char *exact_open) {
    struct call_format *format = b->format;
    const char *rest = exact_open + strlen(format->styles[0].trigger);
    rest += strspn(rest, " \t\r\n");
    struct call_style style = format->styles[0];
    style.open = keep_loose(b, rest);
    style.trigger = *rest == '<' ? keep_trigger(b, style.open) : NULL;
    if (style.trigger)
        format->styles[format->n_styles++] = style;
}

bool call_format_init(struct call_format *format, const struct call_style *exact) {
    *format = (struct call_format){.styles = {*exact}, .n_styles = 1};
    struct call_style *own = &format->styles[0];
    struct builder b = {.format = format, .is_json = !exact->has_pairs};
    buffer_append_text(&b.text, *exact->open == '{' ? OPTIONAL(LLAMA_CALL_TAG) : "");
    own->open = keep_loose(&b, exact->open);
    own->trigger = keep_trigger(&b, own->open);
    keep_exits(&b, exact->after_name, own->open, own->after_name);
    keep_exits(&b, exact->after_value, own->open, own->after_value);
    if (exact->has_pairs)
        keep_pairs(&b, exact, own);
    if (exact->has_pairs && own->trigger)
        add_headless(&b, exact->open);
    if (!exact->has_pairs && strstr(exact->open, "\"name\""))
        format->styles[format->n_styles++] = bare_style;
    buffer_free(&b.text);
    return !b.failed;
}

size_t call_format_list_texts(const struct call_format *format, const char **texts) {
    size_t count = 0;
    for (const struct call_style *s = format->styles; s < format->styles + format->n_styles; s++) {
        const char *all[MAX_FORMAT_TEXTS / MAX_STYLES] = {s->open, s->to_string, s->to_other,
                                                          s->string_end, s->quote};
        memcpy(all + COUNT_OF(all) - N_EXITS, s->after_name, sizeof s->after_name);
        memcpy(all + COUNT_OF(all) - N_EXITS - N_EXITS, s->after_value, sizeof s->after_value);
        for (size_t i = 0; i < COUNT_OF(all); i++)
            if (all[i])
                texts[count++] = all[i];
    }
    return count;
}
