#include "engine/base/flags.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/flags_parser.h"
#include "kernels/numbers.h"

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

const char *flag_next_name(const char *name) {
    const char *comma = strchr(name, ',');
    return comma ? comma + 1 + strspn(comma + 1, " ") : NULL;
}

static bool is_same_name(const char *typed, size_t size, const char *name) {
    if (size != flag_name_size(name))
        return false;
    for (size_t i = 0; i < size; i++)
        if (typed[i] != name[i] && !(i > 1 && typed[i] == '_' && name[i] == '-'))
            return false;
    return true;
}

struct flag_slot *flags_find_slot(struct flags_parser *parser, const char *typed, size_t size) {
    for (struct flag_slot *slot = parser->slots; slot < parser->slots + parser->n_slots; slot++)
        for (const char *name = slot->flag->names; name; name = flag_next_name(name))
            if (is_same_name(typed, size, name))
                return slot;
    return NULL;
}

static bool refuse_unknown(const struct flags_parser *parser, const char *typed, int size,
                           struct error *err) {
    const struct llama_gap *gap = llama_gap_find(typed, (size_t)size);
    if (gap)
        return fail(err, "%.*s is a llama.cpp flag that %s lacks: %s", size, typed,
                    parser->usage->program, gap->advice);
    struct flags_guess guess = {.typed = typed, .typed_size = (size_t)size};
    for (size_t i = 0; i < parser->n_slots; i++)
        for (const char *name = parser->slots[i].flag->names; name; name = flag_next_name(name))
            flags_guess_offer(&guess, name, flag_name_size(name));
    flags_guess_offer(&guess, "--help", strlen("--help"));
    if (guess.best[0])
        return fail(err, "unknown flag %.*s; did you mean %s?", size, typed, guess.best);
    return fail(err, "unknown flag %.*s", size, typed);
}

const struct flag_slot *flags_find_typed(const struct flags_parser *parser,
                                         const struct flag_slot *slot) {
    for (const struct flag_slot *at = parser->slots; at < parser->slots + parser->n_slots; at++)
        if (at->typed && at->flag->parse && at->field == slot->field)
            return at;
    return NULL;
}

static void append_use(struct buffer *out, const char *typed, const char *value) {
    buffer_printf(out, "%.*s", (int)strcspn(typed, "="), typed);
    if (value)
        buffer_printf(out, " \"%.200s\"", value);
}

/* No value that was typed is dropped without a word. */
static bool check_repeat(struct flags_parser *parser, const struct flag_slot *earlier,
                         const struct flag_slot *later, struct error *err) {
    if (later->flag->repeat == FLAG_ADDS ||
        (earlier->value && later->value ? strcmp(earlier->value, later->value) == 0
                                        : earlier->flag == later->flag))
        return true;
    struct buffer first = {0}, second = {0};
    append_use(&first, earlier->typed, earlier->value);
    append_use(&second, later->typed, later->value);
    const bool ok = later->flag->repeat == FLAG_OVERRIDES;
    if (ok)
        buffer_printf(parser->warnings, "%s overrides %s\n", buffer_text(&second),
                      buffer_text(&first));
    else
        error_set(err, "%s and %s are both given, but it takes only one value", buffer_text(&first),
                  buffer_text(&second));
    buffer_free(&first);
    buffer_free(&second);
    return ok;
}

static bool take(struct flags_parser *parser, struct flag_slot *slot, const char *typed,
                 const char *value, struct error *err) {
    const struct flag_slot use = {
        .flag = slot->flag, .field = slot->field, .typed = typed, .value = value};
    const struct flag_slot *earlier = slot->flag->parse ? flags_find_typed(parser, slot) : NULL;
    if (earlier && !check_repeat(parser, earlier, &use, err))
        return false;
    *slot = use;
    return flags_store(slot, value, err) ||
           fail_within(err, "%.*s", (int)strcspn(typed, "="), typed);
}

static bool is_a_choice(const struct flag *flag, const char *text) {
    uint32_t index;
    struct error ignored;
    return text && flag_parse_choice(flag, text, &index, &ignored);
}

static bool take_flag(struct flags_parser *parser, const char *argument, struct error *err) {
    const int size = (int)strcspn(argument, "=");
    struct flag_slot *slot = flags_find_slot(parser, argument, (size_t)size);
    if (!slot)
        return refuse_unknown(parser, argument, size, err);
    const char *value_name = slot->flag->value_name;
    const char *value = argument[size] ? argument + size + 1 : NULL;
    if (value && !value_name)
        return fail(err, "%.*s takes no value", size, argument);
    if (!value && value_name && (value_name[0] != '[' || is_a_choice(slot->flag, *parser->next))) {
        if (!*parser->next)
            return fail(err, "%s needs a value: %s %s", argument, argument, value_name);
        value = *parser->next++;
    }
    return take(parser, slot, argument, value, err);
}

static bool take_positional(struct flags_parser *parser, const char *argument, struct error *err) {
    for (struct flag_slot *slot = parser->slots; slot < parser->slots + parser->n_slots; slot++)
        if (!slot->flag->names && !slot->typed)
            return take(parser, slot, slot->flag->value_name, argument, err);
    return fail(err,
                "unexpected argument \"%s\"; a value with spaces needs quotes, and a list commas",
                argument);
}

static bool fall_back(const struct flags_parser *parser, const struct flag_slot *slot,
                      struct error *err) {
    const struct flag *flag = slot->flag;
    if (slot->is_inherited || flags_find_typed(parser, slot))
        return true;
    if (flag->initial)
        return flags_store(slot, flag->initial, err);
    if (flag->required && flag->names)
        return fail(err, "%.*s %s is missing", (int)flag_name_size(flag->names), flag->names,
                    flag->value_name);
    return !flag->required || fail(err, "%s is missing", flag->value_name);
}

static void add_slots(struct flags_parser *parser, const struct flag_group *group, char *options) {
    for (const struct flag *flag = group->rows; flag_is_row(flag); flag++) {
        assert(parser->n_slots < FLAGS_MAX_ROWS);
        parser->slots[parser->n_slots++] =
            (struct flag_slot){.flag = flag, .field = options + group->offset + flag->offset};
    }
}

static bool looks_like_flag(const char *argument) {
    return argument[0] == '-' && argument[1] && !isdigit((unsigned char)argument[1]);
}

enum flags_result flags_parse(const struct flags_usage *usage, char *const *arguments,
                              void *options, struct buffer *warnings, struct error *err) {
    struct flags_parser parser = {.usage = usage, .next = arguments, .warnings = warnings};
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
    ok = ok && flags_inherit(&parser, err);
    for (size_t i = 0; ok && i < parser.n_slots; i++)
        ok = fall_back(&parser, &parser.slots[i], err);
    return ok ? FLAGS_OK : FLAGS_WRONG;
}

void flags_free(const struct flags_usage *usage, void *options) {
    for (const struct flag_group *group = usage->groups; group->rows; group++)
        for (const struct flag *flag = group->rows; flag_is_row(flag); flag++) {
            void *field = (char *)options + group->offset + flag->offset;
            if (flag->parse == flag_parse_list)
                free(*(char **)field);
            else if (flag->parse == flag_parse_texts)
                buffer_free(field);
        }
}
