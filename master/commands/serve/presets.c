#include "master/commands/serve/presets.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "kernels/numbers.h"
#include "master/terminal/input.h"

#define ALL "*"

static const struct flags_usage usage = {.program = "shoal serve", .groups = serve_flag_groups};

struct setting {
    size_t section, line;
    const char *key, *value;
};

/* A flag's row, and the field that it fills. Several rows may share a field. */
struct target {
    const struct flag *flag;
    size_t offset;
    bool is_servers;
};

static struct target find_target(const char *word) {
    const size_t size = strcspn(word, "=");
    char plain[LLAMA_NAME_BYTES];
    snprintf(plain, sizeof plain, "%.*s", (int)size, word);
    for (char *at = plain; (at = strchr(at, '_'));)
        *at = '-';
    for (const struct flag_group *group = serve_flag_groups; group->rows; group++)
        for (const struct flag *flag = group->rows; flag_is_row(flag); flag++)
            for (const char *name = flag->names; name; name = flag_next_name(name))
                if (flag_name_size(name) == size && strncmp(name, plain, size) == 0)
                    return (struct target){.flag = flag,
                                           .offset = group->offset + flag->offset,
                                           .is_servers =
                                               group - serve_flag_groups < N_SERVER_FLAG_GROUPS};
    return (struct target){0};
}

static bool is_among(struct target target, char *const *words) {
    for (size_t i = 0; words[i]; i++) {
        const struct target other = find_target(words[i]);
        if (other.flag && other.flag->parse && other.offset == target.offset)
            return true;
    }
    return false;
}

static bool read_truth(const char *value, bool *is_on, struct error *err) {
    static const char *const words[] = {"false", "true", "0",   "1",        "off",
                                        "on",    "no",   "yes", "disabled", "enabled"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(value, words[i]) == 0) {
            *is_on = i % 2;
            return true;
        }
    return fail(err, "\"%s\" is neither true nor false", value);
}

/* A key is a flag without its dashes, or the variable that stands for one. */
static void write_flag(const char *key, char flag[LLAMA_NAME_BYTES]) {
    struct llama_variable variable;
    snprintf(flag, LLAMA_NAME_BYTES, "%.90s=1", key);
    if (llama_variable_read(flag, &variable)) {
        snprintf(flag, LLAMA_NAME_BYTES, "%s", variable.value ? variable.flag : variable.negation);
        return;
    }
    snprintf(flag, LLAMA_NAME_BYTES, "-%.90s", key);
    if (!find_target(flag).flag && !llama_gap_find(flag, strlen(flag)))
        snprintf(flag, LLAMA_NAME_BYTES, "--%.90s", key);
}

static bool add_word(struct preset *preset, const char *flag, const char *value,
                     struct error *err) {
    struct buffer word = {0};
    buffer_printf(&word, "%s%s%s", flag, value ? "=" : "", value ? value : "");
    BUFFER_PUSH(&preset->words, char *, word.data);
    if (preset->words.failed)
        buffer_free(&word);
    return word.data || fail_no_memory(err);
}

/* Makes a switch that is set to false its --no- form, if that is a flag here, or if to pass over it
 * would change the answers. Returns the value that the flag then has. */
static const char *negate_if_off(char flag[LLAMA_NAME_BYTES], const char *value) {
    const struct flag *own = find_target(flag).flag;
    bool is_on;
    if ((own && own->value_name) || !read_truth(value, &is_on, &(struct error){""}) || is_on)
        return value;
    char negation[LLAMA_NAME_BYTES];
    snprintf(negation, sizeof negation, "--no%.90s", flag + 1);
    const struct llama_gap *gap = llama_gap_find(negation, strlen(negation));
    if (!find_target(negation).flag && !(gap && gap->matters_from))
        return value;
    memcpy(flag, negation, sizeof negation);
    return "true";
}

/* A flag that nobody knows is passed on, so that the parser says what to do about it. */
static bool add_setting(struct preset *preset, const struct setting *setting,
                        char *const *arguments, struct error *err) {
    if (strcmp(setting->key, "load-on-startup") == 0)
        return read_truth(setting->value, &preset->loads_at_start, err);
    char flag[LLAMA_NAME_BYTES];
    write_flag(setting->key, flag);
    const char *value = negate_if_off(flag, setting->value);
    const struct target target = find_target(flag);
    if (!target.flag)
        return add_word(preset, flag, value, err);
    if (!target.flag->parse)
        return true;
    if (target.is_servers && strcmp(flag, "--stop-timeout") != 0)
        return fail(err, "%s is for the whole server; give it on the command line", flag);
    if (is_among(target, arguments))
        return true;
    bool is_on = true;
    if (!target.flag->value_name && !read_truth(value, &is_on, err))
        return false;
    return !is_on || add_word(preset, flag, target.flag->value_name ? value : NULL, err);
}

static struct target target_of(const char *key) {
    char flag[LLAMA_NAME_BYTES];
    write_flag(key, flag);
    return find_target(flag);
}

static bool set_the_same(const struct setting *a, const struct setting *b) {
    const struct target x = target_of(a->key), y = target_of(b->key);
    return strcmp(a->key, b->key) == 0 ||
           (x.flag && y.flag && x.flag->parse && y.flag->parse && x.offset == y.offset);
}

/* By a later line of its section, or by any line of the model's own. */
static bool is_overridden(const struct setting *setting, const struct buffer *settings,
                          size_t own) {
    for (size_t i = 0; i < BUFFER_COUNT(settings, struct setting); i++) {
        const struct setting *other = BUFFER_ITEMS(settings, struct setting) + i;
        if ((other->section == setting->section ? other > setting : other->section == own) &&
            set_the_same(setting, other))
            return true;
    }
    return false;
}

static bool add_settings(struct preset *preset, size_t section, const struct buffer *settings,
                         char *const *arguments, struct error *err) {
    for (size_t i = 0; i < BUFFER_COUNT(settings, struct setting); i++) {
        const struct setting *setting = BUFFER_ITEMS(settings, struct setting) + i;
        if ((setting->section == section || setting->section == 0) &&
            !is_overridden(setting, settings, section) &&
            !add_setting(preset, setting, arguments, err))
            return fail_within(err, "line %zu", setting->line);
    }
    return true;
}

static bool check(const struct serve_options *options, bool is_for_all, struct error *err) {
    if (is_for_all && (serve_options_name_a_model(options) || options->alias))
        return fail(err, "a model and its alias belong in that model's own section");
    return (serve_options_name_a_model(options)
                ? model_options_check(&options->model, &options->cluster, err)
                : cluster_options_check(&options->cluster, err)) &&
           draft_options_check(&options->drafts, err);
}

static bool parse_flags(struct preset *preset, size_t index, char *const *arguments,
                        struct error *err) {
    struct buffer line = {0}, warnings = {0}; /* those have been given for the server's own line */
    buffer_append(&line, buffer_text(&preset->words), preset->words.size);
    for (; *arguments; arguments++)
        BUFFER_PUSH(&line, char *, *arguments);
    BUFFER_PUSH(&line, char *, NULL);
    const bool ok = (!line.failed || fail_no_memory(err)) &&
                    flags_parse(&usage, BUFFER_ITEMS(&line, char *), &preset->options, &warnings,
                                err) == FLAGS_OK &&
                    check(&preset->options, index == 0, err);
    buffer_free(&line);
    buffer_free(&warnings);
    return ok || fail_within(err, "[%s]", preset->name);
}

static char *trim(char *text) {
    while (isspace((unsigned char)*text))
        text++;
    for (size_t size = strlen(text); size > 0 && isspace((unsigned char)text[size - 1]); size--)
        text[size - 1] = '\0';
    return text;
}

/* A comment starts a line, or follows a blank. */
static void cut_comment(char *line) {
    for (char *at = line; *at; at++)
        if (strchr(";#", *at) && (at == line || isspace((unsigned char)at[-1]))) {
            *at = '\0';
            return;
        }
}

static size_t find_section(struct buffer *names, const char *name) {
    const size_t count = BUFFER_COUNT(names, const char *);
    for (size_t i = 0; i < count; i++)
        if (strcmp(BUFFER_ITEMS(names, const char *)[i], name) == 0)
            return i;
    BUFFER_PUSH(names, const char *, name);
    return count;
}

/* It cuts the text into the names, keys and values. */
static bool split(char *text, struct buffer *names, struct buffer *settings, struct error *err) {
    size_t section = find_section(names, ALL), number = 0;
    for (char *line; (line = strsep(&text, "\n"));) {
        number++;
        cut_comment(line);
        line = trim(line);
        const size_t size = strlen(line);
        char *equals = strchr(line, '=');
        if (size > 2 && *line == '[' && line[size - 1] == ']') {
            line[size - 1] = '\0';
            section = find_section(names, trim(line + 1));
        } else if (equals && equals != line) {
            *equals = '\0';
            if (strcmp(trim(line), "version") != 0)
                BUFFER_PUSH(settings, struct setting, .section = section, .line = number,
                            .key = line, .value = trim(equals + 1));
        } else if (size > 0) {
            return fail(err, "line %zu is neither [NAME] nor KEY = VALUE", number);
        }
    }
    return (!names->failed && !settings->failed) || fail_no_memory(err);
}

static bool make_presets(struct presets *presets, const struct buffer *names,
                         const struct buffer *settings, char *const *arguments, struct error *err) {
    presets->items = calloc(BUFFER_COUNT(names, const char *), sizeof *presets->items);
    if (!presets->items)
        return fail_no_memory(err);
    for (size_t i = 0; i < BUFFER_COUNT(names, const char *); i++) {
        struct preset *preset = &presets->items[presets->count++];
        preset->name = BUFFER_ITEMS(names, const char *)[i];
        if (!add_settings(preset, i, settings, arguments, err) ||
            !parse_flags(preset, i, arguments, err))
            return false;
    }
    return true;
}

bool presets_read(struct presets *presets, const struct serve_options *options, struct error *err) {
    if (!input_read_text(options->presets_path, options->encoding, &presets->text, err))
        return fail_within(err, "--models-preset");
    struct buffer names = {0}, settings = {0};
    const bool ok = split(presets->text.data, &names, &settings, err) &&
                    make_presets(presets, &names, &settings, options->arguments, err);
    buffer_free(&names);
    buffer_free(&settings);
    return ok || fail_within(err, "%s", options->presets_path);
}

void presets_clear(struct presets *presets) {
    for (size_t i = 0; i < presets->count; i++) {
        struct preset *preset = &presets->items[i];
        flags_free(&usage, &preset->options);
        for (size_t j = 0; j < BUFFER_COUNT(&preset->words, char *); j++)
            free(BUFFER_ITEMS(&preset->words, char *)[j]);
        buffer_free(&preset->words);
        free(preset->pulled_path);
    }
    free(presets->items);
    buffer_free(&presets->text);
}
