#include "tests/unit/unit.h"

#include <poll.h>
#include <unistd.h>

#include "proto/mesh.h"

/* Two meshes that know each other as peers 0 and 1. */
struct pair {
    struct mesh *meshes[2];
    struct address addresses[2];
};

static int make_pair(void **state) {
    struct pair *pair = *state = calloc(1, sizeof *pair);
    struct error err;
    for (size_t i = 0; i < 2; i++)
        assert_ok((pair->meshes[i] = mesh_new(&err)), err);
    return 0;
}

static int free_pair(void **state) {
    struct pair *pair = *state;
    mesh_free(pair->meshes[0]);
    mesh_free(pair->meshes[1]);
    free(pair);
    return 0;
}

static void await(struct mesh *mesh, const uint32_t *peers, size_t count) {
    struct buffer descriptors = {0};
    mesh_peers(mesh)->ops->watch(mesh_peers(mesh), peers, count, &descriptors);
    assert_true(poll(BUFFER_ITEMS(&descriptors, struct pollfd),
                     BUFFER_COUNT(&descriptors, struct pollfd), 30000) > 0);
    buffer_free(&descriptors);
}

static void listen_both(struct pair *pair) {
    struct error err;
    struct address any;
    uint16_t port;
    assert_ok(address_parse("127.0.0.1", &any, &err), err);
    any = address_with_port(&any, 0);
    for (size_t i = 0; i < 2; i++) {
        assert_ok(mesh_listen(pair->meshes[i], &any, &port, &err), err);
        pair->addresses[i] = address_with_port(&any, port);
    }
}

struct terms {
    bool dials[2], has_other_key, is_read_ahead;
    double silence_s;
};

static void invite(struct pair *pair, uint32_t end, struct terms terms) {
    struct error err;
    struct peer_invitation invitation = {.peer = 1 - end,
                                         .key = {7, terms.has_other_key ? (uint8_t)end : 0},
                                         .leads = end == 0,
                                         .is_read_ahead = terms.is_read_ahead};
    if (terms.dials[end])
        invitation.address = pair->addresses[1 - end];
    assert_ok(mesh_connect(pair->meshes[end], &invitation, 1,
                           terms.silence_s > 0 ? terms.silence_s : 30, &err),
              err);
}

static struct link_status settled_status(struct mesh *mesh) {
    struct buffer statuses = {0};
    while (mesh_is_connecting(mesh))
        await(mesh, NULL, 0);
    mesh_describe(mesh, &statuses);
    assert_int_equal(statuses.size, sizeof(struct link_status));
    const struct link_status status = *BUFFER_ITEMS(&statuses, struct link_status);
    buffer_free(&statuses);
    return status;
}

static void connect_both(struct pair *pair, struct terms terms) {
    invite(pair, 0, terms);
    invite(pair, 1, terms);
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(settled_status(pair->meshes[i]).is_up, !terms.has_other_key);
}

static enum arrival receive(struct mesh *mesh, uint32_t peer, struct buffer *message) {
    enum arrival arrival;
    while ((arrival = mesh_peers(mesh)->ops->receive(mesh_peers(mesh), peer, message)) == NOT_YET)
        await(mesh, &peer, 1);
    return arrival;
}

static void assert_messages_pass(struct pair *pair) {
    static const size_t sizes[] = {1, 32 << 10, (32 << 10) + 1, 9 << 20, 5};
    unsigned char *bytes = malloc(sizes[3] + 8);
    struct buffer message = {0};
    randombytes_buf_deterministic(bytes, sizes[3] + 8, (unsigned char[randombytes_SEEDBYTES]){0});
    for (uint32_t end = 0; end < 2; end++)
        for (size_t i = 0; i < 5; i++) {
            struct peers *peers = mesh_peers(pair->meshes[end]);
            assert_true(peers->ops->send(peers, 1 - end, bytes + i + end, sizes[i]));
        }
    for (uint32_t end = 0; end < 2; end++)
        for (size_t i = 0; i < 5; i++) {
            assert_int_equal(receive(pair->meshes[1 - end], end, &message), ARRIVED);
            assert_int_equal(message.size, sizes[i]);
            assert_true(memcmp(message.data, bytes + i + end, sizes[i]) == 0);
        }
    buffer_free(&message);
    free(bytes);
}

static void a_link_carries_messages_in_order_whichever_end_can_dial(void **state) {
    for (unsigned dials = 1; dials <= 3; dials++) {
        listen_both(*state);
        connect_both(*state,
                     (struct terms){.dials = {dials & 1, dials & 2}, .is_read_ahead = dials == 2});
        assert_messages_pass(*state);
    }
}

static void ends_with_different_keys_get_no_link(void **state) {
    struct pair *pair = *state;
    listen_both(pair);
    connect_both(pair, (struct terms){.dials = {true}, .has_other_key = true, .silence_s = 0.3});
    struct peers *peers = mesh_peers(pair->meshes[0]);
    assert_false(peers->ops->send(peers, 1, "x", 1));
    assert_non_null(strstr(settled_status(pair->meshes[0]).cause, "127.0.0.1"));
}

static int dial(const struct address *address) {
    const int made = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(made, (const struct sockaddr *)&address->socket, address->size) == 0)
        return made;
    close(made);
    return -1;
}

static void strangers_do_not_keep_a_peer_out_and_the_port_closes_afterwards(void **state) {
    struct pair *pair = *state;
    int strangers[60];
    listen_both(pair);
    for (size_t i = 0; i < 60; i++) {
        strangers[i] = dial(&pair->addresses[1]);
        assert_int_equal(write(strangers[i], (char[64]){0}, i), i);
    }
    connect_both(pair, (struct terms){.dials = {true}});
    assert_messages_pass(pair);
    for (size_t i = 0; i < 60; i++) {
        assert_true(read(strangers[i], &(char){0}, 1) <= 0);
        close(strangers[i]);
    }
    assert_int_equal(dial(&pair->addresses[1]), -1);
}

static void a_dialer_says_only_hello_to_what_is_no_peer(void **state) {
    struct pair *pair = *state;
    const int server = socket(AF_INET, SOCK_STREAM, 0);
    struct address *address = &pair->addresses[0];
    listen_both(pair);
    *address = address_with_port(address, 0);
    assert_int_equal(bind(server, (struct sockaddr *)&address->socket, address->size), 0);
    assert_int_equal(listen(server, 1), 0);
    getsockname(server, (struct sockaddr *)&address->socket, &address->size);
    invite(pair, 1, (struct terms){.dials = {false, true}, .silence_s = 0.5});
    const int connection = accept(server, NULL, NULL);
    char heard[200] = "HTTP/1.1 400 Bad Request, and enough more for a hello";
    assert_int_equal(write(connection, heard, 50), 50);
    assert_int_equal(recv(connection, heard, sizeof heard, MSG_WAITALL), 16 + PEER_HEADER_BYTES);
    assert_false(settled_status(pair->meshes[1]).is_up);
    close(connection);
    close(server);
}

static void what_came_before_a_break_is_still_given(void **state) {
    struct pair *pair = *state;
    struct buffer message = {0};
    listen_both(pair);
    connect_both(pair, (struct terms){.dials = {true, true}});
    struct peers *peers = mesh_peers(pair->meshes[0]);
    assert_true(peers->ops->send(peers, 1, "last", 4));
    mesh_free(pair->meshes[0]);
    pair->meshes[0] = NULL;
    assert_int_equal(receive(pair->meshes[1], 0, &message), ARRIVED);
    assert_string_equal(buffer_text(&message), "last");
    assert_int_equal(receive(pair->meshes[1], 0, &message), LINK_IS_DOWN);
    buffer_free(&message);
}

static void a_peer_that_sends_no_heartbeats_is_given_up(void **state) {
    struct pair *pair = *state;
    struct buffer message = {0};
    listen_both(pair);
    invite(pair, 0, (struct terms){.dials = {true}, .silence_s = 1000});
    invite(pair, 1, (struct terms){.silence_s = 0.5});
    assert_true(settled_status(pair->meshes[1]).is_up);
    assert_int_equal(receive(pair->meshes[1], 0, &message), LINK_IS_DOWN);
    assert_string_equal(settled_status(pair->meshes[1]).cause, "it went silent");
}

#define PAIR_TEST(name) cmocka_unit_test_setup_teardown(name, make_pair, free_pair)

int main(void) {
    const struct CMUnitTest tests[] = {
        PAIR_TEST(a_link_carries_messages_in_order_whichever_end_can_dial),
        PAIR_TEST(ends_with_different_keys_get_no_link),
        PAIR_TEST(strangers_do_not_keep_a_peer_out_and_the_port_closes_afterwards),
        PAIR_TEST(a_dialer_says_only_hello_to_what_is_no_peer),
        PAIR_TEST(what_came_before_a_break_is_still_given),
        PAIR_TEST(a_peer_that_sends_no_heartbeats_is_given_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
