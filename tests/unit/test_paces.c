/* What is learnt from the times of steps, on made-up times. */
#include <math.h>

#include "master/cluster/plan/paces.h"
#include "tests/unit/unit.h"

/* Steps that are predicted to take that long. */
static struct step_timing token(double seconds) {
    return (struct step_timing){.n_rows = 1, .predicted_s = seconds, .reading_s = seconds};
}

static struct step_timing chunk(double seconds) {
    return (struct step_timing){.n_rows = 128, .predicted_s = seconds, .reading_s = seconds / 8};
}

static struct step_timing at_pace(struct step_timing step, double pace) {
    step.busy_s = step.predicted_s / pace;
    return step;
}

static void add(struct paces *paces, struct step_timing first, struct step_timing second) {
    paces_add(paces, (struct step_timing[]){first, second});
}

/* Keeps the first node busy for that long. */
static void work(struct paces *paces, struct step_timing step, double pace, double seconds) {
    for (long i = 0; i < lround(seconds * pace / step.predicted_s); i++)
        add(paces, at_pace(step, pace), (struct step_timing){0});
}

static void assert_near(double actual, double expected) {
    if (!(fabs(actual - expected) <= 1e-9 * expected))
        fail_msg("%g is not %g", actual, expected);
}

static void assert_paces(const struct paces *paces, size_t node, double reading,
                         double multiplying) {
    assert_near(paces_get(paces, node, BOUND_BY_READING), reading);
    assert_near(paces_get(paces, node, BOUND_BY_MULTIPLYING), multiplying);
}

static int make_pair(void **state) {
    return (*state = paces_new(2)) ? 0 : -1;
}

static int free_pair(void **state) {
    paces_free(*state);
    return 0;
}

static void tokens_and_prompts_have_a_pace_each(void **state) {
    for (int turn = 0; turn < 10; turn++) {
        work(*state, chunk(0.5), 2, 1);
        work(*state, token(0.0625), 0.5, 1);
    }
    assert_paces(*state, 0, 0.5, 2);
    assert_paces(*state, 1, 0, 0);
}

static void a_short_run_tells_nothing(void **state) {
    work(*state, token(0.0625), 0.5, 8);
    assert_paces(*state, 0, 0, 0);
    work(*state, token(0.0625), 0.5, 1);
    assert_paces(*state, 0, 0.5, 0);
}

static void a_cold_start_is_left_out(void **state) {
    work(*state, token(0.0625), 0.001, 62.5);
    work(*state, token(0.0625), 0.25, 5);
    work(*state, token(0.0625), 1, 2);
    assert_paces(*state, 0, 0, 0);
    work(*state, token(0.0625), 1, 1);
    assert_paces(*state, 0, 1, 0);
}

static void a_slow_spell_is_ignored_until_it_is_the_rule(void **state) {
    work(*state, token(0.0625), 1, 100);
    work(*state, token(0.0625), 0.25, 47);
    assert_paces(*state, 0, 1, 0);
    work(*state, token(0.0625), 0.25, 1);
    assert_paces(*state, 0, 0.25, 0);
}

static void a_fast_moment_is_ignored_too(void **state) {
    work(*state, token(0.0625), 1, 20);
    work(*state, token(0.0625), 4, 5);
    assert_paces(*state, 0, 1, 0);
}

static void steps_of_overhead_or_of_both_bounds_tell_nothing(void **state) {
    work(*state, token(0.0005), 0.1, 20);
    work(*state, chunk(0.001), 0.1, 20);
    work(*state, (struct step_timing){.n_rows = 32, .predicted_s = 1, .reading_s = 0.6}, 0.5, 40);
    work(*state, (struct step_timing){.n_rows = 8, .predicted_s = 1, .reading_s = 0.4}, 0.5, 40);
    assert_paces(*state, 0, 0, 0);
}

static void a_node_with_little_work_is_judged_with_the_others(void **state) {
    for (int i = 0; i < 18; i++) {
        assert_paces(*state, 0, 0, 0);
        assert_paces(*state, 1, 0, 0);
        add(*state, at_pace(token(0.25), 0.5), at_pace(token(0.01), 0.75));
    }
    assert_paces(*state, 0, 0.5, 0);
    assert_paces(*state, 1, 0.75, 0);
}

static void times_that_cannot_be_do_little_harm(void **state) {
    for (int i = 0; i < 20; i++) {
        add(*state, at_pace(token(0.1), 1e-12), at_pace(token(0.1), 1e12));
        add(*state, at_pace(chunk(2), -1), at_pace(chunk(2), NAN));
    }
    assert_paces(*state, 0, 0.05, 0);
    assert_paces(*state, 1, 20, 0);
}

enum { N_RATES = 3 };
static const double believed[N_RATES] = {10, 40, 20};

static void assert_revised(const double observed[N_RATES], const double revised[N_RATES]) {
    struct rate_revision rates[N_RATES];
    for (size_t i = 0; i < N_RATES; i++)
        rates[i] = (struct rate_revision){.believed = believed[i], .observed = observed[i]};
    paces_revise(rates, N_RATES);
    for (size_t i = 0; i < N_RATES; i++) {
        assert_near(rates[i].revised, revised[i]);
        if (revised[i] > 0)
            rates[i].believed = rates[i].revised;
    }
    paces_revise(rates, N_RATES); /* the same evidence changes nothing a second time */
    for (size_t i = 0; i < N_RATES; i++)
        assert_near(rates[i].revised, 0);
}

static void beliefs_that_are_near_the_truth_stand(void **state) {
    (void)state;
    assert_revised((double[]){9, 44, 20}, (double[]){0, 0, 0});
    assert_revised((double[]){7.5, 33, 0}, (double[]){0, 0, 0});
    assert_revised((double[]){0, 0, 0}, (double[]){0, 0, 0});
}

static void nodes_that_are_all_off_keep_their_proportions(void **state) {
    (void)state;
    assert_revised((double[]){4.5, 200 / 9.0, 10.4}, (double[]){5, 20, 10});
    assert_revised((double[]){0, 80, 0}, (double[]){0, 80, 0});
}

static void nodes_that_differ_get_their_own_rates(void **state) {
    (void)state;
    assert_revised((double[]){5, 41, 0}, (double[]){5, 41, 0});
    assert_revised((double[]){8.5, 46, 20}, (double[]){8.5, 46, 20});
}

#define WITH_PAIR(test) cmocka_unit_test_setup_teardown(test, make_pair, free_pair)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_PAIR(tokens_and_prompts_have_a_pace_each),
        WITH_PAIR(a_short_run_tells_nothing),
        WITH_PAIR(a_cold_start_is_left_out),
        WITH_PAIR(a_slow_spell_is_ignored_until_it_is_the_rule),
        WITH_PAIR(a_fast_moment_is_ignored_too),
        WITH_PAIR(steps_of_overhead_or_of_both_bounds_tell_nothing),
        WITH_PAIR(a_node_with_little_work_is_judged_with_the_others),
        WITH_PAIR(times_that_cannot_be_do_little_harm),
        cmocka_unit_test(beliefs_that_are_near_the_truth_stand),
        cmocka_unit_test(nodes_that_are_all_off_keep_their_proportions),
        cmocka_unit_test(nodes_that_differ_get_their_own_rates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
