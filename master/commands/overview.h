/* The commands, and what `shoal` says of itself as a whole. */
#pragma once

#include <stdio.h>

#include "engine/base/manual.h"
#include "master/commands/command.h"

/* Ends with NULL. Flags without a command are the first one's. */
extern const struct command *const all_commands[];

/* The flags that stand in place of a command. */
struct overview_options {
    bool lists_devices;
    uint32_t manual_form;
};
extern const struct flags_usage overview_usage;

void overview_print_help(FILE *stream);
void overview_write_manual(enum manual_form form, struct buffer *out);
