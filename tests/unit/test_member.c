/* A member's states, under the events of a cluster's life. */
#include "master/cluster/membership/member.h"
#include "tests/random.h"
#include "tests/unit/unit.h"

static enum member_state after(struct member *member, enum member_event event, double now) {
    member_handle(member, event, now);
    return member->state;
}

static void come_back(struct member *member, double now) {
    assert_int_equal(after(member, MEMBER_TICK, now), MEMBER_ABSENT);
    assert_int_equal(after(member, MEMBER_RECONNECTED, now), MEMBER_RETURNING);
    assert_int_equal(after(member, MEMBER_ADMITTED, now), MEMBER_ACTIVE);
}

static struct member lost_three_times(void) {
    struct member member = {0};
    for (int i = 0; i < 2; i++) {
        assert_int_equal(after(&member, MEMBER_LOST, 0), MEMBER_ABSENT);
        come_back(&member, 0);
    }
    assert_int_equal(after(&member, MEMBER_LOST, 0), MEMBER_QUARANTINED);
    return member;
}

static void each_quarantine_is_twice_as_long_until_a_request_gets_on(void **state) {
    (void)state;
    struct member member = lost_three_times();
    assert_int_equal(after(&member, MEMBER_TICK, 59), MEMBER_QUARANTINED);
    assert_true(!member_may_return(&member, 59) && member_may_return(&member, 61));
    come_back(&member, 60);
    member_handle(&member, MEMBER_LOST, 100);
    assert_int_equal(after(&member, MEMBER_TICK, 219), MEMBER_QUARANTINED);
    come_back(&member, 220);
    member_handle(&member, MEMBER_PROGRESSED, 220);
    assert_int_equal(after(&member, MEMBER_LOST, 221), MEMBER_ABSENT);
}

static void a_node_that_is_needed_is_tried_at_once_but_a_suspect_is_not(void **state) {
    (void)state;
    struct member member = lost_three_times(), suspect = {0};
    assert_int_equal(after(&member, MEMBER_NEEDED, 1), MEMBER_ABSENT);
    assert_int_equal(after(&suspect, MEMBER_GAVE_NAN, 0), MEMBER_SUSPECT);
    assert_int_equal(after(&suspect, MEMBER_NEEDED, 1), MEMBER_SUSPECT);
}

static void a_suspect_that_is_lost_serves_its_time_unless_the_nan_is_explained(void **state) {
    (void)state;
    struct member member = {0};
    member_handle(&member, MEMBER_GAVE_NAN, 0);
    assert_int_equal(after(&member, MEMBER_LOST, 1), MEMBER_QUARANTINED);
    assert_int_equal(after(&member, MEMBER_TICK, 59), MEMBER_QUARANTINED);
    assert_int_equal(after(&member, MEMBER_NAN_EXPLAINED, 59), MEMBER_ABSENT);
    assert_int_equal(member.n_quarantines, 0);
}

static void a_retired_device_never_returns(void **state) {
    (void)state;
    struct member member = {0};
    member_handle(&member, MEMBER_BROKE, 0);
    for (int event = MEMBER_LOST; event <= MEMBER_PROGRESSED; event++)
        assert_int_equal(after(&member, event, 1e9), MEMBER_RETIRED);
    assert_false(member_may_return(&member, 1e12));
}

/* The longest quarantine is 64 minutes. */
static void whatever_has_happened_a_sound_worker_is_back_within_that(void **state) {
    (void)state;
    static const enum member_event events[] = {MEMBER_LOST,   MEMBER_GAVE_NAN, MEMBER_NEEDED,
                                               MEMBER_RESTED, MEMBER_TICK,     MEMBER_PROGRESSED};
    for (uint64_t run = 0; run < 500; run++) {
        struct member member = {0};
        uint64_t seed = run;
        double now = 0;
        for (int i = 0; i <= 40; i++) {
            const enum member_event event = i < 40 ? events[random_below(&seed, 6)] : MEMBER_TICK;
            now += i < 40 ? (double)random_below(&seed, 100) : 64 * 60;
            if (event != MEMBER_LOST || member.state != MEMBER_QUARANTINED)
                member_handle(&member, event, now);
            if (member.state == MEMBER_ABSENT)
                member_handle(&member, MEMBER_RECONNECTED, now);
            if (member.state == MEMBER_RETURNING)
                member_handle(&member, MEMBER_ADMITTED, now);
        }
        assert_int_equal(member.state, MEMBER_ACTIVE);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_quarantine_is_twice_as_long_until_a_request_gets_on),
        cmocka_unit_test(a_node_that_is_needed_is_tried_at_once_but_a_suspect_is_not),
        cmocka_unit_test(a_suspect_that_is_lost_serves_its_time_unless_the_nan_is_explained),
        cmocka_unit_test(a_retired_device_never_returns),
        cmocka_unit_test(whatever_has_happened_a_sound_worker_is_back_within_that),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
