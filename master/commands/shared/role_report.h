/* What a worker's master has told it of its plan, as `shoal status` shows it. */
#pragma once

#include <jansson.h>

#include "engine/base/buffer.h"
#include "proto/encoding.h"

/* An object whose texts are safe for a terminal, or JSON's null if the role is absent or malformed.
 */
json_t *role_report(const Wire__Holder *holder);

/* These take such an object, and append indented lines: of the one device, and of the whole plan.
 */
void role_append_part(const json_t *role, struct buffer *out);
void role_append_bottlenecks(const json_t *role, struct buffer *out);
