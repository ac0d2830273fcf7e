/* Announcements' tags, and the choice of one endpoint for each announced worker. */
#include <net/if.h>
#include <sodium.h>
#include <stdio.h>

#include "kernels/numbers.h"
#include "master/cluster/discovery/choice.h"
#include "tests/unit/unit.h"

struct pair {
    struct keys master, worker;
};

static struct pair new_pair(void) {
    struct pair pair;
    assert_true(sodium_init() >= 0);
    crypto_box_keypair(pair.worker.peer, pair.master.secret);
    crypto_box_keypair(pair.master.peer, pair.worker.secret);
    return pair;
}

static struct announcement new_worker(const struct pair *pair) {
    struct announcement announcement = {0};
    struct error err;
    assert_true(announcement_sign(&announcement, &pair->worker, &err));
    return announcement;
}

static struct dns_sd_sighting seen(struct announcement announcement, const char *address) {
    struct dns_sd_sighting sighting = {
        .announcement = announcement, .port = 7, .interface = if_nametoindex("lo")};
    snprintf(sighting.address, sizeof sighting.address, "%s", address);
    return sighting;
}

static void assert_chosen(const struct choice *choice, const char *expected) {
    struct buffer text = {0};
    for (size_t i = 0; i < BUFFER_COUNT(&choice->workers, struct found_worker); i++)
        buffer_printf(
            &text, "%s%s", i ? " " : "",
            endpoint_name(&BUFFER_ITEMS(&choice->workers, struct found_worker)[i].endpoint).text);
    assert_string_equal(buffer_text(&text), expected);
    buffer_free(&text);
}

static void a_tag_fits_one_pair_and_one_id(void **state) {
    (void)state;
    const struct pair ours = new_pair(), theirs = new_pair();
    struct announcement first = new_worker(&ours);
    const struct announcement second = new_worker(&ours);
    assert_true(announcement_matches(&first, &ours.master));
    assert_false(announcement_matches(&first, &theirs.master));
    assert_string_not_equal(first.tag, second.tag);
    memcpy(first.id, second.id, sizeof first.id);
    assert_false(announcement_matches(&first, &ours.master));
    assert_false(announcement_matches(&(struct announcement){0}, &ours.master));
}

static void a_worker_is_listed_once_at_its_best_address_and_keeps_it(void **state) {
    (void)state;
    const struct pair pair = new_pair();
    const struct announcement worker = new_worker(&pair);
    const struct dns_sd_sighting sightings[] = {seen(worker, "fe80::1"), seen(worker, "fd00::1"),
                                                seen(worker, "10.0.0.1")};
    struct choice choice = {0};
    choice_update(&choice, sightings, 1, &pair.master, 0.1);
    assert_true(choice.expects_more);
    assert_chosen(&choice, "");
    choice_update(&choice, sightings, 3, &pair.master, 1);
    assert_false(choice.expects_more);
    assert_chosen(&choice, "10.0.0.1:7");
    choice_update(&choice, sightings, 2, &pair.master, 2);
    assert_chosen(&choice, "[fd00::1]:7");
    choice_update(&choice, sightings, 3, &pair.master, 3);
    assert_chosen(&choice, "[fd00::1]:7");
    choice_update(&choice, sightings, 1, &pair.master, 4);
    assert_chosen(&choice, "[fe80::1%lo]:7");
    buffer_free(&choice.workers);
}

static void foreign_repeated_and_unusable_announcements_are_left_out(void **state) {
    (void)state;
    const struct pair ours = new_pair(), theirs = new_pair();
    const struct announcement foreign = new_worker(&theirs);
    struct announcement named = new_worker(&ours);
    snprintf(named.address, sizeof named.address, "example.org");
    const struct dns_sd_sighting sightings[] = {seen(new_worker(&ours), "10.0.0.10"),
                                                seen(new_worker(&ours), "10.0.0.9"),
                                                seen(new_worker(&ours), "10.0.0.9"),
                                                seen(new_worker(&ours), "127.0.0.1"),
                                                seen(new_worker(&ours), "0.0.0.0"),
                                                seen(new_worker(&ours), "::ffff:127.0.0.1"),
                                                seen(new_worker(&ours), "224.0.0.1"),
                                                seen(named, "10.0.0.2"),
                                                seen(foreign, "10.0.0.3"),
                                                seen(foreign, "fd00::3")};
    struct choice choice = {0};
    choice_update(&choice, sightings, COUNT_OF(sightings), &ours.master, 1);
    assert_chosen(&choice, "10.0.0.9:7 10.0.0.10:7");
    assert_int_equal(choice.n_foreign, 1);
    buffer_free(&choice.workers);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_tag_fits_one_pair_and_one_id),
        cmocka_unit_test(a_worker_is_listed_once_at_its_best_address_and_keeps_it),
        cmocka_unit_test(foreign_repeated_and_unusable_announcements_are_left_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
