/* One value, laid out as a field of `%` or `str.format` asks. */
#pragma once

#include "engine/text/jinja/value.h"

struct field {
    uint32_t fill;      /* a character, with its mark */
    uint32_t align;     /* one of <>^= */
    uint32_t sign;      /* + or a space, for numbers that are not negative; or 0 */
    uint32_t separator; /* of thousands, or 0 */
    uint32_t type;      /* such as d, x or f; or 0 */
    bool is_alternate;
    size_t width;
    int precision; /* -1 if there is none */
};

/* A width or a precision: reads the digits at `*at`, or checks a number. */
int field_read_size(struct runtime *rt, struct string string, size_t *at);
int field_check_size(struct runtime *rt, int64_t size);

void field_write_string(struct writer *out, const struct field *field, struct string string);
void field_write_number(struct writer *out, const struct field *field, struct value number);
