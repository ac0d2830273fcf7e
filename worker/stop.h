/* SIGINT and SIGTERM. The same one a second time ends the process at once, in case a step is taking
 * too long. */
#pragma once

#include "engine/base/error.h"

MUST_CHECK bool stop_catch_signals(struct error *err);
/* Returns once either has come. */
void stop_await(void);
