/* Command lines. A flag is one row, which drives both parsing and help:
 *
 *     static const struct flag rows[] = {
 *         {"-m, --model", "FILE", "the model", FLAG_TEXT(struct options, path), .required = true},
 *         {"-p, --port", "N", "the port", FLAG_UINT(struct options, port, 0, 65535),
 *          .initial = "50052"},
 *         {"--json", NULL, "print JSON", FLAG_SWITCH(struct options, json)},
 *         {NULL, "DIR", "a positional argument", FLAG_TEXT(struct options, folder)},
 *         {0},
 *     };
 *     static const struct flag_group groups[] = {{"Options", rows, 0}, {0}};
 *
 * `--flag value` and `--flag=value` are the same, `_` may stand for `-` in a name, and all that
 * follows `--` is positional. Text values point into the arguments or the environment. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "engine/base/buffer.h"
#include "engine/base/error.h"
#include "engine/base/llama_flags.h"

struct flag;

/* Stores `text`, which is NULL for a flag without a value. The caller names the flag in `err`. */
typedef bool flag_parser(const struct flag *flag, const char *text, void *field, struct error *err);

/* What a flag does when it is given again, with another value. */
enum flag_repeat {
    FLAG_OVERRIDES, /* a setting: the last one counts, with a warning, as wrappers need */
    FLAG_ONCE,      /* an input: it is an error */
    FLAG_ADDS,      /* a list: its parser is called for each */
};

struct flag {
    const char *names; /* "-m, --model"; NULL for a positional argument */
    /* "FILE"; NULL if there is no value. "a|b" lists the choices of FLAG_CHOICE, and "[a|b]" is a
     * value that may be left out. */
    const char *value_name;
    const char *help;   /* NULL hides the row */
    flag_parser *parse; /* NULL accepts the flag and does nothing */
    size_t offset;
    double min, max;
    const char *initial;     /* optional: the default, as a user would write it */
    const char *environment; /* optional: a variable that stands in when the flag is not given */
    enum flag_repeat repeat;
    enum llama_scope llama_scope; /* optional: which LLAMA_ARG_* a command with this row heeds */
    bool required;
    bool is_guard; /* it shuts others out, so each of its variables counts, even an empty one */
};

static inline bool flag_is_row(const struct flag *flag) {
    return flag->names || flag->value_name;
}

/* Of a name in "-m, --model": its length, and the name after it or NULL. */
static inline size_t flag_name_size(const char *name) {
    return strcspn(name, ",");
}
const char *flag_next_name(const char *name);

/* Rows, whose offsets count from `offset` in the options, so that commands can share them. */
struct flag_group {
    const char *title;       /* NULL continues the group before */
    const struct flag *rows; /* ends with {0} */
    size_t offset;
};

struct flags_usage {
    const char *program;             /* "shoal run" */
    const char *synopsis;            /* "-m FILE [options]" */
    const char *description;         /* wrapped as needed */
    const struct flag_group *groups; /* ends with {0} */
    const char *examples;            /* one a line */
};

enum flags_result {
    FLAGS_OK,
    FLAGS_HELP,    /* -h or --help */
    FLAGS_VERSION, /* --version */
    FLAGS_WRONG,
};

/* `arguments` ends with NULL and lacks the program's name. Fields that get no value are left, and
 * `warnings` gets whole lines. Whatever the result, call `flags_free` once done with `options`. */
MUST_CHECK enum flags_result flags_parse(const struct flags_usage *usage, char *const *arguments,
                                         void *options, struct buffer *warnings, struct error *err);
void flags_free(const struct flags_usage *usage, void *options);

enum llama_scope flags_llama_scope(const struct flags_usage *usage); /* its rows' widest */

void flags_help(const struct flags_usage *usage, struct buffer *out);

/* One flag's help, with its variables and its default. */
void flags_describe(const struct flag *flag, enum llama_scope scope, struct buffer *out);

/* Finds the nearest right word for a mistyped one: offer it each candidate in turn. */
struct flags_guess {
    const char *typed;
    size_t typed_size;
    char best[64]; /* empty while nothing is near */
    size_t distance;
};
void flags_guess_offer(struct flags_guess *guess, const char *candidate, size_t size);

/* A number whose default is known only later. */
struct flag_optional {
    bool is_given;
    double value;
};

static inline double flag_value_or(struct flag_optional number, double fallback) {
    return number.is_given ? number.value : fallback;
}

/* The kinds of value. Each names a field, and does not compile if the field has another type. */
#define FLAG_SWITCH(type, field) FLAG_CUSTOM(type, field, bool, flag_parse_switch)
#define FLAG_TEXT(type, field) \
    FLAG_CUSTOM(type, field, const char *, flag_parse_text), .repeat = FLAG_ONCE
#define FLAG_LIST(type, field) /* all its values, with commas between them */ \
    FLAG_CUSTOM(type, field, const char *, flag_parse_list), .repeat = FLAG_ADDS
#define FLAG_TEXTS(type, field) /* a `const char *` for each value */ \
    FLAG_CUSTOM(type, field, struct buffer, flag_parse_texts), .repeat = FLAG_ADDS
#define FLAG_CHOICE(type, field) FLAG_CUSTOM(type, field, uint32_t, flag_parse_choice) /* index */
#define FLAG_SIZE(type, field) FLAG_CUSTOM(type, field, uint64_t, flag_parse_size)     /* bytes */
#define FLAG_INT(type, field, low, high) \
    FLAG_CUSTOM(type, field, int32_t, flag_parse_int), .min = (low), .max = (high)
#define FLAG_UINT(type, field, low, high) \
    FLAG_CUSTOM(type, field, uint32_t, flag_parse_uint), .min = (low), .max = (high)
#define FLAG_DOUBLE(type, field, low, high) \
    FLAG_CUSTOM(type, field, double, flag_parse_double), .min = (low), .max = (high)
#define FLAG_OPTIONAL_WHOLE(type, field, low, high)                                          \
    FLAG_CUSTOM(type, field, struct flag_optional, flag_parse_optional_whole), .min = (low), \
                                                                               .max = (high)
#define FLAG_OPTIONAL_NUMBER(type, field, low, high)                                          \
    FLAG_CUSTOM(type, field, struct flag_optional, flag_parse_optional_number), .min = (low), \
                                                                                .max = (high)
#define FLAG_SET(type, field, value) /* one of several switches that share a field */ \
    FLAG_CUSTOM(type, field, uint32_t, flag_parse_set), .min = (value)
#define FLAG_IGNORED .parse = NULL

/* NOLINTBEGIN(bugprone-macro-parentheses): types cannot stand in parentheses */
#define FLAG_CUSTOM(type, field, field_type, parser) \
    .parse = (parser), .offset = _Generic(((type *)0)->field, field_type : offsetof(type, field))
/* NOLINTEND(bugprone-macro-parentheses) */

flag_parser flag_parse_switch, flag_parse_text, flag_parse_choice, flag_parse_size, flag_parse_int,
    flag_parse_uint, flag_parse_double, flag_parse_set, flag_parse_optional_whole,
    flag_parse_optional_number, flag_parse_list, flag_parse_texts;
