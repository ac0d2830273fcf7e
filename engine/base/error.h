/* Errors. A function that can fail returns false or NULL and leaves a message in its last argument.
 * Callers add context on the way up, and a program prints the message once, at the top. */
#pragma once

#include <stdbool.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

struct error {
    char message[2048];
};

/* The arguments may point into the message that is being replaced. */
void error_set(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* Turns "cause" into "context: cause". */
void error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* The same, as expressions that are false: `return fail(err, ...)`. */
#define fail(err, ...) (error_set(err, __VA_ARGS__), false)
#define fail_within(err, ...) (error_prefix(err, __VA_ARGS__), false)
#define fail_no_memory(err) fail(err, "out of memory")
