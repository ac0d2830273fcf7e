/* shoal inspect: what a GGUF file holds, and the memory that it needs. */
#include "engine/arch/load.h"
#include "engine/arch/subgraph.h"
#include "engine/graph/layout.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "kernels/numbers.h"
#include "master/commands/command.h"
#include "master/commands/inspect/summary.h"
#include "master/commands/shared/model_flags.h"

enum { STEP_ROWS = 512 }; /* as -ub is unless given */

struct options {
    const char *path;
    uint32_t n_context;
    const struct format *cache_format;
    bool as_json;
};

static const struct flag rows[] = {
    {NULL, "FILE", "a GGUF file, or any part of a split one", FLAG_TEXT(struct options, path),
     .required = true},
    {"-c, --ctx-size", "N", "tokens in the KV cache; 0 is the trained context",
     FLAG_UINT(struct options, n_context, 0, MAX_CONTEXT), .initial = "0"},
    {"-ctk, -ctv, --cache-type-k, --cache-type-v", "f16|f32|q8_0", "the KV cache's type",
     FLAG_CUSTOM(struct options, cache_format, const struct format *, flag_parse_cache_format),
     .initial = "f16"},
    {"--json", NULL, "print JSON, with long values in full", FLAG_SWITCH(struct options, as_json)},
    {0},
};

static void count_weights(struct summary *summary) {
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(summary->file, &count);
    for (size_t i = 0; i < count; i++) {
        const struct format *format = tensors[i].format;
        summary->formats[format_id(format)].n_tensors++;
        summary->formats[format_id(format)].bytes += tensors[i].bytes;
        summary->weight_bytes += tensors[i].bytes;
        summary->n_parameters += gguf_tensor_n_values(&tensors[i]);
    }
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
    struct subgraph subgraph;
    if (subgraph_init(&subgraph, model, &whole, &limits, format_id(options->cache_format),
                      &(struct error){""}))
        summary->cache_bytes = subgraph.state_bytes;
    summary->cache_format = options->cache_format;
    subgraph_clear(&subgraph);
}

static bool run(const void *parsed, struct error *err) {
    const struct options *options = parsed;
    struct gguf *file = gguf_open(options->path, err);
    if (!file)
        return false;
    struct error problem;
    struct model *model = model_new(file, &problem);
    struct tokenizer *tokenizer = model ? tokenizer_new(file, &problem) : NULL;
    struct summary summary = {.file = file,
                              .problem = tokenizer ? NULL : problem.message,
                              .shape = model ? model_info(model) : NULL};
    count_weights(&summary);
    if (summary.shape)
        size_cache(&summary, model, options);
    if (!options->as_json)
        summary_print_text(&summary);
    const bool ok = !options->as_json || summary_print_json(&summary, err);
    tokenizer_free(tokenizer);
    model_free(model);
    gguf_free(file);
    return ok;
}

const struct command inspect_command = {
    .name = "inspect",
    .summary = "show what a GGUF file holds, and the memory that it needs",
    .usage = {"shoal inspect", "FILE [options]",
              "Lists a model's metadata and tensors, and then the memory that its weights and its "
              "KV cache take. For a model that Shoal cannot run, it says why.",
              (const struct flag_group[]){{"Options", rows, 0}, {0}},
              "shoal inspect model.gguf -c 8192\n"
              "shoal inspect model.gguf --json | jq .memory"},
    .options_size = sizeof(struct options),
    .run = run,
};
