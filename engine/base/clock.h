/* Monotonic time. */
#pragma once

double clock_seconds(void);
/* The processor time that the calling thread has had. */
double clock_thread_seconds(void);
