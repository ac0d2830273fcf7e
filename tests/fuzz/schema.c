/* An input is a JSON Schema. Its bytes then steer an answer, which must be JSON if it ends. */
#include "engine/grammar/schema.h"
#include "tests/fuzz/serving.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_t *schema = json_loadb((const char *)data, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    if (!schema)
        return 0;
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
