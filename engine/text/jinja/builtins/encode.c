/* Values as plain text, JSON, HTML and parts of URLs. */
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/json.h"
#include "engine/text/jinja/print.h"
#include "engine/text/jinja/unicode.h"

static struct value string(const struct call *call) {
    return call->self;
}

static struct value safe(const struct call *call) {
    struct value markup = call->self;
    markup.is_markup = true;
    return markup;
}

static struct value escape(const struct call *call) {
    return print_escaped(call->rt, call->self);
}

static struct value force_escape(const struct call *call) {
    return print_escaped(call->rt, value_string(call->self.string));
}

/* The one of transformers, which escapes nothing for HTML. */
static struct value tojson(const struct call *call) {
    struct runtime *rt = call->rt;
    const struct value indent = call->arguments[1], separators = call->arguments[2];
    struct export_style style = {
        .is_ascii = value_is_true(call->arguments[0]),
        .sorts_keys = value_is_true(call->arguments[3]),
        .is_indented = value_is_given(indent),
        .item_separator = string_from(rt, value_is_given(indent) ? "," : ", "),
        .key_separator = string_from(rt, ": "),
    };
    struct writer out = {.rt = rt}, margin = out;
    if (indent.kind == VALUE_STRING)
        write_string(&margin, indent.string);
    else if (style.is_indented && value_as_integer(rt, indent) > 0)
        write_repeated(&margin, ' ', (size_t)indent.integer);
    style.indent = writer_string(&margin);
    if (value_is_given(separators)) {
        const struct list pair = value_iterate_pair(rt, separators);
        style.item_separator = value_as_string(rt, pair.items[0]);
        style.key_separator = value_as_string(rt, pair.items[1]);
    }
    export_json(&out, call->self, &style);
    return value_written(&out);
}

static void write_url_part(struct writer *out, struct value value, bool is_query) {
    const struct string text = print_to_string(out->rt, value).string;
    for (size_t i = 0; i < text.size; i++) {
        const uint32_t code = string_at(text, i), mark = text.chars[i] & USER_MARK;
        if ((code < 0x80 && unicode_is_word(code)) || is_one_of(code, is_query ? ".-~" : ".-~/")) {
            write_char(out, text.chars[i]);
        } else if (code == ' ' && is_query) {
            write_char(out, '+' | mark);
        } else if (code < 0x80) {
            write_printf(out, mark, "%%%02X", code);
        } else {
            for (const char *byte = string_show(out->rt, string_slice(text, i, i + 1)); *byte;)
                write_printf(out, mark, "%%%02X", (unsigned char)*byte++);
        }
    }
}

static struct value urlencode(const struct call *call) {
    struct runtime *rt = call->rt;
    const struct value self = call->self;
    struct writer out = {.rt = rt};
    if (self.kind == VALUE_STRING || !value_is_iterable(self)) {
        write_url_part(&out, self, false);
        return value_written(&out);
    }
    const struct list pairs = dict_read_pairs(rt, self);
    for (size_t i = 0; i < pairs.size; i++) {
        const struct list pair = value_iterate_pair(rt, pairs.items[i]);
        write_text(&out, i ? "&" : "");
        write_url_part(&out, pair.items[0], true);
        write_char(&out, '=');
        write_url_part(&out, pair.items[1], true);
    }
    return value_written(&out);
}

const struct builtin builtins_encode[] = {
    {"string", "", string, 0, TEXT_FILTER},
    {"safe", "", safe, 0, TEXT_FILTER},
    {"escape", "", escape, 0, TEXT_FILTER},
    {"e", "", escape, 0, TEXT_FILTER},
    {"forceescape", "", force_escape, 0, TEXT_FILTER},
    {"tojson", "ensure_ascii? indent? separators? sort_keys?", tojson, 0, AS_FILTER},
    {"urlencode", "", urlencode, 0, AS_FILTER},
    {0},
};
