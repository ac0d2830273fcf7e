/* Values from JSON and to it. */
#pragma once

#include "engine/text/jinja/dict.h"
#include "engine/text/jinja/jinja.h"

void import_variables(struct runtime *rt, const struct jinja_input *input, struct dict *variables);

/* The options of Python's json.dumps. */
struct export_style {
    bool is_ascii, sorts_keys, is_indented;
    struct string indent, item_separator, key_separator;
};

void export_json(struct writer *out, struct value value, const struct export_style *style);
