/* The choice of who gives each strip, and what a worker gives to and takes from a peer. */
#define _XOPEN_SOURCE 700 /* NOLINT: for nftw */
#include <ftw.h>
#include <stdio.h>

#include "kernels/numbers.h"
#include "master/cluster/load/copy_plan.h"
#include "proto/hashes.h"
#include "tests/unit/unit.h"
#include "worker/strip_flows.h"

enum { N_STRIPS = 40, STRIPS_EACH = 2, N_PARTIES = 4, MASTER = N_PARTIES };

/* Parties 0 and 1 may hold all, and the strips are for `n_takers` of the others in turn. */
static void assert_shares(double first_rate, double second_rate, uint32_t n_takers,
                          uint64_t other_bytes, const int expected[3]) {
    uint8_t all[N_STRIPS];
    memset(all, 1, sizeof all);
    const struct copy_party parties[N_PARTIES] = {
        {.bytes_per_s = first_rate ? first_rate : 1, .is_held = first_rate ? all : NULL},
        {.bytes_per_s = second_rate ? second_rate : 1, .is_held = second_rate ? all : NULL},
        {.bytes_per_s = 1},
        {.bytes_per_s = 1}};
    struct lacking_strip strips[N_STRIPS];
    for (uint32_t i = 0; i < N_STRIPS; i++)
        strips[i] = (struct lacking_strip){
            .taker = 2 + i * n_takers / N_STRIPS, .bytes = 1, .weight = i / STRIPS_EACH};
    assert_true(copy_plan(parties, N_PARTIES, other_bytes, strips, N_STRIPS, &(struct error){""}));
    int given[MASTER + 1] = {0};
    for (size_t i = 0; i < N_STRIPS; i++) {
        given[min_size(strips[i].giver, MASTER)]++;
        assert_int_equal(strips[i].giver == GIVER_MASTER, strips[i ^ 1].giver == GIVER_MASTER);
    }
    assert_memory_equal(((int[]){given[0], given[1], given[MASTER]}), expected, sizeof(int[3]));
}

static void the_busiest_link_gets_as_little_as_it_can(void **state) {
    (void)state;
    assert_shares(0, 0, 1, 0, (int[]){0, 0, 40});
    assert_shares(1, 0, 1, 0, (int[]){40, 0, 0}); /* the taker's own link is the limit */
    assert_shares(1, 1, 2, 0, (int[]){20, 20, 0});
    assert_shares(1, 0, 2, 0, (int[]){20, 0, 20});
    assert_shares(1, 0, 2, 20, (int[]){30, 0, 10});
    assert_shares(0.25, 0, 1, 0, (int[]){10, 0, 30});
}

enum { PEER = 3, STRIP_BYTES = 1 << 20, MAX_QUEUED = 16 };

/* One end of a link in memory. */
struct end {
    struct peers peers;
    struct end *other;
    struct buffer queue[MAX_QUEUED];
    size_t n_queued, n_received;
    char folder[32];
    struct strip_cache *cache;
    struct strip_flows flows;
};

static bool send_across(struct peers *peers, uint32_t peer, const void *bytes, size_t size) {
    struct end *other = ((struct end *)peers)->other;
    assert_int_equal(peer, PEER);
    assert_true(other->n_queued < MAX_QUEUED);
    buffer_append(&other->queue[other->n_queued++], bytes, size);
    return true;
}

static enum arrival receive_here(struct peers *peers, uint32_t peer, struct buffer *message) {
    struct end *end = (struct end *)peers;
    assert_int_equal(peer, PEER);
    if (end->n_received == end->n_queued)
        return NOT_YET;
    const struct buffer *oldest = &end->queue[end->n_received++];
    buffer_truncate(message, 0);
    buffer_append(message, oldest->data, oldest->size);
    return ARRIVED;
}

static void open_end(struct end *end, struct end *other) {
    static const struct peers_ops ops = {.send = send_across, .receive = receive_here};
    *end = (struct end){.peers.ops = &ops, .other = other, .folder = "/tmp/shoal-copy-XXXXXX"};
    assert_non_null(mkdtemp(end->folder));
    end->flows.cache = end->cache = strip_cache_new(end->folder, 1 << 30, &(struct error){""});
    assert_non_null(end->cache);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void close_end(struct end *end) {
    for (size_t i = 0; i < MAX_QUEUED; i++)
        buffer_free(&end->queue[i]);
    flows_clear(&end->flows);
    strip_cache_free(end->cache);
    assert_int_equal(nftw(end->folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static bool advance(struct end *end) {
    bool has_moved = false;
    while (flows_advance(&end->flows, &end->peers))
        has_moved = true;
    return has_moved;
}

static void a_peer_gets_only_what_is_listed_and_is_believed_only_by_the_hash(void **state) {
    (void)state;
    enum { N_HELD = 8, N_LISTED = 7, N_SOUND = 5 };
    static char bytes[STRIP_BYTES];
    struct end giver, taker;
    struct listed_strip strips[N_HELD];
    struct error err;
    open_end(&giver, &taker);
    open_end(&taker, &giver);
    for (int i = 0; i < N_HELD; i++) {
        memset(bytes, i, sizeof bytes);
        strips[i] = (struct listed_strip){
            .peer = PEER, .bytes = STRIP_BYTES, .hash = hash_of(bytes, sizeof bytes)};
        if (i == N_SOUND)
            bytes[99] = 0; /* under a checksum that fits */
        assert_true(strip_cache_put(giver.cache, &strips[i].hash, bytes, sizeof bytes,
                                    (struct timespec){0}, &err));
    }
    assert_true(flows_add(&giver.flows, strips, N_LISTED, false, &err));
    assert_true(flows_add(&taker.flows, strips, N_HELD, true, &err));

    advance(&giver);
    assert_int_equal(taker.n_queued, 4); /* the window */
    while (advance(&taker))
        advance(&giver);
    assert_int_equal(giver.flows.given_bytes, N_LISTED * STRIP_BYTES);
    assert_false(flows_are_taking(&taker.flows));
    for (int i = 0; i < N_HELD; i++)
        assert_int_equal(strip_cache_touch(taker.cache, &strips[i].hash), i < N_SOUND);
    close_end(&giver);
    close_end(&taker);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_busiest_link_gets_as_little_as_it_can),
        cmocka_unit_test(a_peer_gets_only_what_is_listed_and_is_believed_only_by_the_hash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
