/* Jinja templates, as Python's jinja2 runs them for transformers (see docs/reference/templates.md).
 *
 * A template never changes once compiled, and may be rendered from any thread. Compiling and
 * rendering are bounded in time, depth and memory. Messages start with the template's line. */
#pragma once

#include <jansson.h>
#include <time.h>

#include "engine/base/buffer.h"

struct jinja;

/* `source` is text as an editor saved it, and is not kept. */
struct jinja *jinja_compile(const char *source, size_t size, struct error *err);
void jinja_free(struct jinja *template);

struct jinja_input {
    /* Two objects of variables; either may be NULL, and the second wins. Every string and key
     * inside the second is user text. */
    const json_t *variables, *user_variables;
    /* Optional. Exempts the string that an object holds under `key` from being user text. */
    bool (*is_trusted)(const char *key, const json_t *string);
    time_t now;
    bool is_probe; /* a small input, which gets a small part of the limits on work and memory */
};

struct jinja_output {
    struct buffer text;
    struct buffer is_user_text; /* a uint8_t for each byte of the text */
};

/* Appends to `output`, which the caller frees in any case. */
MUST_CHECK bool jinja_render(const struct jinja *template, const struct jinja_input *input,
                             struct jinja_output *output, struct error *err);
void jinja_output_free(struct jinja_output *output);
