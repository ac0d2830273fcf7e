#include "master/commands/bench/options.h"

#include <stdio.h>

#include "engine/exec/cpu/pool.h"
#include "master/commands/bench/report.h"

#define NUMBERS(field, low, high) FLAG_NUMBERS(struct bench_options, field, low, high)

static const struct flag test_rows[] = {
    {"-m, --model", "FILE", "the GGUF model", FLAG_NAMES(struct bench_options, paths)},
    {"-hf, -hfr, --hf-repo", "REPO[:QUANT]", "a model from Hugging Face, downloaded once",
     FLAG_NAMES(struct bench_options, repositories)},
    {"-p, --n-prompt", "N", "time a prompt of N tokens; 0 is none",
     NUMBERS(n_prompt, 0, MAX_CONTEXT), .initial = "512"},
    {"-n, --n-gen", "N", "time generating N tokens; 0 is none",
     NUMBERS(n_generated, 0, MAX_CONTEXT), .initial = "128"},
    {"-pg", "P,G", "time a prompt of P tokens and generating G more, together",
     FLAG_PAIRS(struct bench_options, pairs, 0, MAX_CONTEXT)},
    {"-d, --n-depth", "N", "tokens that are in the context before a test",
     NUMBERS(depths, 0, MAX_CONTEXT), .initial = "0"},
    {"-np, --parallel", "N", "sequences at once; t/s is their total",
     NUMBERS(n_parallel, 1, MAX_SEQUENCES), .initial = "1"},
    {"-b, --batch-size", "N", "a step takes at most the smaller of -b and -ub tokens",
     NUMBERS(n_batch, 1, INT32_MAX), .initial = DEFAULT_BATCH},
    {"-ub, --ubatch-size", "N", "see -b", NUMBERS(n_micro_batch, 1, INT32_MAX),
     .initial = DEFAULT_MICRO_BATCH},
    {"-ctk, --cache-type-k", CACHE_TYPE_NAMES, KEY_TYPE_HELP,
     FLAG_FORMATS(struct bench_options, key_formats)},
    {"-ctv, --cache-type-v", CACHE_TYPE_NAMES, VALUE_TYPE_HELP,
     FLAG_FORMATS(struct bench_options, value_formats)},
    {"-t, --threads", "N", "threads here, and the most on each worker; 0 is the physical cores",
     NUMBERS(n_threads, 0, POOL_MAX_THREADS), .initial = "0"},
    {"-ngl, --gpu-layers, --n-gpu-layers", "N",
     "at most N layers leave this machine's CPU, for workers or GPUs",
     FLAG_LAYER_COUNTS(struct bench_options, n_offloaded_layers), .initial = "all"},
    {"-fa, --flash-attn", "[on|off|auto|1|0|0,1|1,0]", NULL, FLAG_IGNORED},
    {"-mmp, --mmap", "0|1", NULL, FLAG_IGNORED},
    {0},
};

static const struct flag method_rows[] = {
    {"-r, --repetitions", "N", "timed runs of each test",
     FLAG_UINT(struct bench_options, n_repetitions, 1, 100000), .initial = "5"},
    {"-o, --output", REPORT_FORMAT_NAMES, "how to print the results",
     FLAG_CHOICE(struct bench_options, output), .initial = "md"},
    {"--no-local", NULL, "with --rpc, leave out the LOCAL rows",
     FLAG_SWITCH(struct bench_options, skips_local)},
    {"--no-warmup", NULL, "leave out the untimed run before each test",
     FLAG_SWITCH(struct bench_options, skips_warm_up)},
    {"--delay", "SECONDS", "a pause before each test",
     FLAG_DOUBLE(struct bench_options, delay_s, 0, 86400)},
    {"--progress", NULL, "print each run's speed on stderr",
     FLAG_SWITCH(struct bench_options, shows_progress)},
    {"-v, --verbose", NULL, "print who holds what on stderr",
     FLAG_SWITCH(struct bench_options, is_verbose)},
    {0},
};

static const struct flag prompt_rows[] = {
    {"--prompts", "FILE",
     "in place of those tests, answer the prompts of a JSON file such as {\"chat\": [\"Hi\"]}, "
     "with "
     "and without drafts",
     FLAG_TEXT(struct bench_options, prompts_path)},
    {"--temp, --temperature", "T", "their temperature; 0 takes the most likely token",
     FLAG_DOUBLE(struct bench_options, temperature, 0, 100), .initial = "0"},
    {0},
};

const struct flag_group bench_flag_groups[] = {
    {"Tests (each flag takes a list)", test_rows, 0},
    {"Real prompts, and drafts", prompt_rows, 0},
    {NULL, draft_flags, offsetof(struct bench_options, drafts)},
    {"Method and output", method_rows, 0},
    {"Cluster", cluster_flags, offsetof(struct bench_options, cluster)},
    {0},
};

static bool check_prompts(const struct bench_options *options, struct error *err) {
    const bool has_lists = options->paths.count + options->repositories.count > 1 ||
                           options->n_generated.count > 1 || options->n_parallel.count > 1 ||
                           bench_options_setup(options, 1, &(struct model_options){0});
    if (has_lists || options->pairs.count || options->depths.count > 1 || options->depths.items[0])
        return fail(err, "--prompts measures one model in one way; give each flag one value, and "
                         "leave out -pg and -d");
    if (options->n_generated.items[0] < 2)
        return fail(err, "--prompts times the tokens after the first; give -n at least 2");
    return draft_options_check(&options->drafts, err);
}

bool bench_options_check(const void *values, struct error *err) {
    const struct bench_options *options = values;
    if (options->paths.count + options->repositories.count == 0)
        return fail(err, NO_MODEL_MESSAGE);
    if (!cluster_options_check(&options->cluster, err))
        return false;
    if (options->skips_local && !cluster_options_has_nodes(&options->cluster))
        return fail(err, "--no-local leaves nothing to measure; name workers with --rpc");
    if (options->prompts_path)
        return check_prompts(options, err);
    if (draft_options_are_explicit(&options->drafts) && !(options->drafts.types & DRAFT_NONE))
        return fail(err, "made-up tokens are never drafted; give real prompts with --prompts FILE");
    return bench_options_test(options, 0, &(struct bench_test){0}) ||
           fail(err, "there is nothing to measure; give -p, -n or -pg a number above 0");
}

/* `*index` is a number with one digit for each list. This takes the lowest. */
static int32_t take(const struct number_list *list, size_t *index) {
    const int32_t item = list->items[*index % list->count];
    *index /= list->count;
    return item;
}

bool bench_options_setup(const struct bench_options *options, size_t index,
                         struct model_options *setup) {
    *setup = (struct model_options){0};
    setup->n_threads = take(&options->n_threads, &index);
    if (options->value_formats.count)
        setup->value_format = format_get((uint32_t)take(&options->value_formats, &index));
    if (options->key_formats.count)
        setup->key_format = format_get((uint32_t)take(&options->key_formats, &index));
    setup->n_micro_batch = (uint32_t)take(&options->n_micro_batch, &index);
    setup->n_batch = (uint32_t)take(&options->n_batch, &index);
    setup->n_offloaded_layers = take(&options->n_offloaded_layers, &index);
    return index == 0;
}

static size_t add_sizes(struct bench_test *sizes, size_t count, int32_t n_prompt,
                        int32_t n_generated) {
    sizes[count] =
        (struct bench_test){.n_prompt = (uint32_t)n_prompt, .n_generated = (uint32_t)n_generated};
    return count + (n_prompt + n_generated > 0);
}

bool bench_options_test(const struct bench_options *options, size_t index,
                        struct bench_test *test) {
    struct bench_test sizes[3 * MAX_LIST_ITEMS];
    size_t count = 0;
    for (size_t i = 0; i < options->n_prompt.count; i++)
        count = add_sizes(sizes, count, options->n_prompt.items[i], 0);
    for (size_t i = 0; i < options->n_generated.count; i++)
        count = add_sizes(sizes, count, 0, options->n_generated.items[i]);
    for (size_t i = 0; i < options->pairs.count; i += 2)
        count = add_sizes(sizes, count, options->pairs.items[i], options->pairs.items[i + 1]);
    if (count == 0)
        return false;
    *test = sizes[index % count];
    index /= count;
    test->n_parallel = (uint32_t)take(&options->n_parallel, &index);
    test->depth = (uint32_t)take(&options->depths, &index);
    return index == 0;
}

struct bench_test_name bench_test_name(const struct bench_test *test) {
    struct bench_test_name name;
    int size = 0;
    if (test->n_prompt)
        size = snprintf(name.text, sizeof name.text, "pp%u", test->n_prompt);
    if (test->n_generated)
        size += snprintf(name.text + size, sizeof name.text - (size_t)size, "%stg%u",
                         size ? "+" : "", test->n_generated);
    if (test->depth)
        snprintf(name.text + size, sizeof name.text - (size_t)size, " @ d%u", test->depth);
    return name;
}
