#include "tests/unit/unit.h"

#include "engine/grammar/matcher.h"
#include "tests/random.h"

enum { N_MARKERS = 3, MAX_TEXT = 12 };

static bool matches(struct matcher *matcher, const char *text) {
    const uint32_t state = matcher_walk(matcher, matcher_start(matcher), text, strlen(text));
    return matcher_accepts(matcher, state);
}

static void draw_text(uint64_t *seed, char *text, size_t size, const char *letters) {
    for (size_t i = 0; i < size; i++)
        text[i] = letters[random_below(seed, strlen(letters))];
    text[size] = '\0';
}

/* Marker i must be followed by the digit i, and nothing else. */
static bool plain_search(const struct branch *markers, const char *text, bool may_lack_it) {
    for (size_t end = 1; end <= strlen(text); end++)
        for (size_t start = 0; start < end; start++)
            for (size_t i = 0; i < N_MARKERS; i++)
                if (strlen(markers[i].text) == end - start &&
                    memcmp(text + start, markers[i].text, end - start) == 0)
                    return text[end] == (char)('0' + i) && !text[end + 1];
    return may_lack_it;
}

static void markers_that_overlap_are_found_as_a_plain_search_finds_them(void **state) {
    (void)state;
    size_t n_found = 0;
    for (uint64_t trial = 0; trial < 300; trial++) {
        uint64_t seed = trial;
        const bool may_lack_it = trial % 2;
        struct grammar g;
        struct error err;
        grammar_init(&g);
        char texts[N_MARKERS][MAX_TEXT], text[MAX_TEXT];
        struct branch markers[N_MARKERS];
        for (size_t i = 0; i < N_MARKERS; i++) {
            draw_text(&seed, texts[i], 2 + random_below(&seed, 4), "ab");
            const uint8_t digit = (uint8_t)('0' + i);
            markers[i] = (struct branch){.text = texts[i], .then = grammar_byte(&g, digit, digit)};
        }
        assert_ok(grammar_finish(&g, grammar_until_any(&g, markers, N_MARKERS, may_lack_it), &err),
                  err);
        struct matcher *matcher = matcher_new(&g);
        for (int i = 0; i < 200; i++) {
            const size_t size = random_below(&seed, MAX_TEXT - 1);
            draw_text(&seed, text, size, "aaabbbc");
            draw_text(&seed, text + size, 1, "012a");
            assert_int_equal(matches(matcher, text), plain_search(markers, text, may_lack_it));
            n_found += plain_search(markers, text, false);
        }
        matcher_free(matcher);
        grammar_clear(&g);
    }
    assert_true(n_found > 1000);
}

static void a_long_chain_of_rules_that_are_defined_late_can_end(void **state) {
    (void)state;
    struct grammar g;
    struct error err;
    grammar_init(&g);
    const uint32_t root = grammar_declare(&g);
    uint32_t last = root;
    for (int i = 0; i < 1000; i++) {
        const uint32_t next = grammar_declare(&g);
        grammar_define(&g, last, SEQUENCE(&g, grammar_text(&g, "a"), next));
        last = next;
    }
    assert_refused(grammar_finish(&g, root, &err), err, "no answer can satisfy it");
    grammar_define(&g, last, RULE_EMPTY);
    assert_ok(grammar_finish(&g, root, &err), err);
    grammar_clear(&g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(markers_that_overlap_are_found_as_a_plain_search_finds_them),
        cmocka_unit_test(a_long_chain_of_rules_that_are_defined_late_can_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
