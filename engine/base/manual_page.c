#include <string.h>

#include "engine/base/manual.h"

const struct flag manual_flags[] = {
    {"--man-page", NULL, "print the man page and exit", flag_parse_set, .min = MANUAL_PAGE},
    {"--completion-bash", NULL, "print the completion script for bash and exit", flag_parse_set,
     .min = MANUAL_COMPLETION},
    {0},
};

const struct flag version_flag = {
    "--version", .help = "print the versions of the program and its protocol, and its kernels"};

/* So that what is copied from the page works in a shell, and no line passes for a request. */
static void append_escaped(struct buffer *out, const char *text) {
    static const char special[] = "\\-'`\"~^\n";
    static const char *const escapes[] = {"\\e",   "\\-",   "\\(aq", "\\(ga",
                                          "\\(dq", "\\(ti", "\\(ha", "\n\\&"};
    buffer_append_text(out, "\\&");
    for (; *text; text++) {
        const char *found = strchr(special, *text);
        if (found)
            buffer_append_text(out, escapes[found - special]);
        else
            buffer_append(out, text, 1);
    }
}

static void append_between(struct buffer *out, const char *before, const char *text,
                           const char *after) {
    buffer_append_text(out, before);
    append_escaped(out, text);
    buffer_append_text(out, after);
}

static void append_flag(struct buffer *out, const struct flag *flag, enum llama_scope scope) {
    buffer_append_text(out, ".TP\n");
    if (flag->names)
        append_between(out, "\\fB", flag->names, flag->value_name ? "\\fR " : "\\fR");
    if (flag->value_name)
        append_between(out, "\\fI", flag->value_name, "\\fR");
    struct buffer meaning = {0};
    flags_describe(flag, scope, &meaning);
    append_between(out, "\n", buffer_text(&meaning), "\n");
    out->failed |= meaning.failed;
    buffer_free(&meaning);
}

static void append_flags(struct buffer *out, const struct flags_usage *usage) {
    for (const struct flag_group *group = usage->groups; group->rows; group++) {
        if (group->title)
            append_between(out, ".SS ", group->title, "\n");
        for (const struct flag *flag = group->rows; flag_is_row(flag); flag++)
            if (flag->help)
                append_flag(out, flag, flags_llama_scope(usage));
    }
}

static void append_synopsis(struct buffer *out, const struct flags_usage *usage) {
    append_between(out, "\\fB", usage->program, "\\fR ");
    append_between(out, "", usage->synopsis, "\n");
}

static void append_examples(struct buffer *out, const char *heading, const char *examples) {
    buffer_append_text(out, heading);
    append_between(out, "\n.EX\n", examples, "\n.EE\n");
}

static void append_command(struct buffer *out, const struct flags_usage *usage) {
    append_between(out, ".SH ", usage->program, "\n");
    append_synopsis(out, usage);
    append_between(out, ".PP\n", usage->description, "\n");
    append_flags(out, usage);
    append_examples(out, ".SS Examples", usage->examples);
}

void manual_write_page(const struct manual *manual, struct buffer *out) {
    const struct flags_usage *usage = manual->usage;
    buffer_printf(out, ".TH %s 1 \"\" \"Shoal " SHOAL_VERSION "\"\n.nh\n.ad l\n", usage->program);
    buffer_printf(out, ".SH NAME\n%s \\- %s\n.SH SYNOPSIS\n", usage->program, manual->summary);
    append_synopsis(out, usage);
    for (size_t i = 0; i < manual->n_commands; i++) {
        buffer_append_text(out, ".br\n");
        append_synopsis(out, manual->commands[i]);
    }
    append_between(out, ".SH DESCRIPTION\n", usage->description, "\n");
    append_examples(out, ".SH EXAMPLES", usage->examples);
    buffer_append_text(out, ".SH OPTIONS\n");
    append_flag(out, &(struct flag){"-h, --help", .help = "print a summary of the flags and exit"},
                LLAMA_NONE);
    append_flag(out, &version_flag, LLAMA_NONE);
    append_flags(out, usage);
    for (size_t i = 0; i < manual->n_commands; i++)
        append_command(out, manual->commands[i]);
    buffer_append_text(out, ".SH EXIT STATUS\n0 for success, 1 for a failure, 2 for wrong "
                            "usage, and 130 for work that was interrupted.\n.SH ENVIRONMENT\n");
    for (const struct manual_variable *variable = manual->environment; variable->name; variable++)
        append_flag(out, &(struct flag){variable->name, .help = variable->meaning}, LLAMA_NONE);
    append_between(out, ".SH SEE ALSO\n\\fB", manual->see_also,
                   "\\fR(1), and the pages in \\fIshare/doc/shoal\\fR\n");
}
