#include "engine/text/jinja/jinja.h"

#include <locale.h>
#include <stdlib.h>

#include "engine/base/units.h"
#include "engine/text/encoding.h"
#include "engine/text/jinja/interpreter.h"
#include "engine/text/jinja/json.h"
#include "engine/text/jinja/parser.h"

enum { MAX_SOURCE_BYTES = 1 << 20 };

struct jinja {
    struct runtime storage; /* owns the nodes */
    const struct node *body;
    locale_t locale;
};

struct compilation {
    const struct buffer *source;
    const struct node *body;
};

struct rendering {
    const struct node *body;
    const struct jinja_input *input;
    struct jinja_output *output;
};

/* Unicode's letters, with C's numbers and dates, whatever locale the program has set. */
static locale_t open_locale(void) {
    static const char *const names[] = {"C.UTF-8", "en_US.UTF-8", "C"};
    locale_t locale = NULL;
    for (size_t i = 0; !locale && i < COUNT_OF(names); i++)
        locale = newlocale(LC_CTYPE_MASK, names[i], NULL);
    return locale;
}

static bool run_in_locale(locale_t locale, struct runtime *rt, runtime_job *job, void *context,
                          struct error *err) {
    locale_t previous = uselocale(locale);
    const bool ok = runtime_run(rt, job, context, err);
    uselocale(previous);
    return ok;
}

static void compile(struct runtime *rt, void *context) {
    struct compilation *compilation = context;
    const struct buffer *source = compilation->source;
    compilation->body = parse_template(rt, string_decode(rt, buffer_text(source), source->size, 0));
}

static bool load(struct jinja *template, const char *bytes, size_t size, struct error *err) {
    if (size > MAX_SOURCE_BYTES)
        return fail(err, "it has %s, but a template may have at most %s", units_size(size).text,
                    units_size(MAX_SOURCE_BYTES).text);
    template->locale = open_locale();
    if (!template->locale)
        return fail_no_memory(err);
    struct buffer source = {0};
    struct compilation compilation = {.source = &source};
    const bool ok = encoding_decode(bytes, size, NULL, &source, err) &&
                    run_in_locale(template->locale, &template->storage, compile, &compilation, err);
    template->body = compilation.body;
    buffer_free(&source);
    return ok;
}

struct jinja *jinja_compile(const char *source, size_t size, struct error *err) {
    struct jinja *template = calloc(1, sizeof *template);
    if (template ? load(template, source, size, err) : fail_no_memory(err))
        return template;
    jinja_free(template);
    return NULL;
}

void jinja_free(struct jinja *template) {
    if (!template)
        return;
    if (template->locale)
        freelocale(template->locale);
    runtime_free(&template->storage);
    free(template);
}

static void render(struct runtime *rt, void *context) {
    const struct rendering *rendering = context;
    const struct jinja_input *input = rendering->input;
    struct scope *scope = scope_new(rt, NULL);
    import_variables(rt, input, &scope->variables);
    runtime_scale_limits(rt);
    const struct value text = execute_to_string(rt, rendering->body, scope_new(rt, scope));
    string_encode(text.string, &rendering->output->text, &rendering->output->is_user_text);
}

bool jinja_render(const struct jinja *template, const struct jinja_input *input,
                  struct jinja_output *output, struct error *err) {
    struct runtime rt = {.now = input->now};
    struct rendering rendering = {template->body, input, output};
    const bool ok = run_in_locale(template->locale, &rt, render, &rendering, err);
    runtime_free(&rt);
    return ok && (!(output->text.failed || output->is_user_text.failed) || fail_no_memory(err));
}

void jinja_output_free(struct jinja_output *output) {
    buffer_free(&output->text);
    buffer_free(&output->is_user_text);
}
