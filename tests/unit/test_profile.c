/* How trials become a device's speed, on devices that give scripted results. */
#include <stdio.h>

#include "kernels/numbers.h"
#include "master/cluster/membership/profile.h"
#include "tests/unit/unit.h"

enum { MAX_DEVICES = 12, ALWAYS = 1000 };

static const struct speed full = {20e9, 100e9, 0}, half = {10e9, 50e9, 0};
static const struct speed sharing = {10e9, 50e9, 0.5};

/* Its first `n_slow` trials give `slow`, and the rest give `full`. */
struct scripted {
    const char *kind;
    size_t n_slow;
    struct speed slow;

    struct device device;
    size_t n_trials;
    struct speed found;
};

static bool measure(struct device *device, const struct speed_trial *trial, struct speed *speed,
                    struct error *err) {
    (void)trial;
    (void)err;
    struct scripted *script = (void *)((char *)device - offsetof(struct scripted, device));
    *speed = script->n_trials++ < script->n_slow ? script->slow : full;
    return true;
}

/* With `settings.remeasures`, they are strangers. If not, they are those of the call before, with
 * their workers restarted. The first `n_listed` are listed. */
static void profile(struct scripted *scripts, size_t count, size_t n_listed,
                    struct cluster_settings settings) {
    static const struct device_ops ops = {.measure = measure};
    static uint64_t n_starts;
    struct candidate candidates[1 + MAX_DEVICES] = {0};
    for (size_t i = 0; i < count; i++) {
        struct device_info info = {.formats = UINT64_MAX, .worker = ++n_starts};
        snprintf(info.name, sizeof info.name, "scripted-%zu", i);
        snprintf(info.hardware.description, sizeof info.hardware.description, "%s",
                 scripts[i].kind);
        scripts[i].device = (struct device){.ops = &ops, .info = info};
        candidates[1 + i] = (struct candidate){&scripts[i].device, info, .is_listed = i < n_listed};
    }
    struct error err;
    assert_ok(profile_all(candidates, 1 + count,
                          &(struct model_info){.architecture = "any", .weight_bytes = 1 << 30},
                          &settings, &err),
              err);
    for (size_t i = 0; i < count; i++)
        scripts[i].found = candidates[1 + i].profile.speed;
}

static void profile_strangers(struct scripted *scripts, size_t count) {
    profile(scripts, count, count, (struct cluster_settings){.remeasures = true});
}

static void assert_found(const struct scripted *script, struct speed speed, size_t n_trials) {
    assert_true(script->found.read_bytes_per_s == speed.read_bytes_per_s);
    assert_true(script->found.multiplies_per_s == speed.multiplies_per_s);
    assert_true(script->found.contention == speed.contention);
    assert_int_equal(script->n_trials, n_trials);
}

static void like_devices_that_agree_are_tried_once(void **state) {
    (void)state;
    struct scripted pair[] = {{.kind = "a"}, {.kind = "a"}};
    profile_strangers(pair, 2);
    assert_found(&pair[0], full, 1);
    assert_found(&pair[1], full, 1);
}

static void a_slow_spell_is_waited_out(void **state) {
    (void)state;
    struct scripted pair[] = {{"a", 6, .slow = half}, {.kind = "a"}};
    profile_strangers(pair, 2);
    assert_found(&pair[0], full, 7);
    assert_found(&pair[1], full, 1);
}

static void the_wait_has_an_end(void **state) {
    (void)state;
    struct scripted pair[] = {{"a", ALWAYS, .slow = half}, {.kind = "a"}};
    profile_strangers(pair, 2);
    assert_found(&pair[0], half, 11);
}

static void a_slow_moment_is_not_taken_for_the_pace_of_a_busy_twin(void **state) {
    (void)state;
    struct scripted pair[] = {{"a", 5, .slow = half}, {"a", ALWAYS, .slow = sharing}};
    profile_strangers(pair, 2);
    assert_found(&pair[0], full, 6);
    assert_found(&pair[1], sharing, 3);
}

static void a_device_without_a_like_is_tried_twice(void **state) {
    (void)state;
    struct scripted pair[] = {{"a", 1, .slow = half}, {"b", ALWAYS, .slow = half}};
    profile_strangers(pair, 2);
    assert_found(&pair[0], full, 2);
    assert_found(&pair[1], half, 2);
}

static void a_known_device_is_held_against_its_own_past(void **state) {
    (void)state;
    profile_strangers((struct scripted[]){{.kind = "a"}, {"a", ALWAYS, .slow = half}}, 2);
    struct scripted pair[] = {{"a", 3, .slow = half}, {"a", ALWAYS, .slow = half}};
    profile(pair, 2, 2, (struct cluster_settings){0});
    assert_found(&pair[0], full, 4);
    assert_found(&pair[1], half, 1);
}

static void many_slow_devices_get_two_more_trials_each(void **state) {
    (void)state;
    struct scripted all[MAX_DEVICES] = {{.kind = "a"}};
    for (size_t i = 1; i < COUNT_OF(all); i++)
        all[i] = (struct scripted){"a", ALWAYS, .slow = half};
    profile_strangers(all, COUNT_OF(all));
    for (size_t i = 1; i < COUNT_OF(all); i++)
        assert_found(&all[i], half, 3);
}

static void a_start_with_nothing_to_choose_waits_little(void **state) {
    (void)state;
    struct scripted all[] = {{"a", ALWAYS, .slow = half}, {.kind = "a"}, {.kind = "b"}};
    profile(all, COUNT_OF(all), 1, (struct cluster_settings){.remeasures = true});
    assert_found(&all[0], half, 3);
    assert_found(&all[2], full, 1);
}

static void a_device_that_is_not_listed_is_not_waited_for(void **state) {
    (void)state;
    struct scripted all[] = {{.kind = "a"}, {.kind = "a"}, {"a", ALWAYS, .slow = half}};
    profile(all, COUNT_OF(all), 2, (struct cluster_settings){.remeasures = true});
    assert_found(&all[2], half, 3);
}

static void only_shares_to_choose_and_predictions_are_worth_a_wait(void **state) {
    (void)state;
    const struct {
        struct cluster_settings settings;
        size_t n_listed, n_trials;
    } cases[] = {
        {{.shares = (const double[]){1, 1}, .n_shares = 2}, 2, 3},
        {{.speed_use = SPEEDS_TO_PACE}, 1, 3},
        {{.speed_use = SPEEDS_TO_PREDICT}, 1, 11},
        {{.mode = SPLIT_AUTO}, 1, 11},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct scripted pair[] = {{"a", ALWAYS, .slow = half}, {.kind = "a"}};
        struct cluster_settings settings = cases[i].settings;
        settings.remeasures = true;
        profile(pair, 2, cases[i].n_listed, settings);
        assert_found(&pair[0], half, cases[i].n_trials);
    }
}

static void a_device_that_has_slowed_for_good_is_waited_for_once(void **state) {
    (void)state;
    profile_strangers((struct scripted[]){{.kind = "a"}, {.kind = "a"}}, 2);
    for (int start = 0; start < 2; start++) {
        struct scripted pair[] = {{"a", ALWAYS, .slow = half}, {.kind = "a"}};
        profile(pair, 2, 2, (struct cluster_settings){0});
        assert_found(&pair[0], half, start == 0 ? 11 : 1);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(like_devices_that_agree_are_tried_once),
        cmocka_unit_test(a_slow_spell_is_waited_out),
        cmocka_unit_test(the_wait_has_an_end),
        cmocka_unit_test(a_slow_moment_is_not_taken_for_the_pace_of_a_busy_twin),
        cmocka_unit_test(a_device_without_a_like_is_tried_twice),
        cmocka_unit_test(a_known_device_is_held_against_its_own_past),
        cmocka_unit_test(many_slow_devices_get_two_more_trials_each),
        cmocka_unit_test(a_start_with_nothing_to_choose_waits_little),
        cmocka_unit_test(a_device_that_is_not_listed_is_not_waited_for),
        cmocka_unit_test(only_shares_to_choose_and_predictions_are_worth_a_wait),
        cmocka_unit_test(a_device_that_has_slowed_for_good_is_waited_for_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
