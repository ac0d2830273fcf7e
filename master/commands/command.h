/* A command of `shoal`: one file that defines it, one line here, and one row in overview.c. */
#pragma once

#include "engine/base/flags.h"

enum exit_status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_INTERRUPTED = 130,
};

struct command {
    const char *name;
    const char *summary; /* its line in `shoal --help` */
    struct flags_usage usage;
    size_t options_size; /* of the structure that its flags fill, which starts as zeros */
    /* Optional: gets the words of its command line, which outlive the run. */
    void (*keep_arguments)(void *options, char *const *arguments);
    /* Optional: refuses flags that do not go together, as wrong usage. */
    bool (*check)(const void *options, struct error *err);
    /* Results go to stdout, which the caller flushes and checks. The caller also prints `err`,
     * unless the user interrupted the command. */
    bool (*run)(const void *options, struct error *err);
};

extern const struct command bench_command;
extern const struct command convert_command;
extern const struct command embed_command;
extern const struct command inspect_command;
extern const struct command perplexity_command;
extern const struct command plan_command;
extern const struct command pull_command;
extern const struct command quantize_command;
extern const struct command keygen_command;
extern const struct command run_command;
extern const struct command serve_command;
extern const struct command status_command;
extern const struct command tokenize_command;
