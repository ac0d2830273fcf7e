/* Reading JSON as clients write it. */
#pragma once

#include <jansson.h>

/* Any value, from a text that a NUL follows. Strings may hold NULs. Half of a surrogate pair
 * becomes U+FFFD, and a whole number beyond 64 bits a real. `problem` may be NULL. */
json_t *json_parse(const char *text, size_t size, json_error_t *problem);
