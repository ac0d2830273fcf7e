/* shoal tokenize: the tokens of a text. */
#include <stdio.h>

#include "engine/text/tokenizer/tokenizer.h"
#include "master/commands/command.h"
#include "master/commands/shared/encoding_flag.h"
#include "master/terminal/escape.h"
#include "master/terminal/input.h"

struct options {
    const char *model, *prompt, *path, *binary_path, *encoding;
    bool from_stdin, ids_only, show_count, no_bos, no_parse_special;
};

static const struct flag rows[] = {
    {"-m, --model", "FILE", "a GGUF model, or a file with only its vocabulary",
     FLAG_TEXT(struct options, model), .required = true},
    {"-p, --prompt", "TEXT", "the text", FLAG_TEXT(struct options, prompt)},
    {"-f, --file, --prompt-file", "FILE", "read the text from a file",
     FLAG_TEXT(struct options, path)},
    {"-bf, --binary-file", "FILE", "take a file byte for byte; - is standard input",
     FLAG_TEXT(struct options, binary_path)},
    {"--stdin", NULL, "read the text from standard input", FLAG_SWITCH(struct options, from_stdin)},
    {"--ids", NULL, "print only the ids, as a JSON array", FLAG_SWITCH(struct options, ids_only)},
    {"--show-count", NULL, "end with the number of tokens",
     FLAG_SWITCH(struct options, show_count)},
    {"--no-bos", NULL, "add no BOS or EOS, even if the vocabulary asks for them",
     FLAG_SWITCH(struct options, no_bos)},
    {"--no-parse-special", NULL, "take the text of a control token as ordinary text",
     FLAG_SWITCH(struct options, no_parse_special)},
    {"--no-escape, --log-disable", NULL, NULL, FLAG_IGNORED},
    {0},
};

static bool check(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    const int n_sources = (options->prompt != NULL) + (options->path != NULL) +
                          (options->binary_path != NULL) + options->from_stdin;
    return n_sources == 1 || fail(err, "give the text with exactly one of -p, -f, -bf and --stdin");
}

static bool read_text(const struct options *options, struct buffer *text, struct error *err) {
    if (options->binary_path)
        return input_read_bytes(options->binary_path, text, err);
    if (!options->prompt)
        return input_read_all(options->from_stdin ? "-" : options->path, options->encoding, text,
                              err);
    buffer_append_text(text, options->prompt);
    return !text->failed || fail_no_memory(err);
}

static bool print_tokens(const struct tokenizer *tokenizer, const int32_t *ids, size_t n_ids,
                         struct error *err) {
    struct buffer piece = {0};
    for (size_t i = 0; i < n_ids; i++) {
        buffer_truncate(&piece, 0);
        tokenizer_decode(tokenizer, ids[i], true, &piece);
        printf("%6d -> '", ids[i]);
        escape_print(piece.data, piece.size);
        puts("'");
    }
    const bool ok = !piece.failed || fail_no_memory(err);
    buffer_free(&piece);
    return ok;
}

static void print_ids(const int32_t *ids, size_t n_ids) {
    putchar('[');
    for (size_t i = 0; i < n_ids; i++)
        printf("%s%d", i ? ", " : "", ids[i]);
    puts("]");
}

static bool tokenize(const struct options *options, const struct tokenizer *tokenizer,
                     const struct buffer *text, struct error *err) {
    const struct tokenizer_input input = {.text = buffer_text(text),
                                          .size = text->size,
                                          .add_special = !options->no_bos,
                                          .parse_special = !options->no_parse_special};
    struct buffer ids = {0};
    bool ok = tokenizer_encode(tokenizer, &input, &ids, err);
    const size_t n_ids = BUFFER_COUNT(&ids, int32_t);
    if (ok && options->ids_only)
        print_ids(BUFFER_ITEMS(&ids, int32_t), n_ids);
    else if (ok)
        ok = print_tokens(tokenizer, BUFFER_ITEMS(&ids, int32_t), n_ids, err);
    if (ok && options->show_count)
        printf("Total number of tokens: %zu\n", n_ids);
    buffer_free(&ids);
    return ok;
}

static bool run(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    struct gguf *file = gguf_open(options->model, err);
    struct tokenizer *tokenizer = file ? tokenizer_new(file, err) : NULL;
    struct buffer text = {0};
    const bool ok =
        tokenizer && read_text(options, &text, err) && tokenize(options, tokenizer, &text, err);
    buffer_free(&text);
    tokenizer_free(tokenizer);
    gguf_free(file);
    return ok;
}

const struct command tokenize_command = {
    .name = "tokenize",
    .summary = "show the tokens of a text",
    .usage = {"shoal tokenize", "-m FILE (-p TEXT | -f FILE | --stdin) [options]",
              "Prints each token's id and text. A file is decoded as for `shoal run`, unless -bf "
              "names it. Backslashes and a final line end stay as they are.",
              (const struct flag_group[]){
                  {"Options", rows, 0},
                  {NULL, encoding_flags, offsetof(struct options, encoding)},
                  {0}},
              "shoal tokenize -m model.gguf -p \"Why is the sky blue?\"\n"
              "shoal tokenize -m model.gguf -f notes.txt --ids --no-bos"},
    .options_size = sizeof(struct options),
    .check = check,
    .run = run,
};
