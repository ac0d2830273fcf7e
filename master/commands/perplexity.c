/* shoal perplexity: how well a model predicts a text, chunked and scored as by llama-perplexity. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "kernels/numbers.h"
#include "master/commands/command.h"
#include "master/commands/shared/encoding_flag.h"
#include "master/commands/shared/model_file.h"
#include "master/commands/shared/model_flags.h"
#include "master/commands/shared/runtime.h"
#include "master/scheduler/scoring.h"
#include "master/terminal/input.h"

enum {
    DEFAULT_CHUNK_TOKENS = 512,
    MIN_CHUNK_TOKENS = 5,   /* the fewest that score two, for a standard error */
    MAX_STEP_OUTPUTS = 128, /* each holds the whole vocabulary's logits on the last node */
};

struct options {
    struct model_options model;
    struct cluster_options cluster;
    const char *path, *binary_path, *encoding;
    int32_t max_chunks;
    bool is_quiet;
};

static const struct flag rows[] = {
    {"-f, --file", "FILE", "the text; - is standard input", FLAG_TEXT(struct options, path)},
    {"-bf, --binary-file", "FILE", "the text, taken byte for byte as llama-perplexity takes it",
     FLAG_TEXT(struct options, binary_path)},
    {"--chunks", "N", "score at most N chunks; -1 is all",
     FLAG_INT(struct options, max_chunks, -1, INT32_MAX), .initial = "-1"},
    {"--log-disable", NULL, "leave out the table of nodes and the running figures",
     FLAG_SWITCH(struct options, is_quiet)},
    {0},
};

struct evaluation {
    const struct options *options;
    struct model_file file;
    struct tokenizer *tokenizer;
    struct buffer tokens; /* of int32_t */
    size_t chunk_tokens, n_chunks;
    struct runtime runtime;
    float *scores; /* of one chunk */
};

/* Sums over scored tokens of the loss: minus the logarithm of a token's probability. */
struct losses {
    double count, sum, sum_of_squares;
};

static bool check(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    if (!options->path == !options->binary_path)
        return fail(err, "give the text with either -f FILE or -bf FILE");
    return (options->max_chunks != 0 ||
            fail(err, "--chunks 0 scores nothing; give 1 or more, or -1 for all")) &&
           model_options_check(&options->model, &options->cluster, err);
}

static bool read_text(const struct options *options, struct buffer *text, struct error *err) {
    return options->path ? input_read_all(options->path, options->encoding, text, err)
                         : input_read_bytes(options->binary_path, text, err);
}

static bool open_model(struct evaluation *evaluation, struct error *err) {
    const struct model_options *model = &evaluation->options->model;
    if (!model_file_open(&evaluation->file, model->path, model->repository, err) ||
        !model_check_predicts(evaluation->file.model, err))
        return false;
    evaluation->tokenizer = tokenizer_new(evaluation->file.gguf, err);
    return evaluation->tokenizer || fail_within(err, "%s", gguf_path(evaluation->file.gguf));
}

static bool tokenize(struct evaluation *evaluation, const struct buffer *text, struct error *err) {
    const bool ends_line = text->size && text->data[text->size - 1] == '\n';
    const struct tokenizer_input input = {
        .text = buffer_text(text), .size = text->size - ends_line, .add_special = true};
    return tokenizer_encode(evaluation->tokenizer, &input, &evaluation->tokens, err);
}

static bool cut_into_chunks(struct evaluation *evaluation, struct error *err) {
    const size_t asked =
        (size_t)flag_value_or(evaluation->options->model.context, DEFAULT_CHUNK_TOKENS);
    const size_t n_tokens = BUFFER_COUNT(&evaluation->tokens, int32_t);
    evaluation->chunk_tokens = asked ? asked : model_info(evaluation->file.model)->trained_context;
    if (evaluation->chunk_tokens < MIN_CHUNK_TOKENS)
        return fail(err, "a chunk of %zu tokens is too short to score; raise -c to %d or more",
                    evaluation->chunk_tokens, MIN_CHUNK_TOKENS);
    if (n_tokens < evaluation->chunk_tokens)
        return fail(err, "a chunk takes %zu tokens, but the text has %zu; give more, or lower -c",
                    evaluation->chunk_tokens, n_tokens);
    evaluation->n_chunks = n_tokens / evaluation->chunk_tokens;
    if (evaluation->options->max_chunks > 0)
        evaluation->n_chunks =
            min_size(evaluation->n_chunks, (size_t)evaluation->options->max_chunks);
    for (size_t i = 0; i < evaluation->n_chunks && tokenizer_adds_bos(evaluation->tokenizer); i++)
        BUFFER_ITEMS(&evaluation->tokens, int32_t)
    [i * evaluation->chunk_tokens] = tokenizer_bos(evaluation->tokenizer);
    evaluation->scores = calloc(evaluation->chunk_tokens, sizeof *evaluation->scores);
    return evaluation->scores || fail_no_memory(err);
}

static bool load_model(struct evaluation *evaluation, struct error *err) {
    const struct options *options = evaluation->options;
    struct cluster_settings settings = model_options_settings(&options->model, &options->cluster);
    settings.n_context = (int32_t)evaluation->chunk_tokens;
    settings.extrapolates = true;
    settings.max_step_outputs = MAX_STEP_OUTPUTS;
    if (!runtime_plan(&evaluation->runtime, evaluation->file.model, &settings, err))
        return false;
    if (!options->is_quiet)
        runtime_print_plan(&evaluation->runtime);
    return runtime_load(&evaluation->runtime, err);
}

/* The first half is only context. The last token is only a target, so it is never computed. */
static bool score_chunk(struct evaluation *evaluation, size_t index, struct losses *losses,
                        struct error *err) {
    const int32_t *chunk =
        BUFFER_ITEMS(&evaluation->tokens, int32_t) + index * evaluation->chunk_tokens;
    const size_t first_target = evaluation->chunk_tokens / 2 + 1;
    struct scoring_request scoring = {
        .request = {.prompt = chunk, .n_prompt = evaluation->chunk_tokens - 1},
        .targets = chunk + first_target,
        .scores = evaluation->scores,
        .n_targets = evaluation->chunk_tokens - first_target};
    scheduler_tend(evaluation->runtime.scheduler, true);
    if (!scoring_add(evaluation->runtime.scheduler, &scoring, err) ||
        !runtime_finish_requests(evaluation->runtime.scheduler, err))
        return false;
    for (size_t i = 0; i < scoring.n_targets; i++) {
        const double loss = -evaluation->scores[i];
        losses->count++;
        losses->sum += loss;
        losses->sum_of_squares += loss * loss;
    }
    return true;
}

static double perplexity_of(const struct losses *losses) {
    return exp(losses->sum / losses->count);
}

/* That of the mean loss, carried through the exponential. */
static double standard_error_of(const struct losses *losses) {
    const double mean = losses->sum / losses->count;
    const double variance = fmax(losses->sum_of_squares / losses->count - mean * mean, 0);
    return perplexity_of(losses) * sqrt(variance / (losses->count - 1));
}

static bool score_text(struct evaluation *evaluation, struct error *err) {
    struct losses losses = {0};
    const double start = clock_seconds();
    for (size_t i = 0; i < evaluation->n_chunks; i++) {
        if (!score_chunk(evaluation, i, &losses, err))
            return false;
        if (!evaluation->options->is_quiet)
            terminal_line(STYLE_DIM, "chunk %zu of %zu: %.4f, %.1f t/s", i + 1,
                          evaluation->n_chunks, perplexity_of(&losses),
                          (double)((i + 1) * evaluation->chunk_tokens) / (clock_seconds() - start));
    }
    printf("Final estimate: PPL = %.4f +/- %.5f\n", perplexity_of(&losses),
           standard_error_of(&losses));
    return true;
}

static bool run(const void *options, struct error *err) {
    struct evaluation evaluation = {.options = options};
    struct buffer text = {0};
    const bool ok = read_text(options, &text, err) && open_model(&evaluation, err) &&
                    tokenize(&evaluation, &text, err) && cut_into_chunks(&evaluation, err) &&
                    load_model(&evaluation, err) && score_text(&evaluation, err);
    runtime_stop(&evaluation.runtime);
    free(evaluation.scores);
    buffer_free(&evaluation.tokens);
    tokenizer_free(evaluation.tokenizer);
    model_file_close(&evaluation.file);
    buffer_free(&text);
    return ok;
}

const struct command perplexity_command = {
    .name = "perplexity",
    .summary = "measure how well a model predicts a text",
    .usage = {"shoal perplexity", "(-m FILE | -hf REPO) -f FILE [options]",
              "Cuts the text into chunks of -c tokens, here 512 by default, and scores the second "
              "half of each, as llama-perplexity does. Lower is better.",
              (const struct flag_group[]){
                  {"Text", rows, 0},
                  {NULL, encoding_flags, offsetof(struct options, encoding)},
                  {"Model", model_flags, offsetof(struct options, model)},
                  {"Cluster", cluster_flags, offsetof(struct options, cluster)},
                  {0}},
              "shoal perplexity -m model.gguf -f book.txt --chunks 40"},
    .options_size = sizeof(struct options),
    .check = check,
    .run = run,
};
