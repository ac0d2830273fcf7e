#include "engine/text/jinja/json.h"

#include <math.h>
#include <string.h>

#include "engine/text/jinja/compare.h"
#include "engine/text/jinja/print.h"

struct importer {
    struct runtime *rt;
    const struct jinja_input *input;
    uint32_t mark;
};

static struct value import_value(const struct importer *importer, const json_t *json,
                                 const char *key);

static void import_members(const struct importer *importer, const json_t *json, struct dict *dict) {
    struct runtime *rt = importer->rt;
    const bool may_repeat = dict_size(dict) > 0;
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)json, key, member) {
        const struct string name = string_decode(rt, key, strlen(key), importer->mark);
        (may_repeat ? dict_set : dict_add)(rt, dict, value_string(name),
                                           import_value(importer, member, key));
    }
}

static struct value import_container(const struct importer *importer, const json_t *json) {
    if (json_is_object(json)) {
        struct dict *dict = dict_new(importer->rt);
        import_members(importer, json, dict);
        return value_dict(dict);
    }
    const size_t size = json_array_size(json);
    struct value *items = runtime_allocate(importer->rt, size, sizeof *items);
    for (size_t i = 0; i < size; i++)
        items[i] = import_value(importer, json_array_get(json, i), NULL);
    return value_sequence(VALUE_LIST, (struct list){items, size});
}

static struct value import_value(const struct importer *importer, const json_t *json,
                                 const char *key) {
    if (json_is_string(json)) {
        const struct jinja_input *input = importer->input;
        const bool is_trusted = key && input->is_trusted && input->is_trusted(key, json);
        return value_string(string_decode(importer->rt, json_string_value(json),
                                          json_string_length(json),
                                          is_trusted ? 0 : importer->mark));
    }
    if (json_is_number(json))
        return json_is_real(json) ? value_float(json_real_value(json))
                                  : value_integer(json_integer_value(json));
    if (!json_is_object(json) && !json_is_array(json))
        return json_is_boolean(json) ? value_bool(json_is_true(json)) : value_none();
    runtime_enter(importer->rt);
    const struct value container = import_container(importer, json);
    runtime_leave(importer->rt);
    return container;
}

void import_variables(struct runtime *rt, const struct jinja_input *input, struct dict *variables) {
    import_members(&(struct importer){rt, input, 0}, input->variables, variables);
    import_members(&(struct importer){rt, input, USER_MARK}, input->user_variables, variables);
}

static void export_string(struct writer *out, struct string string, bool is_ascii) {
    static const char special[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    write_char(out, '"');
    for (size_t i = 0; i < string.size; i++) {
        const uint32_t code = string_at(string, i), mark = string.chars[i] & USER_MARK;
        if (is_one_of(code, special)) {
            write_char(out, '\\' | mark);
            write_char(out, (uint32_t)letters[strchr(special, (int)code) - special] | mark);
        } else if (code >= ' ' && (code < 0x7F || !is_ascii)) {
            write_char(out, string.chars[i]);
        } else if (code <= 0xFFFF) {
            write_printf(out, mark, "\\u%04x", code);
        } else {
            write_printf(out, mark, "\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10),
                         0xDC00 + (code & 0x3FF));
        }
    }
    write_char(out, '"');
}

static void export_scalar(struct writer *out, struct value value, bool is_ascii) {
    if (value.kind == VALUE_STRING)
        export_string(out, value.string, is_ascii);
    else if (value.kind == VALUE_NONE || value.kind == VALUE_BOOL)
        write_text(out, value.kind == VALUE_NONE ? "null" : value.integer ? "true" : "false");
    else if (value.kind == VALUE_FLOAT && !isfinite(value.real))
        write_text(out, isnan(value.real) ? "NaN" : value.real > 0 ? "Infinity" : "-Infinity");
    else if (value_is_number(value))
        print_repr(out, value);
    else
        value_reject(out->rt, value, "something that JSON can hold");
}

static void export_key(struct writer *out, struct value key, const struct export_style *style) {
    const char *quote = key.kind == VALUE_STRING ? "" : "\"";
    write_text(out, quote);
    export_scalar(out, key, style->is_ascii);
    write_text(out, quote);
    write_string(out, style->key_separator);
}

static void start_line(struct writer *out, const struct export_style *style, unsigned level) {
    if (!style->is_indented)
        return;
    write_char(out, '\n');
    runtime_spend(out->rt, level);
    for (unsigned i = 0; i < level; i++)
        write_string(out, style->indent);
}

static void export_nested(struct writer *out, struct value value, const struct export_style *style,
                          unsigned level) {
    struct runtime *rt = out->rt;
    const bool is_dict = value.kind == VALUE_DICT;
    if (!is_dict && !value_is_array(value)) {
        export_scalar(out, value, style->is_ascii);
        return;
    }
    struct list items = is_dict ? dict_view(rt, value.dict, VALUE_ITEMS) : value.list;
    if (is_dict && style->sorts_keys)
        items = compare_sort(rt, items, items.items, false);
    runtime_enter(rt);
    write_char(out, is_dict ? '{' : '[');
    for (size_t i = 0; i < items.size; i++) {
        if (i)
            write_string(out, style->item_separator);
        start_line(out, style, level + 1);
        if (is_dict)
            export_key(out, value_at(items.items[i], 0), style);
        export_nested(out, is_dict ? value_at(items.items[i], 1) : items.items[i], style,
                      level + 1);
    }
    if (items.size)
        start_line(out, style, level);
    write_char(out, is_dict ? '}' : ']');
    runtime_leave(rt);
}

void export_json(struct writer *out, struct value value, const struct export_style *style) {
    export_nested(out, value, style, 0);
}
