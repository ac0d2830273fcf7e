#include "master/server/http/access.h"

#include <sodium.h>

#include "kernels/numbers.h"
#include "tests/unit/unit.h"

static void a_host_name_counts_by_who_could_own_it(void **state) {
    (void)state;
    enum kind { OWN, PRIVATE, FOREIGN };
    static const struct {
        const char *host;
        enum kind kind;
    } cases[] = {
        {"127.0.0.1:8080", OWN},
        {"192.168.1.20", OWN},
        {"[::ffff:127.0.0.1]:1", OWN},
        {"host.docker.internal:8080", OWN},
        {"listens.example", OWN},
        {"notlocalhost", PRIVATE},
        {"box.local:8080", PRIVATE},
        {"box.home.arpa.", PRIVATE},
        {"localhost.other.example", FOREIGN},
        {"127.0.0.1.other.example", FOREIGN},
        {"localhost:80.other.example", FOREIGN},
        {"[::1].other.example", FOREIGN},
        {"box.local.other.example", FOREIGN},
    };
    const struct access loopback = {.own_host = "listens.example"};
    const struct access network = {.own_host = "listens.example", .is_on_network = true};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(access_allows_host(&loopback, cases[i].host, false), cases[i].kind == OWN);
        assert_int_equal(access_allows_host(&loopback, cases[i].host, true), cases[i].kind == OWN);
        assert_int_equal(access_allows_host(&network, cases[i].host, true),
                         cases[i].kind != FOREIGN);
        assert_true(access_allows_host(&network, cases[i].host, false));
    }
}

static void equal_keys_have_one_number(void **state) {
    (void)state;
    struct access access = {0};
    struct error err;
    assert_int_equal(access_key_number(&access, "a"), 0);
    assert_ok(access_add_key_list(&access, "a, b", &err), err);
    assert_ok(access_add_key_file(&access, "a\n\xEF\xBB\xBF# a second file\nc", &err), err);
    assert_int_equal(access_key_number(&access, "Bearer a"), 1);
    assert_int_equal(access_key_number(&access, "b"), 2);
    assert_int_equal(access_key_number(&access, "c"), 4);
    assert_int_equal(access_key_number(&access, "d"), 0);
    access_clear(&access);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_host_name_counts_by_who_could_own_it),
        cmocka_unit_test(equal_keys_have_one_number),
    };
    return sodium_init() < 0 || cmocka_run_group_tests(tests, NULL, NULL);
}
