#include "engine/base/flags.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"

enum { MAX_ROWS = 256 };

struct slot {
    const struct flag *flag;
    void *field;
    bool given;
};

struct parser {
    struct slot slots[MAX_ROWS];
    size_t n_slots;
    char *const *next;
};

/* The edit distance, in which swapping two neighbours is one edit. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size) {
    enum { MAX_SIZE = 48 };
    if (a_size >= MAX_SIZE || b_size >= MAX_SIZE)
        return SIZE_MAX;
    size_t edits[MAX_SIZE][MAX_SIZE] = {{0}};
    for (size_t i = 0; i <= a_size; i++)
        for (size_t j = 0; j <= b_size; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = i + j;
                continue;
            }
            edits[i][j] = min_size(edits[i - 1][j - 1] + (a[i - 1] != b[j - 1]),
                                   min_size(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                edits[i][j] = min_size(edits[i][j], edits[i - 2][j - 2] + 1);
        }
    return edits[a_size][b_size];
}

static bool is_negated(const char *word) {
    return strncmp(word, "no-", strlen("no-")) == 0;
}

void flags_guess_offer(struct flags_guess *guess, const char *candidate, size_t size) {
    const size_t typed_dashes = strspn(guess->typed, "-"), dashes = strspn(candidate, "-");
    const char *typed = guess->typed + typed_dashes, *word = candidate + dashes;
    const size_t typed_size = guess->typed_size - typed_dashes, word_size = size - dashes;
    /* Near in letters, but the opposite. */
    if ((is_negated(word) && typed[0] != 'n') || (is_negated(typed) && word[0] != 'n'))
        return;
    const size_t shared_size = min_size(typed_size, word_size);
    const bool is_cut = shared_size >= 3 && strncmp(typed, word, shared_size) == 0;
    const size_t distance = edit_distance(typed, typed_size, word, word_size);
    const bool is_near = is_cut || distance <= (shared_size + 1) / 3;
    if (!is_near || size >= sizeof guess->best || (guess->best[0] && distance >= guess->distance))
        return;
    memcpy(guess->best, candidate, size);
    guess->best[size] = '\0';
    guess->distance = distance;
}

static size_t name_size(const char *name) {
    return strcspn(name, ",");
}

/* The name after this one in "-m, --model", or NULL. */
static const char *next_name(const char *name) {
    const char *comma = strchr(name, ',');
    return comma ? comma + 1 + strspn(comma + 1, " ") : NULL;
}

static bool is_same_name(const char *typed, size_t size, const char *name) {
    if (size != name_size(name))
        return false;
    for (size_t i = 0; i < size; i++)
        if (typed[i] != name[i] && !(i > 1 && typed[i] == '_' && name[i] == '-'))
            return false;
    return true;
}

static struct slot *find_flag(struct parser *parser, const char *typed, size_t size,
                              struct error *err) {
    struct flags_guess guess = {.typed = typed, .typed_size = size};
    for (struct slot *slot = parser->slots; slot < parser->slots + parser->n_slots; slot++)
        for (const char *name = slot->flag->names; name; name = next_name(name)) {
            if (is_same_name(typed, size, name))
                return slot;
            flags_guess_offer(&guess, name, name_size(name));
        }
    flags_guess_offer(&guess, "--help", strlen("--help"));
    if (guess.best[0])
        error_set(err, "unknown flag %.*s; did you mean %s?", (int)size, typed, guess.best);
    else
        error_set(err, "unknown flag %.*s", (int)size, typed);
    return NULL;
}

static bool store(const struct slot *slot, const char *text, struct error *err) {
    return !slot->flag->parse || slot->flag->parse(slot->flag, text, slot->field, err);
}

static bool is_a_choice(const struct flag *flag, const char *text) {
    uint32_t index;
    struct error ignored;
    return text && flag_parse_choice(flag, text, &index, &ignored);
}

static bool take_flag(struct parser *parser, const char *argument, struct error *err) {
    const int size = (int)strcspn(argument, "=");
    struct slot *slot = find_flag(parser, argument, (size_t)size, err);
    if (!slot)
        return false;
    const char *value_name = slot->flag->value_name;
    const char *value = argument[size] ? argument + size + 1 : NULL;
    if (value && !value_name)
        return fail(err, "%.*s takes no value", size, argument);
    if (!value && value_name && (value_name[0] != '[' || is_a_choice(slot->flag, *parser->next))) {
        if (!*parser->next)
            return fail(err, "%s needs a value: %s %s", argument, argument, value_name);
        value = *parser->next++;
    }
    slot->given = true;
    return store(slot, value, err) || fail_within(err, "%.*s", size, argument);
}

static bool take_positional(struct parser *parser, const char *argument, struct error *err) {
    for (struct slot *slot = parser->slots; slot < parser->slots + parser->n_slots; slot++)
        if (!slot->flag->names && !slot->given) {
            slot->given = true;
            return store(slot, argument, err) || fail_within(err, "%s", slot->flag->value_name);
        }
    return fail(err,
                "unexpected argument \"%s\"; a value with spaces needs quotes, and a list commas",
                argument);
}

static bool fall_back(const struct slot *slot, struct error *err) {
    const struct flag *flag = slot->flag;
    const char *inherited = flag->environment ? getenv(flag->environment) : NULL;
    if (inherited && *inherited)
        return store(slot, inherited, err) || fail_within(err, "%s", flag->environment);
    if (flag->initial)
        return store(slot, flag->initial, err);
    if (flag->required && flag->names)
        return fail(err, "%.*s %s is missing", (int)name_size(flag->names), flag->names,
                    flag->value_name);
    return !flag->required || fail(err, "%s is missing", flag->value_name);
}

static void add_slots(struct parser *parser, const struct flag_group *group, char *options) {
    for (const struct flag *flag = group->rows; flag_is_row(flag); flag++) {
        assert(parser->n_slots < MAX_ROWS);
        parser->slots[parser->n_slots++] =
            (struct slot){.flag = flag, .field = options + group->offset + flag->offset};
    }
}

static bool looks_like_flag(const char *argument) {
    return argument[0] == '-' && argument[1] && !isdigit((unsigned char)argument[1]);
}

enum flags_result flags_parse(const struct flags_usage *usage, char *const *arguments,
                              void *options, struct error *err) {
    struct parser parser = {.next = arguments};
    for (const struct flag_group *group = usage->groups; group->rows; group++)
        add_slots(&parser, group, options);

    bool takes_flags = true, ok = true;
    while (ok && *parser.next) {
        const char *argument = *parser.next++;
        if (!takes_flags || !looks_like_flag(argument))
            ok = take_positional(&parser, argument, err);
        else if (strcmp(argument, "--") == 0)
            takes_flags = false;
        else if (strcmp(argument, "-h") == 0 || strcmp(argument, "--help") == 0)
            return FLAGS_HELP;
        else if (strcmp(argument, "--version") == 0)
            return FLAGS_VERSION;
        else
            ok = take_flag(&parser, argument, err);
    }
    for (size_t i = 0; ok && i < parser.n_slots; i++)
        ok = parser.slots[i].given || fall_back(&parser.slots[i], err);
    return ok ? FLAGS_OK : FLAGS_WRONG;
}
