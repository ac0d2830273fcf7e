#include "master/commands/overview.h"

#include "kernels/numbers.h"

const struct command *const all_commands[] = {
    &run_command,        &serve_command,
    &embed_command,      &bench_command,
    &plan_command,       &status_command,
    &perplexity_command, &pull_command,
    &convert_command,    &quantize_command,
    &inspect_command,    &keygen_command,
    &tokenize_command,   NULL,
};

static const struct flag flags[] = {
    {"--list-devices", NULL, "list this machine's CPU and GPUs and exit",
     FLAG_SWITCH(struct overview_options, lists_devices)},
    {0},
};

const struct flags_usage overview_usage = {
    .program = "shoal",
    .synopsis = "COMMAND [options]",
    .description = "Shoal runs a GGUF language model on one machine, or across the rpc-server "
                   "workers of a LAN.",
    .groups =
        (const struct flag_group[]){
            {NULL, flags, 0},
            {NULL, manual_flags, offsetof(struct overview_options, manual_form)},
            {0},
        },
    .examples = "shoal -m model.gguf --rpc 192.168.1.20,192.168.1.21 -p \"Why is the sky blue?\"",
};

static const struct manual_variable environment[] = {
    MANUAL_COMMON_VARIABLES,
    {"SHOAL_RPC, SHOAL_KEY, SHOAL_API_KEY", "defaults for --rpc, --key and --api-key"},
    {"LLAMA_API_KEY, LLAMA_ARG_*",
     "llama.cpp's variables stand for their flags in serve, run, embed, perplexity and plan, "
     "unless "
     "the flag is given. A switch takes 1 or 0, and LLAMA_ARG_NO_X turns X off. One whose flag is "
     "lacking is an error, if to pass over it would change the answers or open the server"},
    {"HF_TOKEN", "the token for gated and private models on Hugging Face"},
    {"HF_ENDPOINT", "a mirror to ask in its place"},
    {"HF_HUB_OFFLINE", "1 uses only the models that are cached"},
    {"HF_HUB_DOWNLOAD_TIMEOUT", "seconds of silence after which a download is tried again"},
    {"CURL_CA_BUNDLE, SSL_CERT_FILE", "the certificates that downloads trust"},
    {"NO_COLOR", "any value turns colours off"},
    {0},
};

void overview_print_help(FILE *stream) {
    fprintf(stream, "Usage: shoal %s\n\n%s\n\nCommands:\n", overview_usage.synopsis,
            overview_usage.description);
    for (const struct command *const *command = all_commands; *command; command++)
        fprintf(stream, "  %-10s %s\n", (*command)->name, (*command)->summary);
    fputs("\nOr, by itself:\n", stream);
    for (const struct flag_group *group = overview_usage.groups; group->rows; group++)
        for (const struct flag *flag = group->rows; flag_is_row(flag); flag++)
            fprintf(stream, "  %-18s %s\n", flag->names, flag->help);
    fprintf(stream, "  %-18s %s\n", version_flag.names, version_flag.help);
    fprintf(stream,
            "\n`shoal COMMAND --help` lists a command's flags. `shoal -m ...` is short for "
            "`shoal run -m ...`.\n\nExample:\n  %s\n",
            overview_usage.examples);
}

void overview_write_manual(enum manual_form form, struct buffer *out) {
    enum { N_COMMANDS = COUNT_OF(all_commands) - 1 }; // NOLINT(bugprone-sizeof-expression)
    const struct flags_usage *usages[N_COMMANDS];
    for (size_t i = 0; i < N_COMMANDS; i++)
        usages[i] = &all_commands[i]->usage;
    const struct manual manual = {
        .summary = "run a language model on one machine, or across a LAN",
        .usage = &overview_usage,
        .commands = usages,
        .n_commands = N_COMMANDS,
        .environment = environment,
        .see_also = "rpc-server",
    };
    manual_write(&manual, form, out);
}
