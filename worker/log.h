/* The worker's log, on stderr. Any thread may write to it. */
#pragma once

#include "engine/base/error.h"

void log_line(const char *format, ...) PRINTF_LIKE(1);
