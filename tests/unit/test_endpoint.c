#include "tests/unit/unit.h"

#include "kernels/numbers.h"
#include "proto/endpoint.h"

static void assert_list_reads_as(const char *list, const char *expected) {
    struct error err;
    struct buffer endpoints = {0}, names = {0};
    assert_ok(endpoint_parse_list(list, &endpoints, &err), err);
    for (size_t i = 0; i < BUFFER_COUNT(&endpoints, struct endpoint); i++)
        buffer_printf(&names, "%s%s", i ? "|" : "",
                      endpoint_name(&BUFFER_ITEMS(&endpoints, struct endpoint)[i]).text);
    assert_string_equal(buffer_text(&names), expected);
    buffer_free(&endpoints);
    buffer_free(&names);
}

static void items_are_parted_by_commas_or_blanks(void **state) {
    (void)state;
    assert_list_reads_as("a:1,b:2", "a:1|b:2");
    assert_list_reads_as("a:1, b:2,", "a:1|b:2");
    assert_list_reads_as("a:1 b:2", "a:1|b:2");
    assert_list_reads_as(" ,a:1\r\n\tb:2\r\n", "a:1|b:2");
    assert_list_reads_as(" , ", "");
}

static void the_port_and_the_scheme_may_be_left_out(void **state) {
    (void)state;
    assert_list_reads_as("node-1.lan,10.0.0.7", "node-1.lan:50052|10.0.0.7:50052");
    assert_list_reads_as("tcp://a:1,TCP://b", "a:1|b:50052");
}

static void ipv6_needs_brackets_only_before_a_port(void **state) {
    (void)state;
    assert_list_reads_as("[::1]:7,[::1],::1", "[::1]:7|[::1]:50052|[::1]:50052");
    assert_list_reads_as("tcp://[fe80::2%eth0]:65535", "[fe80::2%eth0]:65535");
}

static void a_wrong_item_is_quoted_with_its_fault(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"a:1,b:0", "\"b:0\": the port must be"},
        {"a:65536", "the port must be"},
        {"a:18446744073709551617", "the port must be"},
        {"a:", "the port must be"},
        {"a:-1", "the port must be"},
        {"a:1;b:2", "the port must be"},
        {":50052", "the host is missing"},
        {"a:1,50053", "a number alone is not a host"},
        {"[::1", "brackets"},
        {"[::1]7", "brackets"},
        {"[1:2]:7", "not an IPv6 address"},
        {"http://a:1", "only tcp://"},
        {"me@a:1", "a host name has only"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct buffer endpoints = {0};
        assert_refused(endpoint_parse_list(cases[i][0], &endpoints, &err), err, cases[i][1]);
        buffer_free(&endpoints);
    }
}

static void an_overlong_name_is_refused_rather_than_cut(void **state) {
    (void)state;
    char name[1000] = "";
    memset(name, 'a', sizeof name - 1);
    struct error err;
    struct buffer endpoints = {0};
    assert_refused(endpoint_parse_list(name, &endpoints, &err), err, "too long");
}

static void addresses_become_urls_and_know_if_they_are_loopback(void **state) {
    (void)state;
    static const struct {
        const char *text, *url;
        bool is_loopback;
    } cases[] = {
        {"127.0.0.9:7", "tcp://127.0.0.9:7", true},
        {"[::1]:7", "tcp://[::1]:7", true},
        {"0.0.0.0", "tcp://0.0.0.0:50052", false},
        {"::", "tcp://[::]:50052", false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct endpoint endpoint;
        struct addresses addresses;
        assert_ok(endpoint_parse(cases[i].text, &endpoint, &err), err);
        assert_ok(endpoint_resolve(&endpoint, 30, &addresses, &err), err);
        assert_int_equal(addresses.count, 1);
        assert_string_equal(address_url(&addresses.items[0]).text, cases[i].url);
        assert_int_equal(address_is_loopback(&addresses.items[0]), cases[i].is_loopback);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(items_are_parted_by_commas_or_blanks),
        cmocka_unit_test(the_port_and_the_scheme_may_be_left_out),
        cmocka_unit_test(ipv6_needs_brackets_only_before_a_port),
        cmocka_unit_test(a_wrong_item_is_quoted_with_its_fault),
        cmocka_unit_test(an_overlong_name_is_refused_rather_than_cut),
        cmocka_unit_test(addresses_become_urls_and_know_if_they_are_loopback),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
