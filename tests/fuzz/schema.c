/* An input is a JSON Schema, or else a GBNF grammar. Its bytes then steer an answer, which must be
 * JSON if it ends, or for a grammar without tokens UTF-8. */
#include <string.h>

#include "engine/grammar/gbnf.h"
#include "engine/grammar/schema.h"
#include "engine/text/utf8.h"
#include "tests/fuzz/serving.h"

static void try_gbnf(const uint8_t *data, size_t size) {
    struct grammar grammar;
    struct error err = {""};
    uint32_t rule;
    grammar_init(&grammar);
    if (gbnf_rule(&grammar, (const char *)data, size, &served_data_file()->lexicon, &rule, &err) &&
        grammar_finish(&grammar, rule, &err)) {
        struct buffer text = {0}, valid = {0};
        const struct sampler_settings settings = sampler_defaults();
        if (sample_some(&settings, &grammar, (struct input){.data = data, .size = size}, &text) &&
            !memchr(data, '<', size)) {
            utf8_append_valid(&valid, buffer_text(&text), text.size);
            REQUIRE(valid.size == text.size);
        }
        buffer_free(&text);
        buffer_free(&valid);
    } else {
        REQUIRE(*err.message);
    }
    grammar_clear(&grammar);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_t *schema = json_loadb((const char *)data, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!schema) {
        try_gbnf(data, size);
        return 0;
    }
    struct grammar grammar;
    struct error err = {""};
    uint32_t rule;
    grammar_init(&grammar);
    const struct json_rules json = json_rules_add(&grammar);
    const struct schema_options options = {.only_objects = size % 8 == 0,
                                           .is_strict = size % 3 == 0};
    if (schema_rule(&json, schema, options, &rule, &err) && grammar_finish(&grammar, rule, &err)) {
        struct buffer text = {0};
        const struct sampler_settings settings = sampler_defaults();
        if (sample_some(&settings, &grammar, (struct input){data, size}, &text)) {
            json_error_t problem;
            json_t *value =
                json_loadb(text.data, text.size,
                           JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &problem);
            REQUIRE(value || json_error_code(&problem) == json_error_null_byte_in_key);
            json_decref(value);
        }
        buffer_free(&text);
    } else {
        REQUIRE(*err.message);
    }
    grammar_clear(&grammar);
    json_decref(schema);
    return 0;
}
