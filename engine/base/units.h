/* Sizes as people write and read them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "engine/base/error.h"

/* Takes "8G", "1.5 GiB", "512M" and the like, in powers of 1024. A bare number means MiB. */
MUST_CHECK bool units_parse_size(const char *text, uint64_t *bytes, struct error *err);

/* `units_size(n).text` is "1.50 GiB", and lives until the end of the expression. */
struct units_text {
    char text[24];
};
struct units_text units_size(uint64_t bytes);

/* For "%zu token%s". */
static inline const char *plural(size_t count) {
    return count == 1 ? "" : "s";
}
