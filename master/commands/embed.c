/* shoal embed: a vector for each line of a text, or a score for each query and document. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/text/encoding.h"
#include "engine/text/tokenizer/gauge.h"
#include "kernels/numbers.h"
#include "master/commands/command.h"
#include "master/commands/shared/encoding_flag.h"
#include "master/commands/shared/model_file.h"
#include "master/commands/shared/pooling_flag.h"
#include "master/commands/shared/runtime.h"
#include "master/scheduler/pooling.h"
#include "master/terminal/input.h"

enum { N_SEQUENCES = 32, TEXTS_AT_ONCE = 256 };
enum output_format { OUTPUT_TEXT, OUTPUT_RAW, OUTPUT_ARRAY, OUTPUT_JSON };

struct options {
    const char *text, *path, *separator, *pair_separator;
    uint32_t pooling, format;
    const char *encoding;
    int32_t norm;
    bool is_quiet;
    struct model_options model;
    struct cluster_options cluster;
};

static const struct flag rows[] = {
    {"-p, --prompt", "TEXT", "the texts, one a line", FLAG_TEXT(struct options, text)},
    {"-f, --file, --prompt-file", "FILE", "the texts, from a file",
     FLAG_TEXT(struct options, path)},
    {"--embd-separator", "TEXT", "what parts the texts (default: a line's end)",
     FLAG_TEXT(struct options, separator)},
    {"--cls-separator", "TEXT", "what parts a query from its document, to rank (default: a tab)",
     FLAG_TEXT(struct options, pair_separator)},
    {"--embd-output-format", "text|raw|array|json",
     "numbered lines, bare lines, a JSON array of arrays, or OpenAI's list",
     FLAG_CHOICE(struct options, format), .initial = "text"},
    {"--embd-normalize", "N",
     "2 makes a vector's length 1, any other N its N-norm, 0 its largest value 32760; -1 leaves it",
     FLAG_INT(struct options, norm, -1, 64), .initial = "2"},
    {"--log-disable", NULL, "print only warnings and errors on stderr",
     FLAG_SWITCH(struct options, is_quiet)},
    {0},
};

struct embedder {
    const struct options *options;
    struct input input;
    struct buffer text, separator; /* the first holds what is read but not yet tokenized */
    struct buffer pair_separator;
    struct model_file file;
    struct tokenizer *tokenizer;
    struct buffer tokens, ends; /* of int32_t, and of size_t for each text */
    size_t longest;
    enum pooling pooling;
    struct ranker ranker; /* with POOLING_RANK */
    struct runtime runtime;
};

static bool check(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    if (options->text && options->path)
        return fail(err, "-p and -f both give the texts; use one of them");
    if (!options->text && !options->path && isatty(STDIN_FILENO))
        return fail(err, "there is no text; give -p TEXT or -f FILE, or pipe it");
    if (options->separator && !*options->separator)
        return fail(err, "--embd-separator is empty");
    if (options->pair_separator && !*options->pair_separator)
        return fail(err, "--cls-separator is empty");
    return model_options_check(&options->model, &options->cluster, err);
}

/* Line ends at the end of the input belong to no text. */
static size_t trimmed_size(const struct buffer *text) {
    size_t size = text->size;
    while (size && text->data[size - 1] == '\n')
        size--;
    return size;
}

/* Decoding comes first, since in GBK or Shift_JIS a character may end in the byte of a backslash.
 */
static bool read_argument(const char *text, const char *encoding, bool may_be_cut,
                          struct buffer *out, struct error *err) {
    struct buffer decoded = {0};
    const bool ok = encoding_decode_argument(text, encoding, may_be_cut, &decoded, err);
    input_unescape(out, buffer_text(&decoded));
    buffer_free(&decoded);
    return ok;
}

/* Reads a file's first piece, so that a wrong file is found before a model is fetched. */
static bool open_text(struct embedder *embedder, struct error *err) {
    const struct options *options = embedder->options;
    const char *path = options->path ? options->path : "-";
    const char *separator = options->separator ? options->separator : "\n";
    if (!read_argument(separator, options->encoding, false, &embedder->separator, err))
        return fail_within(err, "--embd-separator");
    if (!read_argument(options->pair_separator ? options->pair_separator : "\t", options->encoding,
                       false, &embedder->pair_separator, err))
        return fail_within(err, "--cls-separator");
    if (options->text &&
        !read_argument(options->text, options->encoding, true, &embedder->text, err))
        return fail_within(err, "-p");
    if (!options->text && (!input_open(&embedder->input, path, options->encoding, err) ||
                           !input_read_some(&embedder->input, &embedder->text, err)))
        return false;
    if (embedder->text.failed || embedder->separator.failed || embedder->pair_separator.failed)
        return fail_no_memory(err);
    return trimmed_size(&embedder->text) > 0 || input_has_more(&embedder->input) ||
           fail(err, "the text is empty");
}

static bool open_model(struct embedder *embedder, struct error *err) {
    const struct options *options = embedder->options;
    struct model_file *file = &embedder->file;
    return model_file_open(file, options->model.path, options->model.repository, err) &&
           (embedder->tokenizer = tokenizer_new(file->gguf, err)) &&
           pooling_flag_choose(options->pooling, file->model, &embedder->pooling, err) &&
           (embedder->pooling != POOLING_RANK ||
            pooling_flag_open_ranker(&embedder->ranker, file->model, embedder->tokenizer, err));
}

/* A line to rank that has no separator has been laid out by hand, and is taken as it is. */
static bool encode(const struct embedder *embedder, const char *text, size_t size,
                   struct buffer *ids, struct error *err) {
    const struct buffer *separator = &embedder->pair_separator;
    for (size_t at = 0; embedder->pooling == POOLING_RANK && at + separator->size <= size; at++) {
        if (memcmp(text + at, buffer_text(separator), separator->size) != 0)
            continue;
        const size_t next = at + separator->size;
        return pair_encode(&embedder->ranker.pairs, (struct gguf_string){.data = text, .size = at},
                           (struct gguf_string){.data = text + next, .size = size - next}, ids,
                           err);
    }
    return tokenizer_encode_prompt(embedder->tokenizer, text, size, ids, err);
}

static bool add_text(struct embedder *embedder, const char *text, size_t size, struct error *err) {
    struct buffer ids = {0};
    const bool ok =
        encode(embedder, text, size, &ids, err) &&
        (ids.size > 0 || fail(err, "it is empty, and this model adds no token to it; remove it, or "
                                   "part the texts with another --embd-separator"));
    embedder->longest = max_size(embedder->longest, BUFFER_COUNT(&ids, int32_t));
    buffer_append(&embedder->tokens, ids.data, ids.size);
    BUFFER_PUSH(&embedder->ends, size_t, BUFFER_COUNT(&embedder->tokens, int32_t));
    buffer_free(&ids);
    return ok || fail_within(err, "text %zu", BUFFER_COUNT(&embedder->ends, size_t));
}

/* Takes the texts that are known to be whole off the front of what has been read. */
static bool take_texts(struct embedder *embedder, struct error *err) {
    const char *text = buffer_text(&embedder->text), *last = text + trimmed_size(&embedder->text);
    while (text < last) {
        const char *end = strstr(text, embedder->separator.data);
        const bool is_parted = end && end + embedder->separator.size <= last;
        if (!is_parted && input_has_more(&embedder->input))
            break;
        if (!add_text(embedder, text, (size_t)((is_parted ? end : last) - text), err))
            return false;
        text = is_parted ? end + embedder->separator.size : last;
    }
    const size_t n_left = embedder->text.size - (size_t)(text - buffer_text(&embedder->text));
    if (n_left)
        memmove(embedder->text.data, text, n_left);
    buffer_truncate(&embedder->text, n_left);
    return !(embedder->tokens.failed || embedder->ends.failed) || fail_no_memory(err);
}

/* It stops at a whole text that is too long, which load_model then refuses. */
static bool tokenize(struct embedder *embedder, struct error *err) {
    struct gauge gauge = {
        .tokenizer = embedder->tokenizer,
        .n_context = model_file_most_context(&embedder->file, embedder->options->model.context)};
    bool ok = take_texts(embedder, err);
    for (size_t n_gauged = 0;
         ok && input_has_more(&embedder->input) && embedder->longest <= gauge.n_context;) {
        const size_t n_texts = BUFFER_COUNT(&embedder->ends, size_t);
        ok = gauge_add(&gauge, buffer_text(&embedder->text) + n_gauged,
                       embedder->text.size - n_gauged, err) ||
             fail_within(err, "text %zu", n_texts + 1);
        n_gauged = embedder->text.size;
        ok = ok && input_read_some(&embedder->input, &embedder->text, err) &&
             take_texts(embedder, err);
        if (BUFFER_COUNT(&embedder->ends, size_t) > n_texts) {
            gauge_clear(&gauge);
            n_gauged = 0;
        }
    }
    gauge_clear(&gauge);
    return ok && (embedder->ends.size > 0 || fail(err, "the text is empty"));
}

static bool load_model(struct embedder *embedder, struct error *err) {
    const struct options *options = embedder->options;
    struct cluster_settings settings = model_options_settings(&options->model, &options->cluster);
    settings.n_sequences = (uint32_t)min_size(BUFFER_COUNT(&embedder->ends, size_t), N_SEQUENCES);
    pooling_flag_apply(embedder->pooling, embedder->file.model, &settings);
    if (!runtime_plan(&embedder->runtime, embedder->file.model, &settings, err))
        return false;
    if (!scheduler_check_length(embedder->file.model,
                                cluster_longest_request(embedder->runtime.cluster),
                                embedder->longest, err))
        return false;
    if (!options->is_quiet)
        runtime_print_plan(&embedder->runtime);
    return runtime_load(&embedder->runtime, err);
}

static void print_vector(const struct embedder *embedder, size_t index, const float *vector,
                         size_t width) {
    const enum output_format format = embedder->options->format;
    const bool is_json = format >= OUTPUT_ARRAY;
    if (format == OUTPUT_TEXT)
        printf("embedding %zu: ", index);
    if (is_json)
        fputs(index                   ? ",\n"
              : format == OUTPUT_JSON ? "{\"object\":\"list\",\"data\":["
                                      : "[",
              stdout);
    if (format == OUTPUT_JSON)
        printf("{\"object\":\"embedding\",\"index\":%zu,\"embedding\":", index);
    for (size_t i = 0; i < width; i++)
        printf("%s%.9g", i ? (is_json ? "," : " ") : (is_json ? "[" : ""), vector[i]);
    fputs(format == OUTPUT_JSON ? "]}" : is_json ? "]" : "\n", stdout);
    if (is_json && index + 1 == BUFFER_COUNT(&embedder->ends, size_t))
        puts(format == OUTPUT_JSON ? "]}" : "]");
}

static void print_scores(const struct classifier *classifier, size_t index, const float *scores) {
    const size_t n_classes = classifier_n_classes(classifier);
    for (size_t i = 0; i < n_classes; i++) {
        const struct gguf_string label = classifier_label(classifier, i);
        printf("rerank score %zu: %8.3f", index, scores[i]);
        if (n_classes > 1 && label.size)
            printf(" [%s]", gguf_quote(label).text);
        putchar('\n');
    }
}

/* Scores are never normalised. */
static bool print_result(const struct embedder *embedder, size_t index, float *vector,
                         struct error *err) {
    const struct classifier *classifier = embedder->ranker.classifier;
    const size_t width = model_info(embedder->file.model)->width;
    if (!classifier)
        pooling_normalise(vector, width, embedder->options->norm);
    else if (!classifier_apply(classifier, vector, err))
        return false;
    if (classifier && embedder->options->format == OUTPUT_TEXT)
        print_scores(classifier, index, vector);
    else
        print_vector(embedder, index, vector,
                     classifier ? classifier_n_classes(classifier) : width);
    return true;
}

static bool embed_some(struct embedder *embedder, size_t first, struct pooling_request *requests,
                       float *vectors, struct error *err) {
    const size_t *ends = BUFFER_ITEMS(&embedder->ends, size_t),
                 width = model_info(embedder->file.model)->width;
    const size_t count = min_size(BUFFER_COUNT(&embedder->ends, size_t) - first, TEXTS_AT_ONCE);
    for (size_t i = 0; i < count; i++) {
        const size_t start = first + i ? ends[first + i - 1] : 0;
        const struct request text = {.prompt = BUFFER_ITEMS(&embedder->tokens, int32_t) + start,
                                     .n_prompt = ends[first + i] - start};
        requests[i] =
            pooling_request_for(embedder->file.model, embedder->pooling, text, vectors + i * width);
        if (!pooling_add(embedder->runtime.scheduler, &requests[i], err))
            return false;
    }
    if (!runtime_finish_requests(embedder->runtime.scheduler, err))
        return false;
    for (size_t i = 0; i < count; i++)
        if (!print_result(embedder, first + i, vectors + i * width, err))
            return false;
    return true;
}

static bool embed_all(struct embedder *embedder, struct error *err) {
    struct pooling_request *requests = calloc(TEXTS_AT_ONCE, sizeof *requests);
    float *vectors =
        calloc(TEXTS_AT_ONCE, model_info(embedder->file.model)->width * sizeof *vectors);
    bool ok = (requests && vectors) || fail_no_memory(err);
    for (size_t i = 0; ok && i < BUFFER_COUNT(&embedder->ends, size_t) && !ferror(stdout);
         i += TEXTS_AT_ONCE)
        ok = embed_some(embedder, i, requests, vectors, err);
    runtime_stop(&embedder->runtime);
    free(requests);
    free(vectors);
    return ok;
}

static bool run(const void *options, struct error *err) {
    struct embedder embedder = {.options = options};
    const bool ok = open_text(&embedder, err) && open_model(&embedder, err) &&
                    tokenize(&embedder, err) && load_model(&embedder, err) &&
                    embed_all(&embedder, err);
    runtime_stop(&embedder.runtime);
    classifier_free(embedder.ranker.classifier);
    tokenizer_free(embedder.tokenizer);
    model_file_close(&embedder.file);
    input_close(&embedder.input);
    buffer_free(&embedder.separator);
    buffer_free(&embedder.pair_separator);
    buffer_free(&embedder.text);
    buffer_free(&embedder.tokens);
    buffer_free(&embedder.ends);
    return ok;
}

const struct command embed_command = {
    .name = "embed",
    .summary = "turn texts into vectors, or rerank them",
    .usage = {"shoal embed", "(-m FILE | -hf REPO) [-p TEXT | -f FILE] [options]",
              "Prints an embedding for each line of -p, -f or piped input. With a reranker, each "
              "line is a query and a document, and gets a score.",
              (const struct flag_group[]){
                  {"Texts and vectors", rows, 0},
                  {NULL, encoding_flags, offsetof(struct options, encoding)},
                  {NULL, pooling_flags, offsetof(struct options, pooling)},
                  {"Model", model_flags, offsetof(struct options, model)},
                  {"Cluster", cluster_flags, offsetof(struct options, cluster)},
                  {0}},
              "shoal embed -m model.gguf -p \"A shoal of fish\"\n"
              "shoal embed -m model.gguf -f lines.txt --pooling mean --embd-output-format json\n"
              "shoal embed -m reranker.gguf -p \"What is a shoal?\\tA group of fish\""},
    .options_size = sizeof(struct options),
    .check = check,
    .run = run,
};
