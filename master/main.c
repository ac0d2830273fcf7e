/* shoal: finds the command, parses its flags, runs it, and reports how it ended. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "master/commands/overview.h"
#include "master/commands/shared/runtime.h"
#include "master/terminal/interrupt.h"
#include "master/terminal/terminal.h"
#include "proto/version.h"

static enum exit_status report_failure(const struct error *err) {
    if (interrupt_is_pending())
        return STATUS_INTERRUPTED;
    terminal_line(STYLE_ERROR, "error: %s", err->message);
    return STATUS_FAILED;
}

/* Frees the text. */
static enum exit_status print_text(struct buffer *text) {
    const bool is_whole = !text->failed;
    fputs(buffer_text(text), stdout);
    buffer_free(text);
    return is_whole ? STATUS_OK : report_failure(&(struct error){"out of memory"});
}

static enum exit_status print_help(const struct command *command) {
    struct buffer text = {0};
    flags_help(&command->usage, &text);
    return print_text(&text);
}

static enum exit_status print_version(void) {
    struct buffer text = {0};
    struct error err;
    return version_describe("shoal", getenv("SHOAL_ISA"), &text, &err) ? print_text(&text)
                                                                       : report_failure(&err);
}

static enum exit_status report_usage(const char *program, const struct error *err) {
    report_failure(err);
    terminal_notice("See `%s --help`.", program);
    return STATUS_USAGE;
}

static const struct command *find_command(const char *name, struct error *err) {
    struct flags_guess guess = {.typed = name, .typed_size = strlen(name)};
    for (const struct command *const *command = all_commands; *command; command++) {
        if (strcmp(name, (*command)->name) == 0)
            return *command;
        flags_guess_offer(&guess, (*command)->name, strlen((*command)->name));
    }
    if (strstr(name, ".gguf"))
        error_set(err, "unknown command \"%s\"; to run this model, put -m before it", name);
    else if (guess.best[0])
        error_set(err, "unknown command \"%s\"; did you mean %s?", name, guess.best);
    else
        error_set(err, "unknown command \"%s\"", name);
    return NULL;
}

/* Frees the lines. */
static void print_warnings(struct buffer *lines) {
    for (char *rest = lines->data, *line; (line = strsep(&rest, "\n")) && *line;)
        terminal_warning("%s", line);
    buffer_free(lines);
}

static enum exit_status parse_and_run(const struct command *command, char *const *arguments,
                                      void *options) {
    struct error err;
    struct buffer warnings = {0};
    const enum flags_result result =
        flags_parse(&command->usage, arguments, options, &warnings, &err);
    print_warnings(&warnings);
    if (command->keep_arguments)
        command->keep_arguments(options, arguments);
    if (result == FLAGS_HELP)
        return print_help(command);
    if (result == FLAGS_VERSION)
        return print_version();
    if (result == FLAGS_WRONG || (command->check && !command->check(options, &err)))
        return report_usage(command->usage.program, &err);
    if (!command->run(options, &err))
        return report_failure(&err);
    return interrupt_is_pending() ? STATUS_INTERRUPTED : STATUS_OK;
}

static enum exit_status run_by_name(const char *name, char *const *arguments) {
    struct error err;
    const struct command *command = find_command(name, &err);
    if (!command)
        return report_usage("shoal", &err);
    void *options = calloc(1, command->options_size);
    if (!options)
        return report_failure(&(struct error){"out of memory"});
    const enum exit_status status = parse_and_run(command, arguments, options);
    flags_free(&command->usage, options);
    free(options);
    return status;
}

/* A first flag that is not the program's own belongs to `run`. */
static enum exit_status run_by_flag(char *const *arguments) {
    struct overview_options options = {0};
    struct error err;
    struct buffer text = {0};
    switch (flags_parse(&overview_usage, (char *[]){arguments[0], NULL}, &options, &text, &err)) {
    case FLAGS_HELP:
        overview_print_help(stdout);
        return STATUS_OK;
    case FLAGS_VERSION:
        return print_version();
    case FLAGS_OK:
        if (options.lists_devices)
            return runtime_print_devices(&err) ? STATUS_OK : report_failure(&err);
        if (options.manual_form == MANUAL_NONE)
            break;
        overview_write_manual(options.manual_form, &text);
        return print_text(&text);
    case FLAGS_WRONG:
        break;
    }
    return run_by_name("run", arguments);
}

static enum exit_status dispatch(char *const *arguments) {
    const char *first = arguments[0];
    if (!first) {
        overview_print_help(stderr);
        return STATUS_USAGE;
    }
    if (strcmp(first, "help") == 0) {
        char *const help[] = {"--help", NULL};
        return arguments[1] ? run_by_name(arguments[1], help) : run_by_flag(help);
    }
    return first[0] == '-' ? run_by_flag(arguments) : run_by_name(first, arguments + 1);
}

/* SIGBUS is how a mapped file reports a page that cannot be read. */
static void on_unreadable_page(int number) {
    static const char message[] = "\nerror: the model's file was cut short or became unreadable "
                                  "while in use; start again once it is whole\n";
    const ssize_t n_written = write(STDERR_FILENO, message, sizeof message - 1);
    (void)number, (void)n_written;
    _exit(STATUS_FAILED);
}

int main(int argc, char **argv) {
    signal(SIGBUS, on_unreadable_page);
    signal(SIGXFSZ, SIG_IGN); /* so that a write past the limit fails, and is cleaned up */
    const enum exit_status status = dispatch(argv + (argc > 0));
    if (status != STATUS_OK || (fflush(stdout) == 0 && !ferror(stdout)))
        return (int)status;
    struct error err;
    error_set(&err, "cannot write to standard output: %s", strerror(errno));
    return (int)report_failure(&err);
}
