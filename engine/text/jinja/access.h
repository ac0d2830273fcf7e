/* Attributes, items and slices. What a value lacks is undefined; reading from an undefined value is
 * an error. */
#pragma once

#include "engine/text/jinja/value.h"

/* `owner.name` prefers a method to an item of that name, and `owner[key]` the item. */
struct value access_attribute(struct runtime *rt, struct value owner, struct string name);
struct value access_item(struct runtime *rt, struct value owner, struct value key);
struct value access_attribute_only(struct runtime *rt, struct value owner, struct string name);

/* The `attribute` argument of filters: a key, or keys with dots between them. `fallback`, if it is
 * given, stands in for whatever is missing on the way. */
struct value access_path(struct runtime *rt, struct value owner, struct value path,
                         struct value fallback);

/* `bounds` are the start, the stop and the step, each an integer or `none`. */
struct value access_slice(struct runtime *rt, struct value owner, const struct value bounds[3]);
