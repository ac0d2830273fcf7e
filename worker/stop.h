/* SIGINT and SIGTERM. The same one a second time ends the process at once. */
#pragma once

#include "engine/base/error.h"

MUST_CHECK bool stop_catch_signals(struct error *err);
/* Returns once either has come. Ten seconds later the process fails, in case a device is stuck. */
void stop_await(void);
