#include "master/commands/bench/answers.h"

#include <math.h>
#include <stdlib.h>

#include "master/commands/shared/runtime.h"
#include "master/scheduler/generation.h"

struct timed_answer {
    struct generation_request generation;
    const struct tokenizer *tokenizer;
    uint64_t digest;
};

static uint64_t mix(uint64_t digest, uint64_t value) {
    return digest * 1099511628211U + value + 1;
}

static bool on_token(void *context, int32_t token, const float *logits) {
    (void)logits;
    struct timed_answer *answer = context;
    answer->digest = mix(answer->digest, (uint32_t)token);
    size_t n_ids;
    const int32_t *ids = tokenizer_end_ids(answer->tokenizer, &n_ids);
    for (size_t i = 0; i < n_ids; i++)
        if (ids[i] == token)
            return false;
    return true;
}

static bool start(struct answering *answering, struct timed_answer *answer,
                  const struct buffer *prompt, size_t seed, bool has_drafts, struct error *err) {
    answering->sampling.seed = (uint32_t)seed;
    *answer = (struct timed_answer){
        .generation = {.request = {.prompt = BUFFER_ITEMS(prompt, int32_t),
                                   .n_prompt = BUFFER_COUNT(prompt, int32_t),
                                   .cache_owner = answering->n_started++},
                       .max_tokens = answering->max_tokens,
                       .sampler = sampler_new(&answering->sampling, answering->n_vocab, err),
                       .refuses_drafts = !has_drafts,
                       .on_token = on_token,
                       .context = answer},
        .tokenizer = answering->tokenizer};
    return answer->generation.sampler &&
           generation_add(answering->scheduler, &answer->generation, err);
}

static void add_totals(const struct timed_answer *answers, size_t count,
                       struct answer_totals *totals) {
    double first_token_at = INFINITY, finished_at = 0;
    for (size_t i = 0; i < count; i++) {
        const struct request *request = &answers[i].generation.request;
        first_token_at = fmin(first_token_at, request->first_token_at);
        finished_at = fmax(finished_at, request->finished_at);
        totals->n_answers++;
        totals->n_generated += request->n_generated;
        totals->n_drafted += request->n_drafted;
        totals->n_accepted += request->n_accepted;
        totals->first_token_seconds += request->first_token_at - request->added_at;
        totals->digest = mix(totals->digest, answers[i].digest);
    }
    totals->seconds += finished_at - first_token_at;
}

bool answers_time(struct answering *answering, const struct buffer *prompts, size_t n_prompts,
                  size_t first, bool has_drafts, struct answer_totals *totals, struct error *err) {
    const size_t count = answering->n_parallel;
    struct timed_answer *answers = calloc(count, sizeof *answers);
    if (!answers)
        return fail_no_memory(err);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = start(answering, &answers[i], &prompts[(first + i) % n_prompts], first + i, has_drafts,
                   err);
    ok = ok && runtime_finish_requests(answering->scheduler, err);
    if (ok)
        add_totals(answers, count, totals);
    for (size_t i = 0; i < count; i++)
        sampler_free(answers[i].generation.sampler);
    free(answers);
    return ok;
}

double answers_speed(const struct answer_totals *totals) {
    return totals->seconds > 0 ? (double)(totals->n_generated - totals->n_answers) / totals->seconds
                               : 0;
}
