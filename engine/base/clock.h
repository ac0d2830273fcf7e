/* Monotonic time. */
#pragma once

double clock_seconds(void);
