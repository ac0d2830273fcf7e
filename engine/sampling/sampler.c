#include "engine/sampling/sampler.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <sys/random.h>

#include "engine/sampling/candidates.h"
#include "engine/sampling/mersenne.h"
#include "kernels/numbers.h"

enum {
    MAX_LISTED = 1024, /* a constraint that allows no more tokens than this has them all named */
    SPARE_LOGITS = 256 /* one that allows more picks among this many more than the top k */
};

struct adjustment {
    float bias, dry_penalty;
    uint32_t count; /* of its uses in the penalties' window */
};

struct sampler {
    struct sampler_settings settings;
    struct mersenne random, xtc_random; /* from one seed, as in llama.cpp */
    struct dry *dry;                    /* NULL: off */
    size_t n_vocab;
    size_t top_k;                   /* 0: off */
    struct adjustment *adjustments; /* by id */
    int32_t *named_ids;             /* the ids that have one, those with a bias first */
    size_t n_biased, n_named;
    struct token_candidate *items; /* room for the vocabulary, and twice for typical-p */

    int32_t allowed_ids[MAX_LISTED];
    size_t n_allowed; /* above MAX_LISTED if they are not listed */
    bool needs_all;
};

static bool allocate(struct sampler *sampler, struct error *err) {
    if (sampler->n_vocab == 0 || sampler->n_vocab > INT32_MAX)
        return fail(err, "cannot sample from a vocabulary of %zu tokens", sampler->n_vocab);
    sampler->adjustments = calloc(sampler->n_vocab, sizeof *sampler->adjustments);
    sampler->named_ids = calloc(sampler->n_vocab, sizeof *sampler->named_ids);
    const size_t n_items = sampler->n_vocab * (sampler->settings.typical_p < 1 ? 2 : 1);
    sampler->items = malloc(n_items * sizeof *sampler->items);
    return (sampler->adjustments && sampler->named_ids && sampler->items) || fail_no_memory(err);
}

static bool start_dry(struct sampler *sampler, struct error *err) {
    const struct sampler_settings *settings = &sampler->settings;
    if (!sampler_is_on(settings, 'd'))
        return true;
    assert(settings->tokenizer || settings->dry.n_breakers == 0);
    sampler->dry = dry_new(&settings->dry, settings->tokenizer, sampler->n_vocab);
    return sampler->dry || fail_no_memory(err);
}

static bool is_in_vocabulary(const struct sampler *sampler, int32_t id) {
    return id >= 0 && (size_t)id < sampler->n_vocab;
}

static bool is_named(const struct sampler *sampler, int32_t id) {
    const struct adjustment *adjustment = &sampler->adjustments[id];
    return adjustment->bias != 0 || adjustment->count > 0 || adjustment->dry_penalty != 0;
}

/* Until all biases are in, the count marks the ids that have been named. */
static bool add_bias(struct sampler *sampler, struct token_bias bias, struct error *err) {
    if (!is_in_vocabulary(sampler, bias.id))
        return fail(err, "cannot %s token %d: ids go from 0 to %zu",
                    bias.bias == -INFINITY ? "ban" : "bias", bias.id, sampler->n_vocab - 1);
    struct adjustment *adjustment = &sampler->adjustments[bias.id];
    if (adjustment->count == 0)
        sampler->named_ids[sampler->n_named++] = bias.id;
    *adjustment = (struct adjustment){.bias = adjustment->bias + bias.bias, .count = 1};
    return true;
}

static bool add_biases(struct sampler *sampler, struct error *err) {
    const struct sampler_settings *settings = &sampler->settings;
    for (size_t i = 0; i < settings->n_banned_ids; i++)
        if (!add_bias(sampler, (struct token_bias){settings->banned_ids[i], -INFINITY}, err))
            return false;
    for (size_t i = 0; settings->suppressed && i < settings->suppressed->count; i++) {
        int64_t id;
        if (!gguf_integer_at(settings->suppressed, i, &id, err) ||
            !add_bias(sampler, (struct token_bias){id == (int32_t)id ? (int32_t)id : -1, -INFINITY},
                      err))
            return fail_within(err, "the model's suppressed tokens");
    }
    for (size_t i = 0; i < settings->n_biases; i++)
        if (!add_bias(sampler, settings->biases[i], err))
            return false;
    size_t n_banned = 0;
    for (size_t i = 0; i < sampler->n_named; i++) {
        struct adjustment *adjustment = &sampler->adjustments[sampler->named_ids[i]];
        adjustment->count = 0;
        n_banned += adjustment->bias == -INFINITY;
        if (adjustment->bias != 0)
            sampler->named_ids[sampler->n_biased++] = sampler->named_ids[i];
    }
    sampler->n_named = sampler->n_biased;
    return n_banned < sampler->n_vocab ||
           fail(err, "every token is banned, which leaves none to pick");
}

static bool seed_random(struct sampler *sampler, struct error *err) {
    uint32_t seed = sampler->settings.seed;
    if (seed == SAMPLER_RANDOM_SEED && getentropy(&seed, sizeof seed) != 0)
        return fail(err, "the system gave no random seed; name one");
    mersenne_seed(&sampler->random, seed);
    sampler->xtc_random = sampler->random;
    return true;
}

/* Gives each sampler that the order leaves out, or that has no effect, its plain "off". */
static void turn_off_unused(struct sampler_settings *s) {
    s->repeat_last_n = sampler_is_on(s, 'e') ? s->repeat_last_n : 0;
    s->top_n_sigma = sampler_is_on(s, 's') ? s->top_n_sigma : 0;
    s->top_k = sampler_is_on(s, 'k') ? s->top_k : 0;
    s->typical_p = sampler_is_on(s, 'y') ? s->typical_p : 1;
    s->top_p = sampler_is_on(s, 'p') ? s->top_p : 1;
    s->min_p = sampler_is_on(s, 'm') ? s->min_p : 0;
    s->xtc_probability = sampler_is_on(s, 'x') ? s->xtc_probability : 0;
    if (!sampler_is_on(s, 't')) {
        s->temperature = 1;
        s->dynatemp_range = 0;
    }
    /* If no sampler can drop the best token, a cold draw needs no other. */
    if (s->temperature + s->dynatemp_range <= 0 && s->typical_p == 1 && s->xtc_probability == 0) {
        s->top_k = 1;
        s->top_n_sigma = 0;
    }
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
    sampler->n_allowed = SIZE_MAX;
    turn_off_unused(&sampler->settings);
    sampler->top_k = (size_t)sampler->settings.top_k;
    if (sampler_check_settings(settings, err) && allocate(sampler, err) &&
        start_dry(sampler, err) && add_biases(sampler, err) && seed_random(sampler, err))
        return sampler;
    sampler_free(sampler);
    return NULL;
}

void sampler_free(struct sampler *sampler) {
    if (!sampler)
        return;
    dry_free(sampler->dry);
    free(sampler->adjustments);
    free(sampler->named_ids);
    free(sampler->items);
    free(sampler);
}

void sampler_constrain(struct sampler *sampler, struct constraint *constraint) {
    sampler->settings.constraint = constraint;
    sampler->n_allowed = SIZE_MAX;
    sampler->needs_all = false;
}

static size_t penalty_window(const struct sampler_settings *settings, size_t n_history) {
    return settings->repeat_last_n < 0 ? n_history
                                       : min_size((size_t)settings->repeat_last_n, n_history);
}

/* Whatever becomes of the named ids, this many raw logits hold the top k of the others, unless a
 * constraint rules out most of them. Top-n-sigma measures the spread of all. */
static size_t n_logits_needed(const struct sampler *sampler, bool needs_all) {
    const size_t n_spare = sampler->settings.constraint ? SPARE_LOGITS : 0;
    return sampler->top_k && !needs_all && sampler->settings.top_n_sigma == 0
               ? min_size(sampler->top_k + sampler->n_named + n_spare, sampler->n_vocab)
               : sampler->n_vocab;
}

static void count_uses(struct sampler *sampler, const int32_t *history, size_t n_history) {
    for (size_t i = n_history - penalty_window(&sampler->settings, n_history); i < n_history; i++) {
        const int32_t id = history[i];
        if (!is_in_vocabulary(sampler, id))
            continue;
        if (!is_named(sampler, id))
            sampler->named_ids[sampler->n_named++] = id;
        sampler->adjustments[id].count++;
    }
}

static void find_penalties(struct sampler *sampler, const int32_t *history, size_t n_history) {
    for (size_t i = 0; i < sampler->n_named; i++) {
        struct adjustment *adjustment = &sampler->adjustments[sampler->named_ids[i]];
        *adjustment = (struct adjustment){.bias = adjustment->bias};
    }
    sampler->n_named = sampler->n_biased;
    count_uses(sampler, history, n_history);
    size_t count = 0;
    const struct dry_penalty *penalties =
        sampler->dry ? dry_find(sampler->dry, history, n_history, &count) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (!is_named(sampler, penalties[i].id))
            sampler->named_ids[sampler->n_named++] = penalties[i].id;
        sampler->adjustments[penalties[i].id].dry_penalty = penalties[i].amount;
    }
}

static struct sampler_needs needs_of(const struct sampler *sampler, bool needs_all) {
    if (sampler->n_allowed <= MAX_LISTED)
        return (struct sampler_needs){1, sampler->allowed_ids, sampler->n_allowed};
    return (struct sampler_needs){n_logits_needed(sampler, needs_all), sampler->named_ids,
                                  sampler->n_named};
}

struct sampler_needs sampler_prepare(struct sampler *sampler, const int32_t *history,
                                     size_t n_history) {
    find_penalties(sampler, history, n_history);
    if (sampler->settings.constraint)
        sampler->n_allowed =
            constraint_list(sampler->settings.constraint, sampler->allowed_ids, MAX_LISTED);
    return needs_of(sampler, sampler->needs_all);
}

struct sampler_needs sampler_foresee(struct sampler *sampler, const int32_t *history,
                                     size_t n_history, size_t n_ahead) {
    find_penalties(sampler, history, n_history);
    if (sampler->settings.constraint)
        sampler->n_allowed =
            constraint_list_after(sampler->settings.constraint, history + n_history - n_ahead,
                                  n_ahead, sampler->allowed_ids, MAX_LISTED);
    return needs_of(sampler, false);
}

static float penalise(const struct sampler_settings *settings, float logit, uint32_t count) {
    logit = logit > 0 ? logit / settings->repeat_penalty : logit * settings->repeat_penalty;
    return logit - ((float)count * settings->frequency_penalty + settings->presence_penalty);
}

static void add_candidate(const struct sampler *sampler, struct token_candidates *candidates,
                          int32_t id, float logit) {
    const struct adjustment adjustment = sampler->adjustments[id];
    struct constraint *constraint = sampler->settings.constraint;
    if (adjustment.bias == -INFINITY || (constraint && !constraint_allows(constraint, id)))
        return;
    logit += adjustment.bias;
    if (adjustment.count > 0)
        logit = penalise(&sampler->settings, logit, adjustment.count);
    logit -= adjustment.dry_penalty;
    candidates->items[candidates->count++] =
        (struct token_candidate){id, isnan(logit) ? -INFINITY : logit};
}

static float find_temperature(const struct sampler_settings *settings,
                              struct token_candidates *candidates) {
    const float least = fmaxf(settings->temperature - settings->dynatemp_range, 0);
    if (settings->dynatemp_range == 0)
        return least;
    const float most = settings->temperature + settings->dynatemp_range;
    const float share = powf(candidates_spread(candidates), settings->dynatemp_exponent);
    return fmaxf(least + (most - least) * share, 0);
}

static int32_t draw(struct sampler *sampler, struct token_candidates *candidates) {
    const struct sampler_settings *settings = &sampler->settings;
    if (settings->top_n_sigma > 0)
        candidates_mask_far(candidates, settings->top_n_sigma);
    if (sampler->top_k)
        candidates_keep_top_k(candidates, sampler->top_k);
    if (settings->typical_p < 1)
        candidates_keep_typical(candidates, settings->typical_p, sampler->items + sampler->n_vocab);
    candidates_keep_likely(candidates, settings->top_p, settings->min_p);
    if (settings->xtc_probability > 0 && candidates->count > 1 &&
        mersenne_uniform_float(&sampler->xtc_random) <= settings->xtc_probability)
        candidates_drop_top(candidates, settings->xtc_threshold);
    if (candidates->count < 2)
        return candidates->items[0].id;
    const float temperature = find_temperature(settings, candidates);
    return candidates_draw(candidates, temperature, mersenne_uniform(&sampler->random));
}

static int32_t pick(struct sampler *sampler, struct token_candidates *candidates) {
    struct constraint *constraint = sampler->settings.constraint;
    sampler->needs_all = false;
    if (candidates->count == 0 || (sampler->dry && dry_has_failed(sampler->dry)) ||
        (constraint && !constraint_check(constraint, &(struct error){""})))
        return PICK_NONE;
    const int32_t id = draw(sampler, candidates);
    if (constraint)
        constraint_advance(constraint, id);
    return id;
}

bool sampler_check_stuck(const struct sampler *sampler, struct error *err) {
    const struct constraint *constraint = sampler->settings.constraint;
    if (!constraint || (sampler->dry && dry_has_failed(sampler->dry)))
        return fail_no_memory(err);
    return constraint_check(constraint, err) &&
           (constraint_is_met(constraint) ||
            fail(err, "the format needs a token that is banned, or that the model lacks"));
}

/* With top-k off, sums run in the order of the ids, so the whole vocabulary is put back in it. */
static int32_t pick_from_all_sorted(struct sampler *sampler, const int32_t *ids,
                                    const float *logits) {
    struct token_candidates candidates = {sampler->items, 0};
    for (size_t i = 0; i < sampler->n_vocab; i++)
        sampler->items[ids[i]].logit = logits[i];
    for (size_t id = 0; id < sampler->n_vocab; id++)
        add_candidate(sampler, &candidates, (int32_t)id, sampler->items[id].logit);
    return pick(sampler, &candidates);
}

int32_t sampler_pick_from_top(struct sampler *sampler, const int32_t *top_ids,
                              const float *top_logits, const float *named_logits) {
    struct token_candidates candidates = {sampler->items, 0};
    if (sampler->n_allowed <= MAX_LISTED) {
        for (size_t i = 0; i < sampler->n_allowed; i++)
            add_candidate(sampler, &candidates, sampler->allowed_ids[i], named_logits[i]);
        return pick(sampler, &candidates);
    }
    const size_t k = n_logits_needed(sampler, sampler->needs_all);
    if (k == sampler->n_vocab)
        return pick_from_all_sorted(sampler, top_ids, top_logits);
    for (size_t i = 0; i < k && candidates.count < sampler->top_k; i++)
        if (!is_named(sampler, top_ids[i]))
            add_candidate(sampler, &candidates, top_ids[i], top_logits[i]);
    sampler->needs_all = sampler->settings.constraint && candidates.count < sampler->top_k;
    if (sampler->needs_all)
        return PICK_NEEDS_ALL;
    for (size_t i = 0; i < sampler->n_named; i++)
        add_candidate(sampler, &candidates, sampler->named_ids[i], named_logits[i]);
    return pick(sampler, &candidates);
}

int32_t sampler_pick(struct sampler *sampler, const float *logits) {
    struct token_candidates candidates = {sampler->items, 0};
    for (size_t id = 0; id < sampler->n_vocab; id++)
        add_candidate(sampler, &candidates, (int32_t)id, logits[id]);
    return pick(sampler, &candidates);
}
