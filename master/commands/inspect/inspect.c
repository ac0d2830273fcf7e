/* shoal inspect: what a GGUF file holds, and the memory that it needs. */
#include <stdio.h>

#include "engine/arch/load.h"
#include "engine/arch/subgraph.h"
#include "engine/graph/layout.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "kernels/numbers.h"
#include "master/commands/command.h"
#include "master/commands/inspect/summary.h"
#include "master/commands/shared/model_file.h"
#include "master/commands/shared/model_flags.h"

enum { STEP_ROWS = 512 }; /* as -ub is unless given */

struct options {
    const char *path, *repository;
    uint32_t n_context;
    const struct format *key_format, *value_format;
    bool as_json;
};

static const struct flag rows[] = {
    {NULL, "FILE", "a GGUF file, or any part of a split one", FLAG_TEXT(struct options, path)},
    {"-hf, -hfr, --hf-repo", "REPO[:QUANT]",
     "a model on Hugging Face, of which only the headers are downloaded",
     FLAG_TEXT(struct options, repository)},
    {"-c, --ctx-size", "N", "tokens in the KV cache; 0 is the trained context",
     FLAG_UINT(struct options, n_context, 0, MAX_CONTEXT), .initial = "0"},
    {"-ctk, --cache-type-k", CACHE_TYPE_NAMES, KEY_TYPE_HELP,
     FLAG_CUSTOM(struct options, key_format, const struct format *, flag_parse_cache_format)},
    {"-ctv, --cache-type-v", CACHE_TYPE_NAMES, VALUE_TYPE_HELP,
     FLAG_CUSTOM(struct options, value_format, const struct format *, flag_parse_cache_format)},
    {"--json", NULL, "print JSON, with long values in full", FLAG_SWITCH(struct options, as_json)},
    {0},
};

static bool check(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    if (options->path && options->repository)
        return fail(err, "FILE and -hf both name a model; give one of them");
    return options->path || options->repository || fail(err, "FILE is missing");
}

/* `model` is NULL if the file cannot run. */
static void count_weights(struct summary *summary, const struct model *model) {
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(summary->file, &count);
    for (size_t i = 0; i < count; i++) {
        if (model && model_is_vision_tensor(model, &tensors[i]))
            continue;
        summary->n_parameters += gguf_tensor_n_values(&tensors[i]);
        const struct format *format = tensors[i].format;
        summary->formats[format_id(format)].n_tensors++;
        summary->formats[format_id(format)].bytes += tensors[i].bytes;
        summary->weight_bytes += tensors[i].bytes;
    }
    summary->table_bytes = model ? model_info(model)->table_bytes : 0;
}

static void size_cache(struct summary *summary, const struct model *model,
                       const struct options *options) {
    const struct model_info *shape = summary->shape;
    summary->n_context = options->n_context ? options->n_context : shape->trained_context;
    const struct share whole = {.layers = {0, shape->n_layers}};
    struct segment_limits limits = SMALLEST_LIMITS;
    limits.n_pages = (uint32_t)min_size(divide_up(summary->n_context, PAGE_TOKENS), MAX_PAGES);
    limits.n_ring_pages = (uint32_t)min_size(limits.n_pages, subgraph_ring_pages(model, STEP_ROWS));
    limits.n_slots = cluster_slots(shape, 1);
    const struct cache_formats cache =
        cache_formats_from_flags(options->key_format, options->value_format);
    struct subgraph subgraph;
    if (subgraph_init(&subgraph, model, &whole, &limits, cache, &(struct error){""}))
        summary->cache_bytes = subgraph.state_bytes;
    const bool is_mixed = cache.keys != cache.values;
    snprintf(summary->cache_type, sizeof summary->cache_type, "%s%s%s",
             format_get(cache.keys)->name, is_mixed ? "/" : "",
             is_mixed ? format_get(cache.values)->name : "");
    subgraph_clear(&subgraph);
}

static bool run(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    struct model_file opened = {.is_preview = true};
    if (!model_file_open_gguf(&opened, options->path, options->repository, false, err))
        return false;
    const struct gguf *file = opened.gguf;
    struct error problem;
    struct model *model = model_new(file, &problem);
    struct tokenizer *tokenizer = model ? tokenizer_new(file, &problem) : NULL;
    struct summary summary = {.file = file,
                              .problem = tokenizer ? NULL : problem.message,
                              .shape = model ? model_info(model) : NULL};
    count_weights(&summary, model);
    if (summary.shape)
        size_cache(&summary, model, options);
    if (!options->as_json)
        summary_print_text(&summary);
    const bool ok = !options->as_json || summary_print_json(&summary, err);
    tokenizer_free(tokenizer);
    model_free(model);
    model_file_close(&opened);
    return ok;
}

const struct command inspect_command = {
    .name = "inspect",
    .summary = "show what a GGUF file holds, and the memory that it needs",
    .usage = {"shoal inspect", "(FILE | -hf REPO) [options]",
              "Lists a model's metadata and tensors, and then the memory that its weights and its "
              "KV cache take. For a model that Shoal cannot run, it says why.",
              (const struct flag_group[]){{"Options", rows, 0}, {0}},
              "shoal inspect model.gguf -c 8192\n"
              "shoal inspect model.gguf --json | jq .memory"},
    .options_size = sizeof(struct options),
    .check = check,
    .run = run,
};
