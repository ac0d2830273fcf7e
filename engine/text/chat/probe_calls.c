/* Calls with known names, keys and values are rendered, and what stands between those is the format
 * (engine/text/answer/format.h). Nothing here knows any one model. To be safe, the format then has
 * to read back calls with awkward values. */
#include "engine/text/chat/probe_calls.h"

#include <ctype.h>
#include <string.h>

#include "engine/grammar/schema.h"
#include "engine/text/answer/message.h"
#include "engine/text/chat/fit.h"
#include "kernels/numbers.h"

#define NUMBER "73019"
#define SPACES " \t\r\n"
#define PAIR(key, value) "\"" key "\": " value
#define WITH_STRING "{" PAIR(SAMPLE_KEY, "\"" SAMPLE_TEXT "\"") "}"
#define WITH_NUMBER "{" PAIR(SAMPLE_KEY, NUMBER) "}"

enum sample {
    STRING,
    OTHER,
    TWO_PAIRS,
    TWO_CALLS,
    EMPTY,
    TWO_EMPTY,
    LINES_OF_TEXT,
    NESTED,
    N_SAMPLES
};

static const char *const sample_arguments[N_SAMPLES] = {
    [STRING] = "[" WITH_STRING "]",
    [OTHER] = "[" WITH_NUMBER "]",
    [TWO_PAIRS] = "[{" PAIR(SAMPLE_KEY, NUMBER) ", " PAIR(SAMPLE_OTHER_KEY, NUMBER) "}]",
    [TWO_CALLS] = "[" WITH_NUMBER ", " WITH_NUMBER "]",
    [EMPTY] = "[{}]",
    [TWO_EMPTY] = "[{}, {}]",
    [LINES_OF_TEXT] = "[{" PAIR(SAMPLE_KEY, "\"" SAMPLE_TEXT "\\n" SAMPLE_TEXT "\"") "}]",
    [NESTED] = "[{" PAIR(SAMPLE_OTHER_KEY, WITH_STRING) "}]",
};

static const char awkward_arguments[] =
    "[{" PAIR(SAMPLE_KEY, "\"a b\\nc\"") ", " PAIR(SAMPLE_OTHER_KEY, "{\"k\": [-1.5]}") "}, {}]";

enum { MAX_TEXTS = 16 };

struct learner {
    struct buffer samples[N_SAMPLES];
    struct buffer texts[MAX_TEXTS];
    size_t n_texts;
    bool failed;
};

/* Where a word stands in a sample; both are NULL if it does not. */
struct span {
    const char *start, *end;
};

static struct span find(const char *from, const char *word) {
    const char *start = from ? strstr(from, word) : NULL;
    return (struct span){.start = start, .end = start ? start + strlen(word) : NULL};
}

static const char *end_of(const char *text) {
    return text ? text + strlen(text) : NULL;
}

static const char *after_space(const char *text) {
    return text ? text + strspn(text, SPACES) : NULL;
}

/* Of a word that changes from call to call, or 0. */
static size_t size_of_variable(const char *at) {
    static const char *const words[] = {SAMPLE_NAME,     SAMPLE_OTHER_NAME, SAMPLE_ID,
                                        SAMPLE_OTHER_ID, SAMPLE_KEY,        SAMPLE_OTHER_KEY};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strncmp(at, words[i], strlen(words[i])) == 0)
            return strlen(words[i]);
    return 0;
}

/* The text between two places, or NULL if either is missing. */
static const char *between(struct learner *l, const char *start, const char *end) {
    if (!start || !end || start > end)
        return NULL;
    struct buffer *text = &l->texts[l->n_texts++];
    for (const char *at = start; at < end;) {
        const size_t n_variable = size_of_variable(at);
        const bool is_index = *at >= '0' && *at <= '2' && at > start &&
                              !isalnum((unsigned char)at[-1]) && !isalnum((unsigned char)at[1]);
        l->failed |= spelling_is_operator(*at);
        buffer_append(text, n_variable ? WORD : is_index ? DIGITS : at, 1);
        at += max_size(n_variable, 1);
    }
    l->failed |= text->failed;
    return buffer_text(text);
}

static struct span find_name(const struct learner *l, enum sample sample) {
    return find(buffer_text(&l->samples[sample]), SAMPLE_NAME);
}

/* The JSON object with the sample's key and this value, after the first name. */
static struct span find_object(const struct learner *l, enum sample sample, const char *value) {
    struct buffer spelling = {0};
    buffer_printf(&spelling, "{" GAP "\"" SAMPLE_KEY "\"" GAP ":" GAP "%s" GAP "}", value);
    struct span found = {0};
    for (const char *at = find_name(l, sample).end; at && *at && !found.start; at++) {
        const struct match match = spelling_match(buffer_text(&spelling), at, strlen(at));
        if (match.is_whole && match.size)
            found = (struct span){.start = at, .end = at + match.size};
    }
    buffer_free(&spelling);
    return found;
}

static bool learn_json(struct learner *l, struct call_style *style) {
    const struct span object = find_object(l, STRING, "\"" SAMPLE_TEXT "\"");
    const char *first_end = find_object(l, TWO_CALLS, NUMBER).end;
    style->after_name[TO_ARGUMENTS] = between(l, find_name(l, STRING).end, object.start);
    style->after_value[TO_END] = between(l, object.end, end_of(object.end));
    style->after_value[TO_CALL] = between(l, first_end, find(first_end, SAMPLE_OTHER_NAME).start);
    return object.start;
}

/* What follows a string is white space, perhaps a quote, and what follows any other value. */
static bool learn_strings(struct learner *l, struct call_style *style) {
    const struct span key = find(find_name(l, STRING).end, SAMPLE_KEY);
    const struct span value = find(key.end, SAMPLE_TEXT);
    style->pad = between(l, value.end, after_space(value.end));
    style->escapes_strings =
        !strstr(buffer_text(&l->samples[LINES_OF_TEXT]), SAMPLE_TEXT "\n" SAMPLE_TEXT);
    if (style->escapes_strings) {
        style->to_string = style->to_other;
        style->string_end = "";
        return style->pad;
    }
    style->to_string = between(l, key.end, value.start);
    const char *rest = between(l, after_space(value.end), end_of(value.end));
    const size_t exit_size = strlen(style->after_value[TO_END]);
    if (!rest || strlen(rest) < exit_size)
        return false;
    buffer_truncate(&l->texts[l->n_texts - 1], strlen(rest) - exit_size);
    style->string_end = rest;
    return style->to_string;
}

/* Some templates wrap only the strings that need it. */
static void learn_wrapper(struct learner *l, struct call_style *style) {
    const struct span key = find(find_name(l, LINES_OF_TEXT).end, SAMPLE_KEY);
    const struct span value = find(key.end, SAMPLE_TEXT "\n" SAMPLE_TEXT);
    const char *lead = between(l, key.end, value.start);
    const size_t size = strlen(style->to_other), exit_size = strlen(style->after_value[TO_END]);
    if (!lead || !value.end || strlen(lead) <= size ||
        strcmp(style->to_string, style->to_other) != 0 || strlen(value.end) <= exit_size)
        return;
    style->wrapper = lead + size;
    style->pad = between(l, value.end, end_of(value.end) - exit_size);
}

static void learn_nested(struct learner *l, struct call_style *style) {
    const char *sample = buffer_text(&l->samples[NESTED]);
    style->has_bare_keys = strstr(sample, "{" SAMPLE_KEY ":");
    const bool has_own_quote = *style->string_end == '<';
    style->quote = has_own_quote && strstr(sample, style->string_end) ? style->string_end : NULL;
}

static void learn_exits(struct learner *l, struct call_style *style) {
    const char *name_end = find_name(l, OTHER).end, *value_end = find(name_end, NUMBER).end;
    const struct span key = find(name_end, SAMPLE_KEY);
    style->after_name[TO_ARGUMENTS] = between(l, name_end, key.start);
    style->to_other = between(l, key.end, find(key.end, NUMBER).start);
    style->after_value[TO_END] = between(l, after_space(value_end), end_of(value_end));

    value_end = after_space(find(find_name(l, TWO_CALLS).end, NUMBER).end);
    style->after_value[TO_CALL] = between(l, value_end, find(value_end, SAMPLE_OTHER_NAME).start);

    name_end = find_name(l, TWO_PAIRS).end;
    const struct span value = find(name_end, NUMBER);
    style->sorts_keys = !find(value.end, SAMPLE_OTHER_KEY).start;
    const char *last_key = find(value.end, style->sorts_keys ? SAMPLE_KEY : SAMPLE_OTHER_KEY).start;
    style->after_value[TO_ARGUMENTS] = between(l, after_space(value.end), last_key);

    name_end = find_name(l, EMPTY).end;
    style->after_name[TO_END] = between(l, name_end, end_of(name_end));
    name_end = find_name(l, TWO_EMPTY).end;
    style->after_name[TO_CALL] = between(l, name_end, find(name_end, SAMPLE_OTHER_NAME).start);
}

static bool learn_pairs(struct learner *l, struct call_style *style) {
    style->has_pairs = true;
    learn_exits(l, style);
    if (!style->after_name[TO_ARGUMENTS] || !style->to_other || !style->after_value[TO_END] ||
        !style->after_value[TO_ARGUMENTS] || !learn_strings(l, style))
        return false;
    learn_wrapper(l, style);
    learn_nested(l, style);
    return true;
}

static struct buffer render(const struct sample_maker *maker, const char *arguments) {
    return sample_calls(maker, sample_message(json_loads(arguments, 0, NULL)));
}

/* The second call may be missing, since some templates give it a turn of its own. */
static bool reads_back(const struct sample_maker *maker, const struct call_format *format) {
    json_t *arguments = json_loads(awkward_arguments, 0, NULL);
    json_t *tools = json_pack("{s{s{si}} s{}}", SAMPLE_NAME, "types", SAMPLE_KEY, TYPE_STRING,
                              SAMPLE_OTHER_NAME);
    struct buffer text = render(maker, awkward_arguments);
    struct chat_message message = {
        .form = &(struct answer_form){.format = format, .tool_names = tools}};
    chat_message_add(&message, text.data, text.size);
    chat_message_end(&message);
    bool does = chat_message_has_whole_calls(&message) && !message.content.size;
    for (size_t i = 0; does && i < chat_message_n_calls(&message); i++) {
        const struct tool_call *call = BUFFER_ITEMS(&message.calls, struct tool_call) + i;
        json_t *read = json_loads(buffer_text(&call->arguments), 0, NULL);
        does = json_equal(read, json_array_get(arguments, i));
        json_decref(read);
    }
    chat_message_clear(&message);
    buffer_free(&text);
    json_decref(tools);
    json_decref(arguments);
    return does;
}

/* What a template with results writes for a call that has this id. */
static struct buffer render_with_id(const struct sample_maker *maker, const char *id) {
    json_t *message = sample_message(json_loads(sample_arguments[STRING], 0, NULL));
    json_object_set_new(json_array_get(message_calls(message), 0), "id", json_string(id));
    return sample_after_question(maker, message, true);
}

unsigned probe_ids(const struct sample_maker *maker) {
    static const char long_id[] = "call_0123456789" SAMPLE_ID;
    struct buffer with_short = render_with_id(maker, SAMPLE_ID);
    struct buffer with_long = render_with_id(maker, long_id);
    const unsigned fit = !strstr(buffer_text(&with_short), SAMPLE_ID)     ? 0
                         : !strstr(buffer_text(&with_short), SAMPLE_NAME) ? FIT_NAMED_IDS
                         : !strstr(buffer_text(&with_long), long_id)      ? FIT_SHORT_IDS
                                                                          : 0;
    buffer_free(&with_short);
    buffer_free(&with_long);
    return fit;
}

static size_t count_turns(const struct sample_maker *maker) {
    struct buffer text = render_with_id(maker, SAMPLE_ID);
    size_t count = 0;
    for (size_t at = 0; at < text.size; at++)
        count += sample_starts_with_end(maker, text.data + at);
    buffer_free(&text);
    return count;
}

unsigned probe_empty_content(const struct sample_maker *maker) {
    struct sample_maker fitted = *maker;
    fitted.fits |= FIT_NULL_CONTENT;
    const size_t n_turns = count_turns(&fitted);
    return n_turns && n_turns < count_turns(maker) ? FIT_NULL_CONTENT : 0;
}

static bool takes_results(const struct sample_maker *maker) {
    struct buffer text = render_with_id(maker, SAMPLE_ID);
    const bool does = text.size > 0;
    buffer_free(&text);
    return does;
}

bool probe_calls(const struct sample_maker *maker, struct call_format *format) {
    if (!takes_results(maker))
        return false;
    struct learner l = {0};
    for (size_t i = 0; i < N_SAMPLES; i++)
        l.samples[i] = render(maker, sample_arguments[i]);
    struct call_style style = {
        .open = between(&l, buffer_text(&l.samples[STRING]), find_name(&l, STRING).start)};
    const bool is_known = style.open && (learn_json(&l, &style) || learn_pairs(&l, &style)) &&
                          !l.failed && call_format_init(format, &style) &&
                          reads_back(maker, format);
    for (size_t i = 0; i < N_SAMPLES; i++)
        buffer_free(&l.samples[i]);
    for (size_t i = 0; i < l.n_texts; i++)
        buffer_free(&l.texts[i]);
    return is_known;
}

void probe_example(const struct sample_maker *maker, struct buffer *text) {
    json_t *message = sample_message(json_pack("[{ss}]", "KEY", "VALUE"));
    json_object_set_new(json_object_get(json_array_get(message_calls(message), 0), "function"),
                        "name", json_string("NAME"));
    struct buffer call = sample_calls(maker, message);
    buffer_append(text, call.data, call.size);
    buffer_free(&call);
}
