#include "tests/unit/unit.h"

#include "engine/base/buffer.h"
#include "engine/base/units.h"

static void context_goes_in_front_of_the_cause(void **state) {
    (void)state;
    struct error err;
    error_set(&err, "no such %s", "file");
    error_prefix(&err, "opening %s", "a.gguf");
    assert_string_equal(err.message, "opening a.gguf: no such file");
}

static void a_buffer_grows_and_stays_terminated(void **state) {
    (void)state;
    struct buffer text = {0};
    assert_string_equal(buffer_text(&text), "");
    for (int i = 0; i < 1000; i++)
        buffer_printf(&text, "%03d", i);
    assert_false(text.failed);
    assert_int_equal(strlen(buffer_text(&text)), 3000);
    assert_string_equal(buffer_text(&text) + 2994, "998999");
    buffer_free(&text);
}

static void sizes_take_units_and_default_to_mebibytes(void **state) {
    (void)state;
    struct error err;
    uint64_t bytes;
    assert_ok(units_parse_size("512", &bytes, &err), err);
    assert_int_equal(bytes, 512 << 20);
    assert_ok(units_parse_size("1.5 GiB", &bytes, &err), err);
    assert_int_equal(bytes, 3 << 29);
    assert_ok(units_parse_size("8g", &bytes, &err), err);
    assert_int_equal(bytes, 8ULL << 30);
    assert_refused(units_parse_size("-1G", &bytes, &err), err, "-1G");
    assert_refused(units_parse_size("8 apples", &bytes, &err), err, "8G or 512M");
    assert_string_equal(units_size(3 << 29).text, "1.50 GiB");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(context_goes_in_front_of_the_cause),
        cmocka_unit_test(a_buffer_grows_and_stays_terminated),
        cmocka_unit_test(sizes_take_units_and_default_to_mebibytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
