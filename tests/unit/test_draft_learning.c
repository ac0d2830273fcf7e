/* What drafting goes by: lookups, hit rates, the cost of rows, and what a sampler will need. */
#include <math.h>
#include <string.h>

#include "engine/sampling/sampler.h"
#include "kernels/numbers.h"
#include "master/drafters/lookup.h"
#include "master/scheduler/guesses.h"
#include "master/scheduler/hit_rates.h"
#include "master/scheduler/row_costs.h"
#include "tests/random.h"
#include "tests/unit/unit.h"

static struct guess look_up(const char *letters) {
    int32_t tokens[64];
    size_t count = 0;
    for (; letters[count]; count++)
        tokens[count] = (unsigned char)letters[count];
    struct drafter *drafter = lookup_drafter();
    return drafter->ops->guess(drafter, &(struct draft_text){.tokens = tokens, .n_tokens = count});
}

static void lookup_follows_the_longest_match_and_then_the_latest(void **state) {
    (void)state;
    assert_int_equal(look_up("a").state, GUESS_NONE);
    assert_int_equal(look_up("abcd").state, GUESS_NONE);
    assert_int_equal(look_up("aa").token, 'a');
    assert_int_equal(look_up("abcX bcY cZ abc").token, 'X');
    assert_int_equal(look_up("-bcX +bcY abc").token, 'Y');
    assert_true(look_up("abcdefX abcdef").odds > look_up("efX abcdef").odds);
    assert_int_equal(look_up("abababababababababababababababababababab").token, 'a');
}

static void assert_near(double value, double expected, double tolerance) {
    if (!(fabs(value - expected) <= tolerance))
        fail_msg("%g is not within %g of %g", value, tolerance, expected);
}

static void hit_rates_replace_a_drafters_word_with_its_record(void **state) {
    (void)state;
    struct hit_record common = {0}, first = {0}, second = {0};
    const struct hit_rates one = {.own = &first, .common = &common},
                           other = {.own = &second, .common = &common};
    assert_near(hit_rates_odds(one, 0.9), 0.9, 1e-9);
    for (size_t i = 0; i < 200; i++) {
        hit_rates_add(one, 0.9, i % 4 == 0);
        hit_rates_add(one, 0.2, i % 4 != 0);
    }
    assert_near(hit_rates_odds(one, 0.9), 0.25, 0.03);
    assert_near(hit_rates_odds(one, 0.2), 0.75, 0.03);
    assert_near(hit_rates_mean(one), 0.5, 0.03);
    assert_near(hit_rates_odds(other, 0.9), 0.25, 0.05);
    for (size_t i = 0; i < 30; i++)
        hit_rates_add(other, 0.9, true);
    assert_true(hit_rates_odds(other, 0.9) > 0.8 && hit_rates_odds(one, 0.9) < 0.3);
}

static void a_drafter_that_was_given_up_gets_another_chance(void **state) {
    (void)state;
    struct hit_record common = {0}, own = {0};
    const struct hit_rates rates = {.own = &own, .common = &common};
    for (size_t i = 0; i < 100; i++)
        hit_rates_add(rates, 0.5, false);
    assert_true(hit_rates_mean(rates) < 0.05);
    for (size_t i = 0; i < 300; i++)
        hit_rates_skip(rates);
    assert_true(hit_rates_mean(rates) > 0.7);
}

static struct guess guess_slowly(struct drafter *drafter, const struct draft_text *text) {
    (void)drafter, (void)text;
    return (struct guess){.state = GUESS_MADE, .token = 3, .odds = 0.8F, .seconds = 0.01F};
}

static int have_nothing_to_do(struct drafter *drafter, bool *has_news) {
    (void)drafter;
    *has_news = false;
    return -1;
}

static void a_hurried_guess_does_not_take_the_place_of_a_better_one(void **state) {
    (void)state;
    static const struct drafter_ops ops = {.guess = guess_slowly, .advance = have_nothing_to_do};
    const struct draft_settings settings = {
        .drafters = {lookup_drafter(), &(struct drafter){.ops = &ops}}, .n_drafters = 2};
    struct guessers guessers = {.settings = &settings, .n_vocab = 4, .seconds = {0, 0.01}};
    struct guesses guesses;
    guesses_start(&guesses, &(struct draft_text){.tokens = (int32_t[]){1, 2, 1}, .n_tokens = 3});
    struct guess_price hurried = {.odds_per_second = 100};
    assert_int_equal(guesses_extend(&guesses, &guessers, hurried), GUESS_MADE);
    assert_int_equal(guesses.items[0].token, 2);
    guesses_drop_quick(&guesses, 0);
    hurried.later_odds_per_second = 10;
    assert_int_equal(guesses_extend(&guesses, &guessers, hurried), GUESS_NONE);
    assert_int_equal(guesses_extend(&guesses, &guessers, (struct guess_price){0}), GUESS_MADE);
    guesses_drop_quick(&guesses, 0);
    assert_int_equal(guesses.count, 1);
    assert_int_equal(BUFFER_ITEMS(&guesses.text, int32_t)[3], 3);
    guesses_stop(&guesses, &guessers);
}

/* With a cliff at nine rows. */
static double true_multiple(size_t n_rows) {
    return 1 + 0.15 * (double)(n_rows - 1) + (n_rows > 8 ? 2 : 0);
}

static double multiple_in(const struct row_costs *costs, size_t n_rows) {
    return row_costs_seconds(costs, n_rows) / row_costs_seconds(costs, 1);
}

static void row_costs_find_a_cliff_through_noise_and_drift(void **state) {
    (void)state;
    static const size_t counts[] = {1, 1, 3, 8, 9};
    struct row_costs costs = {0};
    uint64_t seed = 1;
    assert_true(row_costs_seconds(&costs, 1) == 0);
    for (size_t i = 0; i < 300; i++) {
        const size_t n_rows = counts[random_below(&seed, COUNT_OF(counts))];
        const double level_s = 0.02 * (1 + (double)i / 300);
        const double noise = i % 50 == 20 ? 10 : 0.95 + (double)random_below(&seed, 100) / 1000;
        row_costs_add(&costs, n_rows, level_s * true_multiple(n_rows) * noise);
    }
    assert_near(row_costs_seconds(&costs, 1), 0.04, 0.003);
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        assert_near(multiple_in(&costs, counts[i]) / true_multiple(counts[i]), 1, 0.08);
    assert_true(multiple_in(&costs, 5) < true_multiple(5));
    assert_true(multiple_in(&costs, 12) > multiple_in(&costs, 9));
}

static void a_count_of_rows_that_was_dear_once_is_tried_again(void **state) {
    (void)state;
    struct row_costs costs = {0};
    row_costs_add(&costs, 1, 0.01);
    row_costs_add(&costs, 2, 1);
    assert_true(multiple_in(&costs, 2) > 2);
    for (size_t i = 0; i < 500; i++)
        row_costs_add(&costs, 1, 0.01);
    assert_true(multiple_in(&costs, 2) < 1.2);
}

enum { N_LETTERS = 26 };

/* The letters that it names are those that its grammar allows. */
static void assert_names(struct sampler_needs needs, const char *letters) {
    assert_int_equal(needs.n_named_ids, strlen(letters));
    for (size_t i = 0; letters[i]; i++)
        assert_int_equal(needs.named_ids[i], letters[i] - 'a');
}

static void a_sampler_foresees_what_its_grammar_will_allow(void **state) {
    (void)state;
    static const char alphabet[] = "abcdefghijklmnopqrstuvwxyz", text[] = "zabdxyabcxy";
    static const char *const allowed[] = {"ax", "b", "cd", "ax", "y", "ax", "b", "cd", "ax", "y"};
    struct piece pieces[N_LETTERS];
    uint32_t places[N_LETTERS];
    for (uint32_t i = 0; i < N_LETTERS; i++)
        pieces[places[i] = i] = (struct piece){.text = alphabet + i, .size = 1, .id = (int32_t)i};
    const struct lexicon lexicon = {
        .pieces = pieces, .places = places, .count = N_LETTERS, .longest = 1};
    struct error err;
    struct grammar g;
    grammar_init(&g);
    const uint32_t word =
        CHOICE(&g, grammar_text(&g, "abc"), grammar_text(&g, "abd"), grammar_text(&g, "xy"));
    assert_ok(grammar_finish(&g, grammar_repeat(&g, word, 9, 9), &err), err);
    struct sampler_settings settings = sampler_defaults();
    settings.temperature = 0;
    settings.constraint = constraint_new(&g, &lexicon, &err);
    struct sampler *sampler = sampler_new(&settings, N_LETTERS, &err);
    int32_t tokens[sizeof text];
    for (size_t i = 0; text[i]; i++)
        tokens[i] = text[i] - 'a';
    for (size_t n_known = 1; n_known <= COUNT_OF(allowed); n_known++) {
        for (size_t n = n_known + 1; n_known % 3 == 0 && n <= COUNT_OF(allowed); n++)
            assert_names(sampler_foresee(sampler, tokens, n, n - n_known), allowed[n - 1]);
        assert_names(sampler_prepare(sampler, tokens, n_known), allowed[n_known - 1]);
        float logits[N_LETTERS] = {0};
        logits[tokens[n_known]] = 1;
        assert_int_equal(sampler_pick(sampler, logits), tokens[n_known]);
    }
    sampler_free(sampler);
    constraint_free(settings.constraint);
    grammar_clear(&g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lookup_follows_the_longest_match_and_then_the_latest),
        cmocka_unit_test(hit_rates_replace_a_drafters_word_with_its_record),
        cmocka_unit_test(a_drafter_that_was_given_up_gets_another_chance),
        cmocka_unit_test(a_hurried_guess_does_not_take_the_place_of_a_better_one),
        cmocka_unit_test(row_costs_find_a_cliff_through_noise_and_drift),
        cmocka_unit_test(a_count_of_rows_that_was_dear_once_is_tried_again),
        cmocka_unit_test(a_sampler_foresees_what_its_grammar_will_allow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
