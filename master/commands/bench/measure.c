#include "master/commands/bench/measure.h"

#include <stdlib.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "master/scheduler/generation.h"
#include "master/scheduler/pooling.h"

/* One request for each sequence. */
struct group {
    struct scheduler *scheduler;
    const struct model *model;
    union task {
        struct request request;
        struct generation_request generation;
        struct pooling_request pooling; /* for an encoder */
    } * tasks;
    float *vector; /* where all of an encoder's results go */
    int32_t *tokens;
    size_t count;
};

/* The tokens that a sequence is given. Generation starts from one, which is its first step. */
static size_t n_given(const struct bench_test *test) {
    return test->depth + max_size(test->n_prompt, 1);
}

uint64_t measure_context(const struct bench_test *test) {
    return (uint64_t)round_up(n_given(test) + test->n_generated + 1, PAGE_TOKENS) *
           test->n_parallel;
}

/* Sequences differ in their first token, and runs in the first after the depth. So a run finds its
 * depth in the KV cache, and nothing more. */
static void make_tokens(int32_t *tokens, const struct bench_test *test, size_t sequence, size_t run,
                        size_t n_vocab) {
    uint64_t state = sequence;
    for (size_t i = 0; i < n_given(test); i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        tokens[i] = (int32_t)((state >> 33) % n_vocab);
    }
    tokens[test->depth] = (int32_t)(run % n_vocab);
    tokens[0] = (int32_t)(sequence % n_vocab);
}

static bool group_prepare(struct group *group, struct measurement *measurement, struct error *err) {
    const struct bench_test *test = &measurement->test;
    const struct model *model = cluster_model(measurement->runtime->cluster);
    const size_t n_vocab = model_info(model)->n_vocab;
    const size_t run = measurement->n_runs++;
    *group = (struct group){
        .scheduler = measurement->runtime->scheduler,
        .model = model,
        .tasks = calloc(test->n_parallel, sizeof *group->tasks),
        .vector = calloc(model_info(model)->width, sizeof *group->vector),
        .tokens = calloc(test->n_parallel, n_given(test) * sizeof *group->tokens),
    };
    if (!group->tasks || !group->vector || !group->tokens)
        return fail_no_memory(err);
    /* Filling the depth cuts an only sequence back to it, so that one can serve the next test. */
    const bool is_alone = cluster_limits(measurement->runtime->cluster)->n_sequences == 1;
    if (test->depth == 0 || (!is_alone && run % n_vocab == 0))
        scheduler_clear_cache(group->scheduler);
    struct sampler_settings sampling = sampler_defaults();
    for (; group->count < test->n_parallel; group->count++) {
        int32_t *tokens = group->tokens + group->count * n_given(test);
        make_tokens(tokens, test, group->count, run, n_vocab);
        if (model_info(model)->is_encoder) {
            const struct request text = {.prompt = tokens, .n_prompt = n_given(test)};
            group->tasks[group->count].pooling =
                pooling_request_for(model, POOLING_MEAN, text, group->vector);
            continue;
        }
        sampling.seed = (uint32_t)group->count;
        struct sampler *sampler = sampler_new(&sampling, n_vocab, err);
        if (!sampler)
            return false;
        group->tasks[group->count].generation =
            (struct generation_request){.request.prompt = tokens, .sampler = sampler};
    }
    return true;
}

static void group_free(struct group *group) {
    for (size_t i = 0; i < group->count && !model_info(group->model)->is_encoder; i++)
        sampler_free(group->tasks[i].generation.sampler);
    free(group->tasks);
    free(group->vector);
    free(group->tokens);
}

static bool start_task(const struct group *group, union task *task, size_t n_picks,
                       struct error *err) {
    if (model_info(group->model)->is_encoder)
        return pooling_add(group->scheduler, &task->pooling, err);
    task->generation.max_tokens = n_picks;
    return generation_add(group->scheduler, &task->generation, err);
}

static bool group_run(struct group *group, size_t n_prompt, size_t n_picks, struct error *err) {
    for (size_t i = 0; i < group->count; i++) {
        group->tasks[i].request.n_prompt = n_prompt;
        if (!start_task(group, &group->tasks[i], n_picks, err))
            return false;
    }
    return runtime_finish_requests(group->scheduler, err);
}

static bool fill_depth(struct group *group, const struct bench_test *test, struct error *err) {
    return test->depth == 0 || group_run(group, test->depth, 1, err);
}

/* The first pick comes with the prompt's step, and each further one takes a step of its own. */
static size_t n_picks(const struct bench_test *test) {
    return test->n_generated + (test->n_prompt > 0);
}

bool measure_warm_up(struct measurement *measurement, struct error *err) {
    const struct bench_test *test = &measurement->test;
    struct group group;
    const bool ok = group_prepare(&group, measurement, err) && fill_depth(&group, test, err) &&
                    group_run(&group, n_given(test), min_size(n_picks(test), 2), err);
    group_free(&group);
    measurement->n_errors += !ok;
    return ok;
}

static void note_start(struct measurement *measurement) {
    const struct cluster *cluster = measurement->runtime->cluster;
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++)
        measurement->nodes[i].at_start = cluster_node_stats(cluster, i);
}

static void add_node_totals(struct measurement *measurement) {
    const struct cluster *cluster = measurement->runtime->cluster;
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++) {
        struct node_totals *node = &measurement->nodes[i];
        const struct device_stats now = cluster_node_stats(cluster, i);
        node->busy_seconds += now.busy_seconds - node->at_start.busy_seconds;
        node->rss_bytes += (double)now.rss_bytes;
        node->peak_rss_bytes = now.peak_rss_bytes;
        measurement->wire_bytes += (double)(now.wire_bytes - node->at_start.wire_bytes);
    }
}

/* A time for other work than the test's name says would be a wrong figure. */
static bool check_work(const struct group *group, const struct bench_test *test,
                       struct error *err) {
    const size_t n_results = model_info(group->model)->is_encoder ? test->n_prompt : n_picks(test);
    for (size_t i = 0; i < group->count; i++) {
        const struct request *request = &group->tasks[i].request;
        if (request->n_reused != test->depth || request->n_generated != n_results)
            return fail(err, "a sequence began after %zu tokens and picked %zu, not %u and %zu",
                        request->n_reused, request->n_generated, test->depth, n_results);
    }
    return true;
}

static bool time_group(struct group *group, struct measurement *measurement, struct error *err) {
    const struct bench_test *test = &measurement->test;
    if (!measurement->nodes)
        measurement->nodes =
            calloc(cluster_n_nodes(measurement->runtime->cluster), sizeof *measurement->nodes);
    if (!measurement->nodes)
        return fail_no_memory(err);
    note_start(measurement);
    const double start = clock_seconds();
    if (!group_run(group, n_given(test), n_picks(test), err))
        return false;
    const double seconds = clock_seconds() - start;
    if (!check_work(group, test, err))
        return false;
    add_node_totals(measurement);
    for (size_t i = 0; i < group->count; i++)
        measurement->first_token_seconds +=
            (group->tasks[i].request.first_token_at - start) / (double)group->count;
    BUFFER_PUSH(&measurement->seconds, double, seconds);
    return !measurement->seconds.failed || fail_no_memory(err);
}

bool measure_sample(struct measurement *measurement, struct error *err) {
    struct group group;
    const bool ok = group_prepare(&group, measurement, err) &&
                    fill_depth(&group, &measurement->test, err) &&
                    time_group(&group, measurement, err);
    group_free(&group);
    measurement->n_errors += !ok;
    return ok;
}

size_t measurement_n_samples(const struct measurement *measurement) {
    return BUFFER_COUNT(&measurement->seconds, double);
}

double measurement_tokens(const struct measurement *measurement) {
    const struct bench_test *test = &measurement->test;
    return (double)(test->n_prompt + test->n_generated) * test->n_parallel;
}

double measurement_speed(const struct measurement *measurement, size_t sample) {
    return measurement_tokens(measurement) / BUFFER_ITEMS(&measurement->seconds, double)[sample];
}

void measurement_free(struct measurement *measurement) {
    buffer_free(&measurement->seconds);
    free(measurement->nodes);
}
