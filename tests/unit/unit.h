/* cmocka, with the headers that it needs first. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/error.h"

#undef fail /* cmocka has its own */
#include <cmocka.h>

/* Passes when `call` succeeds; otherwise shows the message that it left in `err`. */
#define assert_ok(call, err)               \
    do {                                   \
        if (!(call)) {                     \
            fail_msg("%s", (err).message); \
            abort(); /* not reached */     \
        }                                  \
    } while (0)

/* Passes when `call` fails with a message that contains `text`. */
#define assert_refused(call, err, text)                                      \
    do {                                                                     \
        assert_false(call);                                                  \
        if (!strstr((err).message, text))                                    \
            fail_msg("\"%s\" does not mention \"%s\"", (err).message, text); \
    } while (0)
