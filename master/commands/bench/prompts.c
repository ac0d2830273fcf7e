#include "master/commands/bench/prompts.h"

#include <stdlib.h>

#include "kernels/numbers.h"
#include "master/commands/bench/answers.h"
#include "master/commands/shared/runtime.h"
#include "master/server/json_build.h"
#include "master/terminal/input.h"

struct group {
    const char *name;
    struct buffer *prompts; /* of int32_t */
    size_t count;
};

struct prompt_bench {
    const struct bench_options *options;
    const struct model_file *file;
    json_t *texts;
    struct tokenizer *tokenizer;
    struct chat_template *template;
    struct buffer groups;
    size_t longest; /* of the prompts, in tokens */
    struct runtime runtime;
    struct answering answering;
};

static bool fail_form(struct error *err) {
    return fail(err, "it must be a JSON object of lists of prompts, such as {\"chat\": [\"Hi\"]}");
}

static bool encode(struct prompt_bench *bench, json_t *text, struct buffer *ids,
                   struct error *err) {
    if (!json_is_string(text))
        return fail_form(err);
    json_t *messages = json_pack("[{ss sO}]", "role", "user", "content", text);
    const struct chat_request request = {.messages = messages, .add_generation_prompt = true};
    const bool ok =
        messages ? chat_template_encode(bench->template, &request, ids, err) : fail_no_memory(err);
    json_decref(messages);
    bench->longest = max_size(bench->longest, BUFFER_COUNT(ids, int32_t));
    return ok;
}

static bool add_group(struct prompt_bench *bench, const char *name, const json_t *texts,
                      struct error *err) {
    const size_t count = json_array_size(texts);
    if (count == 0)
        return fail_form(err);
    struct buffer *prompts = calloc(count, sizeof *prompts);
    if (prompts)
        BUFFER_PUSH(&bench->groups, struct group, .name = name, .prompts = prompts, .count = count);
    if (!prompts || bench->groups.failed) {
        free(prompts);
        return fail_no_memory(err);
    }
    for (size_t i = 0; i < count; i++)
        if (!encode(bench, json_array_get(texts, i), &prompts[i], err))
            return false;
    return true;
}

static bool read_groups(struct prompt_bench *bench, struct error *err) {
    const char *path = bench->options->prompts_path, *name;
    struct buffer text = {0};
    const bool is_read = input_read_text(path, NULL, &text, err);
    bench->texts = json_loadb(buffer_text(&text), text.size, 0, NULL);
    buffer_free(&text);
    if (!is_read)
        return false;
    bool ok = json_object_size(bench->texts) > 0 || fail_form(err);
    json_t *texts;
    json_object_foreach(bench->texts, name, texts) {
        ok = ok && add_group(bench, name, texts, err);
    }
    return ok || fail_within(err, "%s", path);
}

static bool load(struct prompt_bench *bench, struct error *err) {
    const struct bench_options *options = bench->options;
    struct model *model = bench->file->model;
    struct model_options setup;
    bench_options_setup(options, 0, &setup);
    struct cluster_settings settings = model_options_settings(&setup, &options->cluster);
    const size_t max_tokens = (size_t)options->n_generated.items[0];
    settings.recovers = false;
    settings.remote.max_threads = settings.cpu.n_threads;
    settings.n_sequences = (uint32_t)options->n_parallel.items[0];
    const size_t n_each = round_up(bench->longest + max_tokens, PAGE_TOKENS) + PAGE_TOKENS;
    settings.n_context = (int32_t)min_size(n_each * settings.n_sequences, MAX_CONTEXT);
    if (!drafts_plan(&bench->runtime.drafts, &options->drafts, model, &settings, err) ||
        !runtime_plan(&bench->runtime, model, &settings, err))
        return false;
    if (options->is_verbose)
        runtime_print_plan(&bench->runtime);
    if (!runtime_load(&bench->runtime, err))
        return false;
    bench->answering = (struct answering){.scheduler = bench->runtime.scheduler,
                                          .tokenizer = bench->tokenizer,
                                          .n_vocab = model_info(model)->n_vocab,
                                          .max_tokens = max_tokens,
                                          .n_parallel = settings.n_sequences,
                                          .sampling = sampler_defaults()};
    bench->answering.sampling.temperature = (float)options->temperature;
    return true;
}

/* It has no drafts, so it teaches nothing of them. */
static bool warm_up(const struct prompt_bench *bench, struct error *err) {
    const struct group *group = BUFFER_ITEMS(&bench->groups, struct group);
    struct answering answering = bench->answering;
    answering.max_tokens = 2;
    answering.n_parallel = 1;
    answering.n_started = SIZE_MAX;
    return bench->options->skips_warm_up || answers_time(&answering, group->prompts, group->count,
                                                         0, false, &(struct answer_totals){0}, err);
}

enum { PLAIN, DRAFTED, N_WAYS };

/* The ways take turns at each prompt, so that drift hits both. */
static bool time_group(struct prompt_bench *bench, const struct group *group,
                       struct answer_totals totals[N_WAYS], json_t *samples[N_WAYS],
                       struct error *err) {
    for (uint32_t round = 0; round < bench->options->n_repetitions; round++) {
        const struct answer_totals before[] = {totals[PLAIN], totals[DRAFTED]};
        for (size_t first = 0; first < group->count; first += bench->answering.n_parallel)
            for (size_t way = PLAIN; way < N_WAYS; way++)
                if (!answers_time(&bench->answering, group->prompts, group->count, first,
                                  way == DRAFTED, &totals[way], err))
                    return fail_within(err, "%s", group->name);
        for (size_t way = PLAIN; way < N_WAYS; way++) {
            const struct answer_totals own = {
                .n_answers = totals[way].n_answers - before[way].n_answers,
                .n_generated = totals[way].n_generated - before[way].n_generated,
                .seconds = totals[way].seconds - before[way].seconds};
            samples[way] = json_build_append(samples[way], json_real(answers_speed(&own)));
        }
    }
    return true;
}

static double first_token_ms(const struct answer_totals *totals) {
    return 1e3 * totals->first_token_seconds / (double)totals->n_answers;
}

static json_t *record_of(const struct prompt_bench *bench, const struct group *group,
                         const struct answer_totals totals[N_WAYS], json_t *samples[N_WAYS]) {
    const struct answer_totals *plain = &totals[PLAIN], *drafted = &totals[DRAFTED];
    const double plain_ts = answers_speed(plain), drafted_ts = answers_speed(drafted);
    return json_pack(
        "{ss sI sf sI sI sI sf sf so sO sO sf sf sb}", "prompts", group->name, "n_parallel",
        (json_int_t)bench->answering.n_parallel, "temperature", bench->options->temperature,
        "predicted_n", (json_int_t)drafted->n_generated, "draft_n", (json_int_t)drafted->n_drafted,
        "draft_n_accepted", (json_int_t)drafted->n_accepted, "plain_ts", plain_ts, "drafted_ts",
        drafted_ts, "ratio", plain_ts > 0 ? json_real(drafted_ts / plain_ts) : json_null(),
        "plain_samples_ts", samples[PLAIN], "drafted_samples_ts", samples[DRAFTED],
        "plain_first_token_ms", first_token_ms(plain), "drafted_first_token_ms",
        first_token_ms(drafted), "is_same_text", plain->digest == drafted->digest);
}

static bool report_group(struct prompt_bench *bench, const struct group *group,
                         struct report *report, struct error *err) {
    struct answer_totals totals[N_WAYS] = {{0}};
    json_t *samples[N_WAYS] = {json_array(), json_array()}, *records = NULL;
    bool ok = time_group(bench, group, totals, samples, err);
    if (ok) {
        records = json_pack("[o]", record_of(bench, group, totals, samples));
        ok = records ? report_add(report, records, err) : fail_no_memory(err);
    }
    json_decref(records);
    json_decref(samples[PLAIN]);
    json_decref(samples[DRAFTED]);
    return ok;
}

static void clear(struct prompt_bench *bench) {
    runtime_stop(&bench->runtime);
    for (size_t i = 0; i < BUFFER_COUNT(&bench->groups, struct group); i++) {
        const struct group *group = BUFFER_ITEMS(&bench->groups, struct group) + i;
        for (size_t j = 0; j < group->count; j++)
            buffer_free(&group->prompts[j]);
        free(group->prompts);
    }
    buffer_free(&bench->groups);
    json_decref(bench->texts);
    chat_template_free(bench->template);
    tokenizer_free(bench->tokenizer);
}

bool bench_prompts(const struct bench_options *options, const struct model_file *file,
                   struct report *report, struct error *err) {
    struct prompt_bench bench = {
        .options = options, .file = file, .tokenizer = tokenizer_new(file->gguf, err)};
    if (bench.tokenizer)
        bench.template = model_file_template(file, bench.tokenizer, NULL, NULL, err);
    bool ok =
        bench.template && read_groups(&bench, err) && load(&bench, err) && warm_up(&bench, err);
    for (size_t i = 0;
         ok && !report->is_output_closed && i < BUFFER_COUNT(&bench.groups, struct group); i++)
        ok = report_group(&bench, BUFFER_ITEMS(&bench.groups, struct group) + i, report, err);
    clear(&bench);
    return ok;
}
