/* `schema_driver` reads {"schema": ..., "texts": [...], "n_samples": N, "strict": ...}. It prints
 * {"error": ...}, or whether each text matches the schema's rule, and N random texts that do. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/grammar/matcher.h"
#include "engine/grammar/schema.h"
#include "tests/random.h"

enum { CLOSING_FROM = 60, MAX_SAMPLE_BYTES = 1 << 16 };

/* Returns -1 at the end of the text. The longer that is, the more it favours what closes it. */
static int draw_byte(struct matcher *matcher, uint32_t state, size_t size, uint64_t *seed) {
    static const char likely[] = "\"]},09\\";
    const size_t n_closers = size > CLOSING_FROM ? 3 : sizeof likely - 1;
    const char first = likely[random_below(seed, n_closers)];
    if (matcher_accepts(matcher, state) && random_below(seed, 4) == 0)
        return -1;
    if (matcher_next(matcher, state, (uint8_t)first) != STATE_DEAD)
        return first;
    int allowed[256], count = 0;
    for (int byte = 0; byte < 256; byte++)
        if (matcher_next(matcher, state, (uint8_t)byte) != STATE_DEAD)
            allowed[count++] = byte;
    return count ? allowed[random_below(seed, (size_t)count)] : -1;
}

/* Null if it comes to a dead end, or is not UTF-8. */
static json_t *sample(struct matcher *matcher, uint64_t seed) {
    struct buffer text = {0};
    uint32_t state = matcher_start(matcher);
    for (int byte; text.size < MAX_SAMPLE_BYTES &&
                   (byte = draw_byte(matcher, state, text.size, &seed)) >= 0;) {
        BUFFER_PUSH(&text, uint8_t, (uint8_t)byte);
        state = matcher_settle(matcher, matcher_next(matcher, state, (uint8_t)byte));
    }
    json_t *string =
        matcher_accepts(matcher, state) ? json_stringn(buffer_text(&text), text.size) : NULL;
    buffer_free(&text);
    return string ? string : json_null();
}

static bool matches(struct matcher *matcher, const json_t *text) {
    uint32_t state = matcher_start(matcher);
    for (size_t i = 0; i < json_string_length(text); i++)
        state =
            matcher_settle(matcher, matcher_walk(matcher, state, json_string_value(text) + i, 1));
    return matcher_accepts(matcher, state);
}

static json_t *try_out(const struct grammar *grammar, const json_t *input) {
    struct matcher *matcher = matcher_new(grammar);
    const json_t *texts = json_object_get(input, "texts");
    json_t *verdicts = json_array(), *samples = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++)
        json_array_append_new(verdicts, json_boolean(matches(matcher, json_array_get(texts, i))));
    for (json_int_t i = 0; i < json_integer_value(json_object_get(input, "n_samples")); i++)
        json_array_append_new(samples, sample(matcher, (uint64_t)i));
    json_t *output = json_pack("{so so sb}", "matches", verdicts, "samples", samples, "gave_up",
                               matcher_has_failed(matcher));
    matcher_free(matcher);
    return output;
}

int main(void) {
    json_t *input = json_loadf(stdin, JSON_ALLOW_NUL, NULL);
    if (!input)
        return EXIT_FAILURE;
    struct grammar grammar;
    struct error err;
    uint32_t rule;
    grammar_init(&grammar);
    const struct json_rules json = json_rules_add(&grammar);
    const struct schema_options options = {.is_strict =
                                               json_is_true(json_object_get(input, "strict"))};
    const bool ok = schema_rule(&json, json_object_get(input, "schema"), options, &rule, &err) &&
                    grammar_finish(&grammar, rule, &err);
    json_t *output = ok ? try_out(&grammar, input) : json_pack("{ss}", "error", err.message);
    json_dumpf(output, stdout, JSON_COMPACT);
    json_decref(output);
    json_decref(input);
    grammar_clear(&grammar);
    return EXIT_SUCCESS;
}
