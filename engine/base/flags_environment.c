/* Variables that stand for flags. The command line wins over a row's own variable, and that wins
 * over llama.cpp's. One of llama.cpp's is read as the flag that it stands for, so it needs no row
 * here. If the command lacks that flag, the variable is refused where it matters to the result. */
#include <stdlib.h>
#include <string.h>

#include "engine/base/flags_parser.h"

extern char **environ;

enum llama_scope flags_llama_scope(const struct flags_usage *usage) {
    enum llama_scope scope = LLAMA_NONE;
    for (const struct flag_group *group = usage->groups; group->rows; group++)
        for (const struct flag *flag = group->rows; flag_is_row(flag); flag++)
            scope = flag->llama_scope > scope ? flag->llama_scope : scope;
    return scope;
}

static bool inherit(struct flags_parser *parser, struct flag_slot *slot, const char *name,
                    const char *value, struct error *err) {
    const bool is_guard = slot->flag->is_guard;
    if (flags_find_typed(parser, slot) || (!is_guard && (slot->is_inherited || (value && !*value))))
        return true;
    slot->is_inherited = true;
    return flags_store(slot, value, err) || fail_within(err, "%s", name);
}

static struct flag_slot *find(struct flags_parser *parser, const char *name) {
    return name ? flags_find_slot(parser, name, strlen(name)) : NULL;
}

static bool is_typed(struct flags_parser *parser, const char *name) {
    const struct flag_slot *slot = find(parser, name);
    return slot && slot->typed;
}

static bool do_without(struct flags_parser *parser, const struct llama_variable *variable,
                       struct error *err) {
    const char *flag = variable->negation;
    const struct llama_gap *gap =
        variable->truth == LLAMA_OFF ? llama_gap_find(flag, strlen(flag)) : NULL;
    if (!gap) {
        flag = variable->flag;
        gap = llama_gap_find(flag, strlen(flag));
        if (variable->truth == LLAMA_AUTO ||
            (variable->truth == LLAMA_OFF && gap && !gap->heeds_off))
            return true;
    }
    const enum llama_scope scope = flags_llama_scope(parser->usage);
    if (gap && gap->matters_from && scope >= gap->matters_from)
        return fail(err, "%s is set, which stands for %s, a llama.cpp flag that %s lacks: %s",
                    variable->name, flag, parser->usage->program, gap->advice);
    /* The other commands share their environment with a server, and most of it is the server's. */
    if (scope == LLAMA_SERVER)
        buffer_printf(parser->warnings, "%s has no effect%s%s\n", variable->name, gap ? ": " : "",
                      gap ? gap->advice : "");
    return true;
}

static bool inherit_llamas(struct flags_parser *parser, const struct llama_variable *variable,
                           struct error *err) {
    struct flag_slot *slot = find(parser, variable->flag),
                     *negation = find(parser, variable->negation);
    const bool takes_value = slot && slot->flag->value_name, is_off = variable->truth == LLAMA_OFF;
    if (is_typed(parser, variable->rival))
        return true;
    if (takes_value && variable->value)
        return inherit(parser, slot, variable->name, variable->value, err);
    if (variable->has_no_form || (variable->value && !*variable->value) ||
        is_typed(parser, is_off ? variable->flag : variable->negation))
        return true;
    if (is_off && negation)
        return inherit(parser, negation, variable->name, NULL, err);
    if (!slot || (is_off && llama_gap_find(variable->negation, strlen(variable->negation))))
        return do_without(parser, variable, err);
    if (variable->truth == LLAMA_ON)
        return inherit(parser, slot, variable->name, NULL, err);
    return is_off || fail(err, "%s: \"%s\" is neither on nor off; give 1 or 0", variable->name,
                          variable->value);
}

bool flags_inherit(struct flags_parser *parser, struct error *err) {
    for (struct flag_slot *slot = parser->slots; slot < parser->slots + parser->n_slots; slot++) {
        const char *name = slot->flag->environment, *value = name ? getenv(name) : NULL;
        if (value && !inherit(parser, slot, name, value, err))
            return false;
    }
    if (flags_llama_scope(parser->usage) == LLAMA_NONE)
        return true;
    struct llama_variable variable;
    for (char **entry = environ; *entry; entry++)
        if (llama_variable_read(*entry, &variable) && !inherit_llamas(parser, &variable, err))
            return false;
    return true;
}
