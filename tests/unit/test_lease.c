/* When a worker's leases end. */
#include "engine/base/clock.h"
#include "tests/unit/unit.h"
#include "worker/lease.h"

static void test_a_silent_lease_lasts_half_a_minute_from_its_latest_request(void **state) {
    (void)state;
    struct lease lease = {.id = 7, .renewed_at = -100, .held_bytes = 1};
    struct lease_table table = {.items = {&lease}, .count = 1};
    assert_false(leases_contest(&table, 0));
    assert_true(lease_expiry(&lease) == -70);
    const double before = clock_seconds();
    assert_ptr_equal(leases_renew(&table, 7), &lease);
    assert_true(lease_expiry(&lease) >= before + 30);
}

static void test_a_disconnected_lease_gives_way_unless_its_master_returns(void **state) {
    (void)state;
    struct lease lease = {.device = 1, .renewed_at = 100, .disconnected_at = 102, .held_bytes = 1};
    struct lease_table table = {.items = {&lease}, .count = 1};
    assert_false(leases_contest(&table, 0));
    assert_true(lease_expiry(&lease) == 107);
    assert_true(leases_contest(&table, 1));
    assert_true(lease_expiry(&lease) == 103);
    lease_note_route(&lease, &(struct route){.size = 1});
    assert_true(lease_expiry(&lease) == 130);
    lease.disconnected_at = 110;
    assert_true(lease_expiry(&lease) == 115);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_silent_lease_lasts_half_a_minute_from_its_latest_request),
        cmocka_unit_test(test_a_disconnected_lease_gives_way_unless_its_master_returns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
