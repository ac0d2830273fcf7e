/* One parse under way, for the two files that fill its options: from arguments, then variables. */
#pragma once

#include "engine/base/flags.h"

enum { FLAGS_MAX_ROWS = 256 };

struct flag_slot {
    const struct flag *flag;
    void *field;
    /* On the command line: the flag as it was typed, or a positional argument's value name. */
    const char *typed, *value;
    bool is_inherited; /* from a variable */
};

struct flags_parser {
    const struct flags_usage *usage;
    struct flag_slot slots[FLAGS_MAX_ROWS];
    size_t n_slots;
    char *const *next;
    struct buffer *warnings;
};

struct flag_slot *flags_find_slot(struct flags_parser *parser, const char *typed, size_t size);

/* The slot through which the command line filled this one's field, or NULL. */
const struct flag_slot *flags_find_typed(const struct flags_parser *parser,
                                         const struct flag_slot *slot);

static inline bool flags_store(const struct flag_slot *slot, const char *text, struct error *err) {
    return !slot->flag->parse || slot->flag->parse(slot->flag, text, slot->field, err);
}

MUST_CHECK bool flags_inherit(struct flags_parser *parser, struct error *err);
