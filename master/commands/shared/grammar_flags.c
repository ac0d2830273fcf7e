#include "master/commands/shared/grammar_flags.h"

#include "engine/grammar/schema.h"
#include "engine/text/encoding.h"
#include "master/terminal/input.h"
#include "master/terminal/terminal.h"

const struct flag grammar_flags[] = {
    {"--grammar", "GBNF", "hold each answer to a grammar", FLAG_TEXT(struct grammar_options, gbnf)},
    {"--grammar-file", "FILE", "the grammar, from a file",
     FLAG_TEXT(struct grammar_options, gbnf_path)},
    {"-j, --json-schema", "JSON", "hold each answer to a JSON schema; {} is any object",
     FLAG_TEXT(struct grammar_options, schema)},
    {"-jf, --json-schema-file", "FILE", "the schema, from a file",
     FLAG_TEXT(struct grammar_options, schema_path)},
    {0},
};

/* Scripts pass an empty value for none. */
static bool is_given(const char *value) {
    return value && *value;
}

int grammar_options_count(const struct grammar_options *options) {
    return is_given(options->gbnf) + is_given(options->gbnf_path) + is_given(options->schema) +
           is_given(options->schema_path);
}

bool grammar_options_check(const struct grammar_options *options, struct error *err) {
    return grammar_options_count(options) <= 1 ||
           fail(err, "--grammar, --grammar-file, -j and -jf each give the answer's whole form; use "
                     "one of them");
}

static bool read_text(struct grammar_source *source, const char *flag, const char *value,
                      const char *path, const char *encoding, struct buffer *text,
                      struct error *err) {
    source->origin = is_given(path) ? path : flag;
    if (is_given(path))
        return input_read_text(path, encoding, text, err);
    return encoding_decode_argument(value, encoding, false, text, err) ||
           fail_within(err, "%s", flag);
}

static bool parse_schema(struct grammar_source *source, const struct buffer *text,
                         struct error *err) {
    json_error_t problem;
    source->schema =
        json_loadb(buffer_text(text), text->size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    if (!source->schema)
        return fail(err, "%s: line %d, column %d: the schema is not JSON: %s", source->origin,
                    problem.line, problem.column, problem.text);
    schema_drop_nulls(source->schema);
    return true;
}

bool grammar_source_read(struct grammar_source *source, const struct grammar_options *options,
                         const char *encoding, struct error *err) {
    *source = (struct grammar_source){0};
    if (is_given(options->gbnf) || is_given(options->gbnf_path))
        return read_text(source, "--grammar", options->gbnf, options->gbnf_path, encoding,
                         &source->gbnf, err);
    if (!is_given(options->schema) && !is_given(options->schema_path))
        return true;
    struct buffer text = {0};
    const bool ok =
        read_text(source, "-j", options->schema, options->schema_path, encoding, &text, err) &&
        parse_schema(source, &text, err);
    buffer_free(&text);
    return ok;
}

void grammar_source_clear(struct grammar_source *source) {
    buffer_free(&source->gbnf);
    json_decref(source->schema);
    *source = (struct grammar_source){0};
}

static bool compile_schema(json_t *schema, bool is_strict, struct grammar *grammar,
                           struct error *err) {
    grammar_clear(grammar);
    grammar_init(grammar);
    const struct json_rules json = json_rules_add(grammar);
    const struct schema_options options = {.only_objects = json_is_object(schema) &&
                                                           json_object_size(schema) == 0,
                                           .is_strict = is_strict};
    uint32_t root;
    return schema_rule(&json, schema, options, &root, err) && grammar_finish(grammar, root, err);
}

static bool compile(const struct grammar_source *source, const struct lexicon *lexicon,
                    struct grammar *grammar, struct error *err) {
    if (!source->schema) {
        uint32_t root;
        grammar_init(grammar);
        return gbnf_rule(grammar, buffer_text(&source->gbnf), source->gbnf.size, lexicon, &root,
                         err) &&
               grammar_finish(grammar, root, err);
    }
    struct error shortfall;
    if (compile_schema(source->schema, true, grammar, &shortfall))
        return true;
    if (!compile_schema(source->schema, false, grammar, err))
        return false;
    terminal_warning("%s: %s, so an answer may not satisfy the whole schema", source->origin,
                     shortfall.message);
    return true;
}

bool grammar_source_compile(const struct grammar_source *source, const struct lexicon *lexicon,
                            struct grammar *grammar, struct error *err) {
    return compile(source, lexicon, grammar, err) || fail_within(err, "%s", source->origin);
}
