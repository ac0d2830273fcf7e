/* llama-server's presets: an INI file with a section of flags for each model, and [*] for all.
 *
 * A model's flags are parsed as one command line. The server's own command line wins over its
 * section, that wins over [*], and that over the variables. */
#pragma once

#include "master/commands/serve/options.h"

struct preset {
    const char *name;
    struct serve_options options;
    bool loads_at_start;
    struct buffer words; /* of char *: the flags that were made for it, which it owns */

    /* For its reader. */
    char *pulled_path; /* freed with it */
    bool is_used;
};

/* `{0}` has none. Clear it even if reading fails. */
struct presets {
    struct buffer text;
    struct preset *items; /* the first is [*], whether or not the file has it */
    size_t count;
};

MUST_CHECK bool presets_read(struct presets *presets, const struct serve_options *options,
                             struct error *err);
void presets_clear(struct presets *presets);
