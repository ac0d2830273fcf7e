#include "engine/text/answer/literal.h"

#include <ctype.h>
#include <string.h>

#include "engine/grammar/schema.h"
#include "engine/text/answer/spelling.h"
#include "kernels/numbers.h"

enum { MAX_DEPTH = 256 };

static const struct word {
    const char *text, *json;
    unsigned type;
} words[] = {
    {"true", "true", TYPE_BOOLEAN},   {"True", "true", TYPE_BOOLEAN},
    {"false", "false", TYPE_BOOLEAN}, {"False", "false", TYPE_BOOLEAN},
    {"null", "null", TYPE_NULL},      {"None", "null", TYPE_NULL},
};

bool literal_scan_last(struct literal_scan *scan, const struct buffer *text, const char *quote) {
    const char *end = text->data + text->size, byte = end[-1];
    if (quote && !scan->string && text->size >= strlen(quote) &&
        memcmp(end - strlen(quote), quote, strlen(quote)) == 0) {
        scan->is_raw = !scan->is_raw;
        return !scan->is_raw && !scan->depth;
    }
    if (scan->is_raw)
        return false;
    if (scan->string) {
        const bool closes = byte == scan->string && !scan->is_escaped;
        scan->is_escaped = byte == '\\' && !scan->is_escaped;
        scan->string = (char)(closes ? 0 : scan->string);
        return closes && !scan->depth;
    }
    if (!quote && (byte == '"' || byte == '\''))
        scan->string = byte;
    scan->depth += byte == '{' || byte == '[';
    return (byte == '}' || byte == ']') && scan->depth && --scan->depth == 0;
}

unsigned literal_types_from(char first) {
    unsigned types = first == '{' ? TYPE_OBJECT : first == '[' ? TYPE_ARRAY : 0;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        types |= *words[i].text == first ? words[i].type : 0;
    return first == '-' || isdigit((unsigned char)first) ? TYPE_NUMBER : types;
}

void literal_escape(struct buffer *out, const char *text, size_t size) {
    static const char meanings[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    for (size_t i = 0; i < size; i++) {
        const char *meaning = text[i] ? strchr(meanings, text[i]) : NULL;
        if (meaning)
            buffer_printf(out, "\\%c", letters[meaning - meanings]);
        else if ((unsigned char)text[i] < ' ')
            buffer_printf(out, "\\u%04x", (unsigned)text[i]);
        else
            buffer_append(out, text + i, 1);
    }
}

/* A NUL follows the text's end. */
struct reader {
    const char *at, *end, *quote;
    struct buffer *out;
};

static bool skip(struct reader *r, const char *text) {
    const bool is_there = strncmp(r->at, text, strlen(text)) == 0;
    r->at += is_there ? strlen(text) : 0;
    return is_there;
}

static void skip_space(struct reader *r) {
    while (spelling_is_space(*r->at))
        r->at++;
}

static bool skip_digits(struct reader *r) {
    const size_t count = strspn(r->at, "0123456789");
    r->at += count;
    return count > 0;
}

static unsigned read_number(struct reader *r) {
    const char *start = r->at;
    skip(r, "-");
    if (!skip(r, "0") && !skip_digits(r))
        return 0;
    const char *whole_end = r->at;
    if (skip(r, ".") && !skip_digits(r))
        return 0;
    if (skip(r, "e") || skip(r, "E")) {
        r->at += *r->at == '+' || *r->at == '-';
        if (!skip_digits(r))
            return 0;
    }
    buffer_append(r->out, start, (size_t)(r->at - start));
    return r->at == whole_end ? TYPE_INTEGER : TYPE_FRACTION;
}

/* After a backslash. As in Python, one that starts no escape stands for itself. */
static void read_escape(struct reader *r) {
    const size_t n_hex = *r->at ? strspn(r->at + 1, "0123456789abcdefABCDEF") : 0;
    if (*r->at == 'x' && n_hex >= 2) {
        buffer_printf(r->out, "\\u00%.2s", r->at + 1);
        r->at += 3;
    } else if (*r->at && (strchr("\"\\/bfnrt", *r->at) || (*r->at == 'u' && n_hex >= 4))) {
        buffer_printf(r->out, "\\%c", *r->at++);
    } else if (*r->at != '\'') {
        buffer_append_text(r->out, "\\\\");
    } else {
        buffer_append(r->out, r->at++, 1);
    }
}

static bool read_string(struct reader *r) {
    const char *close = r->quote && skip(r, r->quote) ? r->quote
                        : skip(r, "\"")               ? "\""
                        : skip(r, "'")                ? "'"
                                                      : NULL;
    if (!close)
        return false;
    buffer_append_text(r->out, "\"");
    while (!skip(r, close)) {
        if (r->at == r->end)
            return false;
        if (close != r->quote && skip(r, "\\"))
            read_escape(r);
        else
            literal_escape(r->out, r->at++, 1);
    }
    buffer_append_text(r->out, "\"");
    return true;
}

static bool read_key(struct reader *r) {
    const char *start = r->at;
    if (!read_string(r)) {
        const size_t size = strcspn(r->at, ":{},\"\n");
        if (r->at != start || size == 0)
            return false;
        buffer_append_text(r->out, "\"");
        literal_escape(r->out, r->at, size);
        buffer_append_text(r->out, "\"");
        r->at += size;
    }
    skip_space(r);
    buffer_append_text(r->out, ": ");
    return skip(r, ":");
}

static unsigned read_value(struct reader *r, int depth);

static bool read_items(struct reader *r, const char *brackets, int depth) {
    buffer_append(r->out, brackets, 1);
    for (bool is_first = true; skip_space(r), !skip(r, brackets + 1); is_first = false) {
        if (!is_first && !skip(r, ","))
            return false;
        buffer_append_text(r->out, is_first ? "" : ", ");
        skip_space(r);
        if ((*brackets == '{' && !read_key(r)) || !read_value(r, depth + 1))
            return false;
    }
    buffer_append_text(r->out, brackets + 1);
    return true;
}

static unsigned read_value(struct reader *r, int depth) {
    skip_space(r);
    if (depth > MAX_DEPTH)
        return 0;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (skip(r, words[i].text)) {
            buffer_append_text(r->out, words[i].json);
            return words[i].type;
        }
    if (literal_types_from(*r->at) == TYPE_NUMBER)
        return read_number(r);
    if (skip(r, "{"))
        return read_items(r, "{}", depth) ? TYPE_OBJECT : 0;
    if (skip(r, "["))
        return read_items(r, "[]", depth) ? TYPE_ARRAY : 0;
    return read_string(r) ? TYPE_STRING : 0;
}

unsigned literal_to_json(const struct buffer *text, const char *quote, struct buffer *out) {
    struct reader r = {
        .at = buffer_text(text), .end = buffer_text(text) + text->size, .quote = quote, .out = out};
    const size_t start = out->size;
    const unsigned type = read_value(&r, 0);
    skip_space(&r);
    if (type && r.at == r.end)
        return type;
    buffer_truncate(out, start);
    return 0;
}
