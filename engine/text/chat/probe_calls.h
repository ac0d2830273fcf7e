/* Finds out how a template's model writes calls. */
#pragma once

#include "engine/text/chat/samples.h"

/* The one of `enum fit` that the template needs for the ids of calls, or 0. */
unsigned probe_ids(const struct sample_maker *maker);

/* FIT_NULL_CONTENT if the template makes a turn of the empty text beside a call, or else 0. */
unsigned probe_empty_content(const struct sample_maker *maker);

/* False if the template writes no calls, or none that the format would read back. */
MUST_CHECK bool probe_calls(const struct sample_maker *maker, struct call_format *format);

/* Appends a call that shows the format to a model. */
void probe_example(const struct sample_maker *maker, struct buffer *text);
