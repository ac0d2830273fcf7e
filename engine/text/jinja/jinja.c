#include "engine/text/jinja/jinja.h"

#include <stdlib.h>

#include "engine/base/units.h"
#include "engine/text/encoding.h"
#include "engine/text/jinja/interpreter.h"
#include "engine/text/jinja/json.h"
#include "engine/text/jinja/parser.h"

enum { MAX_SOURCE_BYTES = 1 << 20, PROBES_PER_LIMIT = 64 };

struct jinja {
    struct runtime storage; /* owns the nodes */
    const struct node *body;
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

static void compile(struct runtime *rt, void *context) {
    struct compilation *compilation = context;
    const struct buffer *source = compilation->source;
    compilation->body = parse_template(rt, string_decode(rt, buffer_text(source), source->size, 0));
}

static bool load(struct jinja *template, const char *bytes, size_t size, struct error *err) {
    if (size > MAX_SOURCE_BYTES)
        return fail(err, "it has %s, but a template may have at most %s", units_size(size).text,
                    units_size(MAX_SOURCE_BYTES).text);
    struct buffer source = {0};
    struct compilation compilation = {.source = &source};
    const bool ok = (encoding_decode(bytes, size, NULL, &source, err) ||
                     fail(err, "it is not text in UTF-8")) &&
                    runtime_run(&template->storage, compile, &compilation, err);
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
    runtime_free(&template->storage);
    free(template);
}

static void render(struct runtime *rt, void *context) {
    const struct rendering *rendering = context;
    const struct jinja_input *input = rendering->input;
    struct scope *scope = scope_new(rt, NULL);
    import_variables(rt, input, &scope->variables);
    runtime_scale_limits(rt);
    if (input->is_probe) {
        rt->max_work /= PROBES_PER_LIMIT;
        rt->max_bytes /= PROBES_PER_LIMIT;
    }
    const struct value text = execute_to_string(rt, rendering->body, scope_new(rt, scope));
    string_encode(text.string, &rendering->output->text, &rendering->output->is_user_text);
}

bool jinja_render(const struct jinja *template, const struct jinja_input *input,
                  struct jinja_output *output, struct error *err) {
    struct runtime rt = {.now = input->now};
    struct rendering rendering = {template->body, input, output};
    const bool ok = runtime_run(&rt, render, &rendering, err);
    runtime_free(&rt);
    return ok && (!(output->text.failed || output->is_user_text.failed) || fail_no_memory(err));
}

void jinja_output_free(struct jinja_output *output) {
    buffer_free(&output->text);
    buffer_free(&output->is_user_text);
}
