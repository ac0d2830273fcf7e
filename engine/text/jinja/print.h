/* Values as text, spelled as Python spells them. */
#pragma once

#include "engine/text/jinja/value.h"

void print_value(struct writer *out, struct value value); /* str() */
void print_repr(struct writer *out, struct value value);
void print_float(struct writer *out, double real);

struct value print_to_string(struct runtime *rt, struct value value);

/* By a format's conversion: s for str(), r for repr() or a for ascii(). */
struct value print_converted(struct runtime *rt, struct value value, uint32_t conversion);

/* As markup: with HTML's special characters escaped, unless it is markup already. */
struct value print_escaped(struct runtime *rt, struct value value);
