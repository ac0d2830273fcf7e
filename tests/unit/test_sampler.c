#include "tests/unit/unit.h"

#include <math.h>
#include <stdlib.h>

#include "engine/sampling/mersenne.h"
#include "engine/sampling/sampler.h"
#include "kernels/numbers.h"

enum { MAX_VOCAB = 700, MAX_BANNED = 5, N_STEPS = 30, N_TRIALS = 300 };

struct scored {
    int32_t id;
    float logit;
};

/* One seeded run of picks. */
struct trial {
    struct mersenne random;
    struct sampler_settings settings;
    size_t n_vocab, n_history;
    int32_t banned_ids[MAX_BANNED], history[N_STEPS];
    float logits[MAX_VOCAB];
};

static uint32_t below(struct trial *trial, size_t limit) {
    return mersenne_next(&trial->random) % limit;
}

#define ONE_OF(trial, type, ...) \
    ((type[]){__VA_ARGS__})[below(trial, sizeof((type[]){__VA_ARGS__}) / sizeof(type))]

static void start_trial(struct trial *trial, uint32_t seed) {
    *trial = (struct trial){.settings = sampler_defaults()};
    trial->settings.seed = seed;
    trial->settings.banned_ids = trial->banned_ids;
    mersenne_seed(&trial->random, ~seed);
    struct sampler_settings *settings = &trial->settings;
    trial->n_vocab = ONE_OF(trial, size_t, MAX_BANNED + 1, 50, MAX_VOCAB);
    settings->temperature = ONE_OF(trial, float, 0, 0.3F, 0.8F, 1, 4);
    settings->top_k = ONE_OF(trial, int32_t, 0, -1, 1, 3, 40, INT32_MAX);
    /* Not 0.95, which 38 of 40 tied tokens reach exactly, leaving the cut to rounding. */
    settings->top_p = ONE_OF(trial, float, 0, 0.5003F, 0.9503F, 0.999F, 1, 1);
    settings->min_p = ONE_OF(trial, float, 0, 0, 0.001F, 0.05F, 1);
    settings->repeat_last_n = ONE_OF(trial, int32_t, -1, 0, 4, 64);
    settings->repeat_penalty = ONE_OF(trial, float, 1, 1, 0.5F, 1.3F);
    settings->presence_penalty = ONE_OF(trial, float, 0, 0, -2, 1);
    settings->frequency_penalty = ONE_OF(trial, float, 0, 0, -0.5F, 0.7F);
    settings->n_banned_ids = below(trial, MAX_BANNED + 1);
    for (size_t i = 0; i < settings->n_banned_ids; i++)
        trial->banned_ids[i] = (int32_t)below(trial, trial->n_vocab);
}

static void add_further_samplers(struct trial *trial) {
    struct sampler_settings *settings = &trial->settings;
    settings->dry.multiplier = ONE_OF(trial, float, 0, 0.8F, -2);
    settings->dry.allowed_length = ONE_OF(trial, int32_t, 0, 1, 2);
    settings->dry.n_breakers = 0;
    settings->top_n_sigma = ONE_OF(trial, float, -1, -1, -1, 1);
    settings->typical_p = ONE_OF(trial, float, 1, 1, 0, 0.7F);
    settings->xtc_probability = ONE_OF(trial, float, 0, 0.5F);
    settings->xtc_threshold = ONE_OF(trial, float, 0, 0.1F);
    settings->dynatemp_range = ONE_OF(trial, float, 0, 0, 0.5F);
}

/* Few distinct values make many ties. */
static void draw_logits(struct trial *trial, bool with_non_finite) {
    const uint32_t n_levels = ONE_OF(trial, uint32_t, 3, 100000);
    const bool spoil = with_non_finite && below(trial, 2);
    const uint32_t one_in = ONE_OF(trial, uint32_t, 1, 20);
    const float odd = ONE_OF(trial, float, NAN, -INFINITY, INFINITY, -0.0F, 3e38F);
    for (size_t id = 0; id < trial->n_vocab; id++) {
        trial->logits[id] = (float)below(trial, n_levels) * 12 / (float)n_levels - 6;
        if (spoil && below(trial, one_in) == 0)
            trial->logits[id] = odd;
    }
}

static size_t count_of_id(const int32_t *ids, size_t n_ids, int32_t id) {
    size_t count = 0;
    for (size_t i = 0; i < n_ids; i++)
        count += ids[i] == id;
    return count;
}

static int best_first(const void *left, const void *right) {
    const struct scored *a = left, *b = right;
    const float a_logit = fmaxf(a->logit, -INFINITY), b_logit = fmaxf(b->logit, -INFINITY);
    return a_logit == b_logit ? a->id - b->id : a_logit > b_logit ? -1 : 1;
}

static size_t reference_penalties(const struct trial *trial, struct scored *tokens) {
    const struct sampler_settings *settings = &trial->settings;
    const size_t window = min_size((size_t)settings->repeat_last_n, trial->n_history);
    size_t count = 0;
    for (int32_t id = 0; id < (int32_t)trial->n_vocab; id++) {
        const size_t uses = count_of_id(trial->history + trial->n_history - window, window, id);
        float logit = trial->logits[id];
        if (uses && logit > 0)
            logit /= settings->repeat_penalty;
        else if (uses)
            logit *= settings->repeat_penalty;
        if (uses)
            logit -= (float)uses * settings->frequency_penalty + settings->presence_penalty;
        if (!count_of_id(trial->banned_ids, settings->n_banned_ids, id))
            tokens[count++] = (struct scored){id, logit};
    }
    return count;
}

/* The first token at which the running sum of the softmax reaches `fraction`. */
static size_t reference_reach(const struct scored *tokens, size_t count, double temperature,
                              double fraction) {
    double total = 0, sum = 0;
    for (size_t i = 0; i < count; i++)
        total += exp(tokens[i].logit / temperature);
    for (size_t i = 0; i + 1 < count; i++) {
        sum += exp(tokens[i].logit / temperature);
        if (sum / total >= fraction)
            return i;
    }
    return count - 1;
}

static int by_id(const void *left, const void *right) {
    return ((const struct scored *)left)->id - ((const struct scored *)right)->id;
}

/* Each step in turn, on a full sort and in doubles. */
static int32_t reference_pick(const struct trial *trial, struct mersenne *random) {
    const struct sampler_settings *settings = &trial->settings;
    struct scored tokens[MAX_VOCAB] = {0};
    size_t count = reference_penalties(trial, tokens);
    qsort(tokens, count, sizeof *tokens, best_first);
    if (settings->top_k > 0)
        count = min_size(count, (size_t)settings->top_k);
    if (settings->top_p < 1)
        count = reference_reach(tokens, count, 1, settings->top_p) + 1;
    while (count > 1 && expf(tokens[count - 1].logit - tokens[0].logit) < settings->min_p)
        count--;
    if (settings->temperature <= 0 || count < 2)
        return tokens[0].id;
    if (settings->top_k <= 0 && settings->top_p == 1)
        qsort(tokens, count, sizeof *tokens, by_id);
    const double uniform = mersenne_uniform(random);
    return tokens[reference_reach(tokens, count, settings->temperature, uniform)].id;
}

static struct sampler *make_sampler(const struct sampler_settings *settings, size_t n_vocab) {
    struct error err;
    struct sampler *sampler = sampler_new(settings, n_vocab, &err);
    assert_ok(sampler, err);
    return sampler;
}

static int32_t pick_from_all(struct sampler *sampler, const struct trial *trial) {
    sampler_prepare(sampler, trial->history, trial->n_history);
    return sampler_pick(sampler, trial->logits);
}

/* Plays the device. What the sampler did not ask for is poisoned. */
static int32_t pick_from_top(struct sampler *sampler, const struct trial *trial) {
    sampler_prepare(sampler, trial->history, trial->n_history / 2);
    const struct sampler_needs needs = sampler_prepare(sampler, trial->history, trial->n_history);
    struct scored tokens[MAX_VOCAB];
    int32_t ids[MAX_VOCAB];
    float logits[MAX_VOCAB], named_logits[MAX_VOCAB];
    for (size_t id = 0; id < trial->n_vocab; id++)
        tokens[id] = (struct scored){(int32_t)id, trial->logits[id]};
    qsort(tokens, trial->n_vocab, sizeof *tokens, best_first);
    assert_in_range(needs.k, 1, trial->n_vocab);
    for (size_t i = 0; i < trial->n_vocab; i++) {
        ids[i] = tokens[i].id;
        logits[i] = i < needs.k ? tokens[i].logit : INFINITY;
    }
    for (size_t i = 0; i < needs.n_named_ids; i++) {
        assert_int_equal(count_of_id(needs.named_ids, needs.n_named_ids, needs.named_ids[i]), 1);
        named_logits[i] = trial->logits[needs.named_ids[i]];
    }
    return sampler_pick_from_top(sampler, ids, logits, named_logits);
}

static void the_generator_is_mt19937(void **state) {
    (void)state;
    struct mersenne random;
    mersenne_seed(&random, 5489);
    for (int i = 1; i < 10000; i++)
        mersenne_next(&random);
    assert_int_equal(mersenne_next(&random), 4123659995U); /* the C++ standard's check value */
}

static void picks_agree_with_a_plain_reference(void **state) {
    (void)state;
    for (uint32_t seed = 0; seed < N_TRIALS; seed++) {
        struct trial trial;
        struct mersenne random;
        start_trial(&trial, seed);
        mersenne_seed(&random, seed);
        struct sampler *sampler = make_sampler(&trial.settings, trial.n_vocab);
        for (; trial.n_history < N_STEPS; trial.n_history++) {
            draw_logits(&trial, false);
            const int32_t id = pick_from_all(sampler, &trial);
            assert_int_equal(id, reference_pick(&trial, &random));
            trial.history[trial.n_history] = id;
        }
        sampler_free(sampler);
    }
}

/* The ids are those of llama.cpp's sampler chain, build 9222. No two logits are equal, since its
 * order for ties is its sort's. */
static void a_seed_draws_the_same_tokens_as_in_llama_cpp(void **state) {
    (void)state;
    enum { N_VOCAB = 200, N_DRAWS = 12 };
    const struct {
        uint32_t seed;
        float temperature;
        int32_t top_k;
        float top_p, min_p;
        int32_t last_n;
        float repeat, presence, frequency;
        int32_t ids[N_DRAWS];
    } cases[] = {
        {42,
         0.8F,
         40,
         0.95F,
         0.05F,
         64,
         1,
         0,
         0,
         {159, 11, 21, 84, 185, 15, 142, 19, 14, 73, 184, 149}},
        {7, 1.5F, 0, 1, 0, 64, 1, 0, 0, {49, 66, 194, 89, 60, 40, 23, 89, 4, 109, 177, 70}},
        {7,
         1,
         0,
         0.9F,
         0.02F,
         4,
         1.3F,
         0.5F,
         0.2F,
         {188, 83, 193, 84, 149, 45, 49, 38, 75, 50, 174, 158}},
        {1,
         0.5F,
         5,
         1,
         0.3F,
         64,
         1.1F,
         0,
         0,
         {74, 172, 119, 79, 72, 10, 103, 115, 164, 32, 184, 145}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct sampler_settings settings = {.seed = cases[i].seed,
                                                  .temperature = cases[i].temperature,
                                                  .top_k = cases[i].top_k,
                                                  .top_p = cases[i].top_p,
                                                  .min_p = cases[i].min_p,
                                                  .repeat_last_n = cases[i].last_n,
                                                  .repeat_penalty = cases[i].repeat,
                                                  .presence_penalty = cases[i].presence,
                                                  .frequency_penalty = cases[i].frequency,
                                                  .order = "ekpmt"};
        struct sampler *sampler = make_sampler(&settings, N_VOCAB);
        for (size_t step = 0; step < N_DRAWS; step++) {
            float logits[N_VOCAB];
            for (size_t id = 0; id < N_VOCAB; id++)
                logits[id] = (float)(id * (step + 37) % 211) / 32;
            sampler_prepare(sampler, cases[i].ids, step);
            assert_int_equal(sampler_pick(sampler, logits), cases[i].ids[step]);
        }
        sampler_free(sampler);
    }
}

static void the_top_logits_give_the_same_unbanned_token_as_all_of_them(void **state) {
    (void)state;
    for (uint32_t seed = 0; seed < N_TRIALS; seed++) {
        struct trial trial;
        start_trial(&trial, seed);
        if (seed % 3)
            add_further_samplers(&trial);
        struct sampler *whole = make_sampler(&trial.settings, trial.n_vocab);
        struct sampler *top = make_sampler(&trial.settings, trial.n_vocab);
        for (; trial.n_history < N_STEPS; trial.n_history++) {
            draw_logits(&trial, true);
            const int32_t id = pick_from_all(whole, &trial);
            assert_int_equal(pick_from_top(top, &trial), id);
            assert_in_range(id, 0, trial.n_vocab - 1);
            assert_false(count_of_id(trial.banned_ids, trial.settings.n_banned_ids, id));
            trial.history[trial.n_history] = id;
        }
        sampler_free(whole);
        sampler_free(top);
    }
}

static void k_is_raised_by_the_penalised_and_banned_ids(void **state) {
    (void)state;
    const int32_t history[] = {1, 2, 3, 3, 9}, banned_ids[] = {9, 8, 9};
    struct sampler_settings settings = sampler_defaults();
    struct sampler *sampler = make_sampler(&settings, 1000);
    assert_int_equal(sampler_prepare(sampler, history, COUNT_OF(history)).k, 40);
    sampler_free(sampler);

    settings.temperature = 0;
    settings.repeat_penalty = 1.1F;
    settings.repeat_last_n = 4;
    settings.banned_ids = banned_ids;
    settings.n_banned_ids = COUNT_OF(banned_ids);
    sampler = make_sampler(&settings, 1000);
    const struct sampler_needs needs = sampler_prepare(sampler, history, COUNT_OF(history));
    assert_int_equal(needs.k, 5);
    assert_int_equal(needs.n_named_ids, 4);
    assert_memory_equal(needs.named_ids, ((int32_t[]){9, 8, 2, 3}), 4 * sizeof(int32_t));
    sampler_free(sampler);
}

/* By comparing the end with every earlier place. */
static float reference_dry(const struct dry_settings *dry, const int32_t *history, size_t count,
                           int32_t id) {
    const size_t first = count - min_size(count, (size_t)dry->last_n);
    int longest = -1;
    for (size_t at = first + 1; at < count; at++) {
        int length = 0;
        while (at - length > first && history[at - 1 - length] == history[count - 1 - length])
            length++;
        longest = history[at] == id && length > longest ? length : longest;
    }
    const int excess = longest - dry->allowed_length;
    return excess < 0 ? 0 : dry->multiplier * (float)(1 << excess);
}

static void dry_finds_the_repeats_that_a_plain_search_does(void **state) {
    (void)state;
    enum { N_VOCAB = 3 };
    for (uint32_t seed = 0; seed < N_TRIALS; seed++) {
        struct trial trial;
        start_trial(&trial, seed);
        const struct dry_settings settings = {.multiplier = 0.5F,
                                              .base = 2,
                                              .allowed_length = (int32_t)below(&trial, 4),
                                              .last_n = ONE_OF(&trial, int32_t, -1, 2, 9)};
        struct dry *dry = dry_new(&settings, NULL, N_VOCAB);
        const uint32_t n_used = 1 + below(&trial, N_VOCAB);
        for (size_t n = 0; n < N_STEPS; n++) {
            size_t count;
            const struct dry_penalty *penalties = dry_find(dry, trial.history, n, &count);
            float amounts[N_VOCAB] = {0};
            for (size_t i = 0; i < count; i++)
                amounts[penalties[i].id] += penalties[i].amount;
            for (int32_t id = 0; id < N_VOCAB; id++)
                assert_true(amounts[id] == reference_dry(&settings, trial.history, n, id));
            trial.history[n] = (int32_t)below(&trial, n_used);
        }
        dry_free(dry);
    }
}

/* A search that is quadratic would not end in the time that the test has. */
static void dry_names_only_what_extends_a_repeat_however_long(void **state) {
    (void)state;
    enum { N_HISTORY = 1 << 21 };
    int32_t *history = calloc(N_HISTORY, sizeof *history);
    for (size_t i = 0; i < N_HISTORY; i++)
        history[i] = (int32_t)(i % 2);
    struct sampler_settings settings = sampler_defaults();
    settings.dry.multiplier = 0.8F;
    settings.dry.n_breakers = 0;
    struct sampler *sampler = make_sampler(&settings, 1000);
    const struct sampler_needs needs = sampler_prepare(sampler, history, N_HISTORY);
    assert_int_equal(needs.k, 41);
    assert_int_equal(needs.n_named_ids, 1);
    assert_int_equal(needs.named_ids[0], 0);
    assert_int_equal(sampler_pick(sampler, (float[1000]){1e30F, 100}), 1);
    sampler_free(sampler);
    free(history);
}

static void nan_never_wins_and_ties_go_to_the_lower_id(void **state) {
    (void)state;
    struct sampler_settings settings = sampler_defaults();
    settings.temperature = 0;
    struct sampler *sampler = make_sampler(&settings, 4);
    sampler_prepare(sampler, NULL, 0);
    assert_int_equal(sampler_pick(sampler, (float[]){NAN, -5, -3, -3}), 2);
    assert_int_equal(sampler_pick(sampler, (float[]){NAN, -INFINITY, NAN, NAN}), 0);
    sampler_free(sampler);
}

static void the_default_seed_differs_between_samplers(void **state) {
    (void)state;
    const struct sampler_settings settings = sampler_defaults();
    const struct trial flat = {.n_vocab = 40};
    struct sampler *first = make_sampler(&settings, flat.n_vocab);
    struct sampler *second = make_sampler(&settings, flat.n_vocab);
    size_t n_equal = 0;
    for (int i = 0; i < N_STEPS; i++)
        n_equal += pick_from_all(first, &flat) == pick_from_all(second, &flat);
    assert_true(n_equal < N_STEPS);
    sampler_free(first);
    sampler_free(second);
}

static void wrong_settings_are_named(void **state) {
    (void)state;
    const int32_t ids[] = {0, 1, 2};
    const struct {
        struct sampler_settings settings;
        const char *message;
    } cases[] = {
        {{.temperature = NAN}, "temperature is nan"},
        {{.top_p = 95}, "top-p is 95, but must be from 0 to 1"},
        {{.min_p = -0.5F}, "min-p is -0.5"},
        {{.repeat_last_n = -2}, "repeat-last-n is -2"},
        {{.repeat_penalty = 0}, "repeat penalty is 0"},
        {{.repeat_penalty = 1, .presence_penalty = INFINITY}, "presence penalty is inf"},
        {{.repeat_penalty = 1, .frequency_penalty = NAN}, "frequency penalty is nan"},
        {{.repeat_penalty = 1, .dry = {.multiplier = 1, .base = 0.5F}}, "DRY's base is 0.5"},
        {{.repeat_penalty = 1, .xtc_probability = 2}, "XTC's probability is 2"},
        {{.repeat_penalty = 1, .mirostat = 2}, "Mirostat is not supported"},
        {{.repeat_penalty = 1, .top_k = 5, .order = "tk"}, "another order of samplers"},
        {{.repeat_penalty = 1, .banned_ids = ids, .n_banned_ids = 3}, "cannot ban token 2"},
        {{.repeat_penalty = 1, .banned_ids = ids, .n_banned_ids = 2}, "every token is banned"},
    };
    struct error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(sampler_new(&cases[i].settings, 2, &err), err, cases[i].message);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_generator_is_mt19937),
        cmocka_unit_test(picks_agree_with_a_plain_reference),
        cmocka_unit_test(a_seed_draws_the_same_tokens_as_in_llama_cpp),
        cmocka_unit_test(the_top_logits_give_the_same_unbanned_token_as_all_of_them),
        cmocka_unit_test(k_is_raised_by_the_penalised_and_banned_ids),
        cmocka_unit_test(dry_finds_the_repeats_that_a_plain_search_does),
        cmocka_unit_test(dry_names_only_what_extends_a_repeat_however_long),
        cmocka_unit_test(nan_never_wins_and_ties_go_to_the_lower_id),
        cmocka_unit_test(the_default_seed_differs_between_samplers),
        cmocka_unit_test(wrong_settings_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
