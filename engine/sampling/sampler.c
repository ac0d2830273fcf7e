#include "engine/sampling/sampler.h"

#include <math.h>
#include <stdlib.h>
#include <sys/random.h>

#include "engine/base/numbers.h"
#include "engine/sampling/candidates.h"
#include "engine/sampling/mersenne.h"

#define BANNED UINT32_MAX

struct sampler {
    struct sampler_settings settings;
    struct mersenne random;
    size_t n_vocab;
    size_t top_k;       /* 0: off */
    uint32_t *counts;   /* by id: its uses in the penalties' window, or BANNED */
    int32_t *named_ids; /* the ids whose count is not 0, the banned ones first */
    size_t n_banned, n_named;
    struct candidate *items; /* room for the vocabulary */
};

static bool allocate(struct sampler *sampler, struct error *err) {
    if (sampler->n_vocab == 0 || sampler->n_vocab > INT32_MAX)
        return fail(err, "cannot sample from a vocabulary of %zu tokens", sampler->n_vocab);
    sampler->counts = calloc(sampler->n_vocab, sizeof *sampler->counts);
    sampler->named_ids = calloc(sampler->n_vocab, sizeof *sampler->named_ids);
    sampler->items = calloc(sampler->n_vocab, sizeof *sampler->items);
    return (sampler->counts && sampler->named_ids && sampler->items) || fail_no_memory(err);
}

static bool is_in_vocabulary(const struct sampler *sampler, int32_t id) {
    return id >= 0 && (size_t)id < sampler->n_vocab;
}

static bool ban(struct sampler *sampler, const int32_t *ids, size_t n_ids, struct error *err) {
    for (size_t i = 0; i < n_ids; i++) {
        if (!is_in_vocabulary(sampler, ids[i]))
            return fail(err, "cannot ban token %d: ids go from 0 to %zu", ids[i],
                        sampler->n_vocab - 1);
        if (sampler->counts[ids[i]] != BANNED)
            sampler->named_ids[sampler->n_named++] = ids[i];
        sampler->counts[ids[i]] = BANNED;
    }
    sampler->n_banned = sampler->n_named;
    return sampler->n_banned < sampler->n_vocab ||
           fail(err, "every token is banned, which leaves none to pick");
}

static bool seed_random(struct mersenne *random, uint32_t seed, struct error *err) {
    if (seed == SAMPLER_RANDOM_SEED && getentropy(&seed, sizeof seed) != 0)
        return fail(err, "the system gave no random seed; name one");
    mersenne_seed(random, seed);
    return true;
}

struct sampler *sampler_new(const struct sampler_settings *settings, size_t n_vocab,
                            struct error *err) {
    struct sampler *sampler = calloc(1, sizeof *sampler);
    if (!sampler) {
        (void)fail_no_memory(err);
        return NULL;
    }
    sampler->settings = *settings;
    sampler->n_vocab = n_vocab;
    if (settings->temperature <= 0)
        sampler->top_k = 1;
    else if (settings->top_k > 0)
        sampler->top_k = (size_t)settings->top_k;
    if (sampler_check_settings(settings, err) && allocate(sampler, err) &&
        ban(sampler, settings->banned_ids, settings->n_banned_ids, err) &&
        seed_random(&sampler->random, settings->seed, err))
        return sampler;
    sampler_free(sampler);
    return NULL;
}

void sampler_free(struct sampler *sampler) {
    if (!sampler)
        return;
    free(sampler->counts);
    free(sampler->named_ids);
    free(sampler->items);
    free(sampler);
}

static size_t penalty_window(const struct sampler_settings *settings, size_t n_history) {
    if (settings->repeat_penalty == 1 && settings->presence_penalty == 0 &&
        settings->frequency_penalty == 0)
        return 0;
    return settings->repeat_last_n < 0 ? n_history
                                       : min_size((size_t)settings->repeat_last_n, n_history);
}

/* Whatever becomes of the named ids, this many raw logits hold the top k of the others. */
static size_t n_logits_needed(const struct sampler *sampler) {
    return sampler->top_k ? min_size(sampler->top_k + sampler->n_named, sampler->n_vocab)
                          : sampler->n_vocab;
}

struct sampler_needs sampler_prepare(struct sampler *sampler, const int32_t *history,
                                     size_t n_history) {
    while (sampler->n_named > sampler->n_banned)
        sampler->counts[sampler->named_ids[--sampler->n_named]] = 0;
    for (size_t i = n_history - penalty_window(&sampler->settings, n_history); i < n_history; i++) {
        const int32_t id = history[i];
        if (is_in_vocabulary(sampler, id) && sampler->counts[id] != BANNED &&
            sampler->counts[id]++ == 0)
            sampler->named_ids[sampler->n_named++] = id;
    }
    return (struct sampler_needs){n_logits_needed(sampler), sampler->named_ids, sampler->n_named};
}

static float penalise(const struct sampler_settings *settings, float logit, uint32_t count) {
    logit = logit > 0 ? logit / settings->repeat_penalty : logit * settings->repeat_penalty;
    return logit - ((float)count * settings->frequency_penalty + settings->presence_penalty);
}

static void add_candidate(const struct sampler *sampler, struct candidates *candidates, int32_t id,
                          float logit) {
    const uint32_t count = sampler->counts[id];
    if (count == BANNED)
        return;
    if (count > 0)
        logit = penalise(&sampler->settings, logit, count);
    candidates->items[candidates->count++] =
        (struct candidate){id, isnan(logit) ? -INFINITY : logit};
}

static int32_t pick(struct sampler *sampler, struct candidates *candidates) {
    const struct sampler_settings *settings = &sampler->settings;
    if (sampler->top_k)
        candidates_keep_top_k(candidates, sampler->top_k);
    candidates_keep_likely(candidates, settings->top_p, settings->min_p);
    if (candidates->count < 2)
        return candidates->items[0].id;
    return candidates_draw(candidates, settings->temperature, mersenne_uniform(&sampler->random));
}

/* With top-k off, sums run in the order of the ids, so the whole vocabulary is put back in it. */
static int32_t pick_from_all_sorted(struct sampler *sampler, const int32_t *ids,
                                    const float *logits) {
    struct candidates candidates = {sampler->items, 0};
    for (size_t i = 0; i < sampler->n_vocab; i++)
        sampler->items[ids[i]].logit = logits[i];
    for (size_t id = 0; id < sampler->n_vocab; id++)
        add_candidate(sampler, &candidates, (int32_t)id, sampler->items[id].logit);
    return pick(sampler, &candidates);
}

int32_t sampler_pick_from_top(struct sampler *sampler, const int32_t *top_ids,
                              const float *top_logits, const float *named_logits) {
    const size_t k = n_logits_needed(sampler);
    if (k == sampler->n_vocab)
        return pick_from_all_sorted(sampler, top_ids, top_logits);
    struct candidates candidates = {sampler->items, 0};
    for (size_t i = 0; i < k && candidates.count < sampler->top_k; i++)
        if (sampler->counts[top_ids[i]] == 0)
            add_candidate(sampler, &candidates, top_ids[i], top_logits[i]);
    for (size_t i = 0; i < sampler->n_named; i++)
        add_candidate(sampler, &candidates, sampler->named_ids[i], named_logits[i]);
    return pick(sampler, &candidates);
}

int32_t sampler_pick(struct sampler *sampler, const float *logits) {
    struct candidates candidates = {sampler->items, 0};
    for (size_t id = 0; id < sampler->n_vocab; id++)
        add_candidate(sampler, &candidates, (int32_t)id, logits[id]);
    return pick(sampler, &candidates);
}
