/* The script is one fixed function, and a table with a case for each command and each flag that
 * takes a value. The table holds only the names in our own flag tables, so nothing needs quoting.
 */
#include <string.h>

#include "engine/base/manual.h"

static const char body[] =
    "    local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]}\n"
    "    local command=${COMP_WORDS[1]} words='' paths=''\n"
    "    # Bash makes three words of --flag=value.\n"
    "    if [[ $word == = ]]; then\n"
    "        word=\n"
    "    elif [[ $flag == = ]]; then\n"
    "        flag=${COMP_WORDS[COMP_CWORD - 2]}\n"
    "    fi\n";

static const char ending[] = "    esac\n"
                             "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
                             "    if [[ $paths ]]; then compopt -o \"$paths\"; fi\n"
                             "}\n";

static const char *command_name(const struct flags_usage *usage) {
    return strchr(usage->program, ' ') + 1;
}

/* Each item of "-m, --model" or "[a|b]", after `before`. */
static void append_items(struct buffer *out, const char *list, const char *first_before,
                         const char *before) {
    static const char separators[] = ", |[]";
    for (const char *gap = first_before; *(list += strspn(list, separators)); gap = before) {
        const size_t size = strcspn(list, separators);
        buffer_printf(out, "%s%.*s", gap, (int)size, list);
        list += size;
    }
}

/* What compopt calls the paths that a value may be, or nothing. */
static const char *paths_for(const struct flag *flag) {
    const char *name = flag->value_name;
    if (strcmp(name, "DIR") == 0)
        return "dirnames";
    const bool is_file = !strcmp(name, "FILE") || !strcmp(name, "IN") || !strcmp(name, "OUT");
    return is_file ? "default" : "";
}

static void append_value(struct buffer *out, const struct flag *flag) {
    append_items(out, flag->names, "        ", " | ");
    if (strchr(flag->value_name, '|')) {
        append_items(out, flag->value_name, ") words='", " ");
        buffer_append_text(out, "' ;;\n");
    } else {
        buffer_printf(out, ") paths='%s' ;;\n", paths_for(flag));
    }
}

static void append_names(struct buffer *out, const struct flags_usage *usage) {
    for (const struct flag_group *group = usage->groups; group->rows; group++)
        for (const struct flag *flag = group->rows; flag_is_row(flag); flag++)
            if (flag->names && flag->help)
                append_items(out, flag->names, " ", " ");
}

static void append_case(struct buffer *out, const char *pattern, const struct flags_usage *usage) {
    const char *paths = "";
    buffer_printf(out, "    %s)\n        case $flag in\n", pattern);
    for (const struct flag_group *group = usage->groups; group->rows; group++)
        for (const struct flag *flag = group->rows; flag_is_row(flag); flag++) {
            if (!flag->names && !*paths)
                paths = paths_for(flag);
            if (flag->names && flag->value_name && flag->value_name[0] != '[')
                append_value(out, flag);
        }
    buffer_append_text(out, "        *)\n            words='--help --version");
    append_names(out, usage);
    buffer_append_text(out, "'\n");
    if (*paths)
        buffer_printf(out, "            if [[ $word != -* ]]; then words='' paths=%s; fi\n", paths);
    buffer_append_text(out, "            ;;\n        esac\n        ;;\n");
}

/* The first word is a command, a flag of the program's own, or one of the first command's. */
static void append_commands(struct buffer *out, const struct manual *manual) {
    buffer_append_text(out, "    if ((COMP_CWORD == 1)); then command=; fi\n    case $command in\n"
                            "    '' | help)\n        words='help");
    for (size_t i = 0; i < manual->n_commands; i++)
        buffer_printf(out, " %s", command_name(manual->commands[i]));
    buffer_append_text(out, "'\n        if [[ $word == -* ]]; then words='--help --version");
    append_names(out, manual->usage);
    append_names(out, manual->commands[0]);
    buffer_append_text(out, "'; fi\n        ;;\n");
    for (size_t i = 1; i < manual->n_commands; i++)
        append_case(out, command_name(manual->commands[i]), manual->commands[i]);
}

void manual_write_completion(const struct manual *manual, struct buffer *out) {
    const char *program = manual->usage->program;
    buffer_printf(out, "# shellcheck shell=bash\n# From `%s --completion-bash`.\n_%s() {\n%s",
                  program, program, body);
    if (manual->n_commands)
        append_commands(out, manual);
    else
        buffer_append_text(out, "    case $command in\n");
    append_case(out, "*", manual->n_commands ? manual->commands[0] : manual->usage);
    buffer_printf(out, "%scomplete -F _%s %s\n", ending, program, program);
}
