#include "engine/base/flags.h"

#include <stdlib.h>

#include "tests/unit/unit.h"

struct shared {
    uint32_t port;
    const char *key;
};

struct options {
    const char *model, *folder;
    bool json, is_plain;
    int32_t count;
    double temperature;
    uint64_t memory;
    uint32_t format;
    const char *nodes;
    struct shared shared;
};

static const struct flag own_rows[] = {
    {"-m, --model", "FILE", "the model", FLAG_TEXT(struct options, model), .required = true},
    {"--json", NULL, "print JSON", FLAG_SWITCH(struct options, json)},
    {"--no-colour", NULL, "print plainly", FLAG_SWITCH(struct options, is_plain)},
    {"-n, --n-predict", "N", "how many", FLAG_INT(struct options, count, -1, INT32_MAX)},
    {"--temp", "X", "how hot", FLAG_DOUBLE(struct options, temperature, 0, 2)},
    {"--mem", "SIZE", "how much", FLAG_SIZE(struct options, memory)},
    {"-o", "md|json|jsonl", "the format", FLAG_CHOICE(struct options, format)},
    {"--nodes", "A,...", "the nodes", FLAG_LIST(struct options, nodes)},
    {"-fa", "[on|off]", NULL, FLAG_IGNORED},
    {NULL, "DIR", "a folder", FLAG_TEXT(struct options, folder)},
    {0},
};
static const struct flag shared_rows[] = {
    {"--port", "N", "the port", FLAG_UINT(struct shared, port, 0, 65535), .initial = "50052"},
    {"--key", "FILE", "the key", FLAG_TEXT(struct shared, key), .environment = "TEST_FLAGS_KEY"},
    {0},
};
static const struct flag_group groups[] = {
    {"Options", own_rows, 0},
    {"Shared", shared_rows, offsetof(struct options, shared)},
    {0},
};
static const struct flags_usage usage = {.program = "tool",
                                         .synopsis = "-m FILE",
                                         .description = "Does it.",
                                         .groups = groups,
                                         .examples = "tool -m a"};

static struct buffer warnings;

#define PARSE(options, err, ...) \
    (flags_parse(&usage, (char *[]){__VA_ARGS__, NULL}, options, &warnings, err) == FLAGS_OK)

static void every_kind_of_value_reaches_its_field(void **state) {
    (void)state;
    struct options options = {0};
    struct error err;
    assert_ok(PARSE(&options, &err, "--model=a=b", "--json", "--no-colour", "--n_predict", "-1",
                    "--temp", "0.5", "--mem=2G", "-o", "jsonl", "--port", "0", "--", "-odd"),
              err);
    assert_string_equal(options.model, "a=b");
    assert_true(options.json && options.is_plain && options.temperature == 0.5);
    assert_int_equal(options.count, -1);
    assert_int_equal(options.memory, 2ULL << 30);
    assert_int_equal(options.format, 2);
    assert_int_equal(options.shared.port, 0);
    assert_string_equal(options.folder, "-odd");
}

static void a_flag_beats_the_environment_and_the_default(void **state) {
    (void)state;
    struct options options = {0};
    struct error err;
    setenv("TEST_FLAGS_KEY", "inherited", 1);
    assert_ok(PARSE(&options, &err, "-m", "a"), err);
    assert_string_equal(options.shared.key, "inherited");
    assert_int_equal(options.shared.port, 50052);
    assert_ok(PARSE(&options, &err, "-m", "a", "--key", "given"), err);
    assert_string_equal(options.shared.key, "given");
}

static void a_repeated_flag_drops_no_value_silently(void **state) {
    (void)state;
    struct options options = {0};
    struct error err;
    assert_ok(PARSE(&options, &err, "-m", "a", "--model", "a", "--nodes", "b,c", "--nodes=d", "-n",
                    "1", "--json", "--json", "--n-predict=2"),
              err);
    assert_string_equal(options.nodes, "b,c,d");
    assert_int_equal(options.count, 2);
    assert_string_equal(warnings.data, "--n-predict \"2\" overrides -n \"1\"\n");
    buffer_free(&warnings);
    assert_refused(PARSE(&options, &err, "-m", "a", "--model=b"), err,
                   "-m \"a\" and --model \"b\"");
    flags_free(&usage, &options);
}

static void an_optional_value_is_taken_only_if_it_is_a_choice(void **state) {
    (void)state;
    struct options options = {0};
    struct error err;
    assert_ok(PARSE(&options, &err, "-fa", "on", "-m", "a", "-fa"), err);
    assert_null(options.folder);
    assert_ok(PARSE(&options, &err, "-m", "a", "-fa", "folder"), err);
    assert_string_equal(options.folder, "folder");
}

static void wrong_usage_names_the_flag_and_what_would_work(void **state) {
    (void)state;
    struct options options = {0};
    struct error err;
    assert_refused(PARSE(&options, &err, "--json"), err, "-m FILE is missing");
    assert_refused(PARSE(&options, &err, "-m"), err, "-m needs a value");
    assert_refused(PARSE(&options, &err, "--json=1"), err, "--json takes no value");
    assert_refused(PARSE(&options, &err, "--port", "65536"), err, "give 0 to 65535");
    assert_refused(PARSE(&options, &err, "-n", "-2"), err, "give at least -1");
    assert_refused(PARSE(&options, &err, "-n", "1.5"), err, "-n: \"1.5\" is not a whole number");
    assert_refused(PARSE(&options, &err, "--temp", "nan"), err, "is not a number");
    assert_refused(PARSE(&options, &err, "-o", "js"), err, "md|json|jsonl");
    assert_refused(PARSE(&options, &err, "one", "two"), err, "unexpected argument \"two\"");
}

static void a_mistyped_flag_gets_the_nearest_right_one(void **state) {
    (void)state;
    struct options options = {0};
    struct error err;
    assert_refused(PARSE(&options, &err, "--modle=a"), err, "--modle; did you mean --model?");
    assert_refused(PARSE(&options, &err, "-model"), err, "did you mean --model?");
    assert_refused(PARSE(&options, &err, "--temper"), err, "did you mean --temp?");
    assert_false(PARSE(&options, &err, "--zebra"));
    assert_string_equal(err.message, "unknown flag --zebra");
}

static void help_shows_rows_defaults_and_the_example(void **state) {
    (void)state;
    struct options options = {0};
    struct error err;
    assert_int_equal(flags_parse(&usage, (char *[]){"-h", NULL}, &options, &warnings, &err),
                     FLAGS_HELP);
    struct buffer help = {0};
    flags_help(&usage, &help);
    assert_non_null(strstr(help.data, "  --port N                      the port (default: 50052)"));
    assert_non_null(strstr(help.data, "Example:\n  tool -m a\n"));
    assert_null(strstr(help.data, "-fa"));
    buffer_free(&help);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_value_reaches_its_field),
        cmocka_unit_test(a_flag_beats_the_environment_and_the_default),
        cmocka_unit_test(a_repeated_flag_drops_no_value_silently),
        cmocka_unit_test(an_optional_value_is_taken_only_if_it_is_a_choice),
        cmocka_unit_test(wrong_usage_names_the_flag_and_what_would_work),
        cmocka_unit_test(a_mistyped_flag_gets_the_nearest_right_one),
        cmocka_unit_test(help_shows_rows_defaults_and_the_example),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
