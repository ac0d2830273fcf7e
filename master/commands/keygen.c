/* shoal keygen: makes a pair of key files. */
#include <stdio.h>

#include "master/commands/command.h"
#include "master/terminal/terminal.h"
#include "proto/keys.h"

struct options {
    const char *folder;
};

static const struct flag flags[] = {
    {NULL, "DIR", "the folder to write them in, made if need be", FLAG_TEXT(struct options, folder),
     .required = true},
    {0},
};

static bool run(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    if (!keys_generate(options->folder, err))
        return false;
    printf("%s/master.key\n%s/worker.key\n", options->folder, options->folder);
    terminal_notice("Copy worker.key to each worker, and start it with --key worker.key.\n"
                    "Keep master.key here, and give it to shoal with --key or SHOAL_KEY.");
    return true;
}

const struct command keygen_command = {
    .name = "keygen",
    .summary = "make the keys that let only your master use your workers",
    .usage =
        {
            .program = "shoal keygen",
            .synopsis = "DIR",
            .description = "Writes master.key and worker.key, readable only by you, and never "
                           "overwrites either. With them, a worker serves only this master, and "
                           "their link is encrypted.",
            .groups = (const struct flag_group[]){{"Arguments", flags, 0}, {0}},
            .examples = "shoal keygen keys\n"
                        "rpc-server -H 0.0.0.0 --key keys/worker.key\n"
                        "shoal -m model.gguf --rpc 192.168.1.20 --key keys/master.key",
        },
    .options_size = sizeof(struct options),
    .run = run,
};
