#include "engine/base/flags.h"

#include <string.h>

enum { HELP_COLUMN = 32, LINE_WIDTH = 100 };

/* Continues a line that has reached `indent`, and ends the last one. */
static void append_wrapped(struct buffer *out, const char *text, size_t indent) {
    size_t column = indent;
    while (*text) {
        const size_t size = strcspn(text, " ");
        if (column > indent && column + 1 + size > LINE_WIDTH) {
            buffer_printf(out, "\n%*s", (int)indent, "");
            column = indent;
        }
        buffer_printf(out, "%s%.*s", column > indent ? " " : "", (int)size, text);
        column += size + (column > indent);
        text += size + strspn(text + size, " ");
    }
    buffer_append_text(out, "\n");
}

void flags_describe(const struct flag *flag, enum llama_scope scope, struct buffer *out) {
    const char *own = flag->environment, *llamas = NULL;
    for (const char *name = flag->names; scope && name && !llamas; name = flag_next_name(name))
        llamas = llama_variable_name(name, flag_name_size(name));
    buffer_append_text(out, flag->help);
    if (own && llamas)
        buffer_printf(out, " (or $%s, or $%s)", own, llamas);
    else if (own || llamas)
        buffer_printf(out, " (or $%s)", own ? own : llamas);
    if (flag->initial)
        buffer_printf(out, " (default: %s)", flag->initial);
}

static void append_row(struct buffer *out, const struct flag *flag, enum llama_scope scope) {
    const size_t start = out->size;
    buffer_append_text(out, " ");
    if (flag->names)
        buffer_printf(out, " %s", flag->names);
    if (flag->value_name)
        buffer_printf(out, " %s", flag->value_name);
    const size_t column = out->size - start;
    if (column + 2 > HELP_COLUMN)
        buffer_printf(out, "\n%*s", HELP_COLUMN, "");
    else
        buffer_printf(out, "%*s", (int)(HELP_COLUMN - column), "");

    struct buffer help = {0};
    flags_describe(flag, scope, &help);
    append_wrapped(out, buffer_text(&help), HELP_COLUMN);
    buffer_free(&help);
}

static void append_examples(struct buffer *out, const char *examples) {
    buffer_printf(out, "\nExample%s:\n", strchr(examples, '\n') ? "s" : "");
    while (*examples) {
        const size_t size = strcspn(examples, "\n");
        buffer_printf(out, "  %.*s\n", (int)size, examples);
        examples += size + (examples[size] != '\0');
    }
}

void flags_help(const struct flags_usage *usage, struct buffer *out) {
    buffer_printf(out, "Usage: %s %s\n\n", usage->program, usage->synopsis);
    append_wrapped(out, usage->description, 0);
    for (const struct flag_group *group = usage->groups; group->rows; group++) {
        if (group->title)
            buffer_printf(out, "\n%s:\n", group->title);
        for (const struct flag *flag = group->rows; flag_is_row(flag); flag++)
            if (flag->help)
                append_row(out, flag, flags_llama_scope(usage));
    }
    append_examples(out, usage->examples);
}
