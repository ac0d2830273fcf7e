#include "tests/unit/unit.h"

#include "kernels/narrow.h"
#include "tests/random.h"

static float rounded(float value) {
    narrow_round(&value, 1, &value);
    return value;
}

static void every_finite_pattern_has_its_value_and_comes_back(void **state) {
    (void)state;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        const int exponent = (int)(bits >> 9 & 63);
        if (exponent == 0 || exponent == 63)
            continue;
        float value;
        narrow_unpack(&(uint16_t){bits}, 1, &value);
        assert_true(value ==
                    ldexp(1 + (bits & 511) / 512.0, exponent - 31) * (bits >> 15 ? -1 : 1));
        uint16_t back;
        narrow_pack(&value, 1, &back);
        assert_int_equal(back, bits);
    }
}

static void values_go_to_the_nearest_and_ties_to_the_even(void **state) {
    (void)state;
    enum { COUNT = 1003 };
    float values[COUNT], at_once[COUNT], by_wire[COUNT];
    char wire[1 + COUNT * NARROW_BYTES];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++)
        values[i] = ldexpf(random_float(&seed), (int)random_below(&seed, 40) - 10);
    narrow_round(values, COUNT, at_once);
    narrow_pack(values, COUNT, wire + 1);
    narrow_unpack(wire + 1, COUNT, by_wire);
    assert_memory_equal(at_once, by_wire, sizeof by_wire);
    for (size_t i = 0; i < COUNT; i++)
        assert_true(fabsf(at_once[i] - values[i]) <= ldexpf(1, ilogbf(values[i]) - 10));
    assert_true(rounded(513.5F) == 514 && rounded(514.5F) == 514 && rounded(1023.5F) == 1024);
}

static void the_ends_of_the_range_are_zero_and_infinity(void **state) {
    (void)state;
    assert_true(rounded(0x1p-30F) == 0x1p-30F && rounded(0x1p-31F) == 0 && rounded(1e-42F) == 0);
    assert_true(rounded(0x1.FFp31F) == 0x1.FFp31F && rounded(0x1p32F) == INFINITY);
    assert_true(rounded(-3e38F) == -INFINITY && rounded(INFINITY) == INFINITY);
    assert_true(isnan(rounded(float_from_bits(0x7F800001))));
    assert_true(isnan(rounded(float_from_bits(0xFFFFFFFF))));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_finite_pattern_has_its_value_and_comes_back),
        cmocka_unit_test(values_go_to_the_nearest_and_ties_to_the_even),
        cmocka_unit_test(the_ends_of_the_range_are_zero_and_infinity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
