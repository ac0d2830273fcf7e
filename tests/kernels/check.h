/* What the parts of check_kernels share. */
#pragma once

#include "kernels/kernels.h"

/* Each returns its number of failures, and prints them. */
int check_tier(const struct kernels *tier);
int check_products(const struct kernels *tier, const struct kernels *scalar);
int check_delta(const struct kernels *tier, const struct kernels *scalar);
int check_functions(const struct kernels *tier, const struct kernels *scalar);
int check_row_cache(const struct kernels *tier, const struct kernels *scalar);
int check_selection(const struct kernels *tier);
int check_rows(const struct kernels *tier, const struct kernels *scalar);

/* Each prints a line for each kernel whose name contains `filter`. */
void time_products(const struct kernels *tier, const char *filter);
void time_row_cache(const struct kernels *tier, const char *filter);
void time_rows(const struct kernels *tier, const char *filter);

/* Counts as one failure unless `holds`. */
int expect(bool holds, const struct kernels *tier, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Whether floats have the same bits, any NaN being like any other. */
bool same_floats(const float *a, const float *b, size_t n);

/* The shortest time that `call` took, in seconds, over a fifth of a second of calls. */
double best_seconds(void (*call)(void *context), void *context);

void *allocate(size_t bytes); /* zeroed, on a cache line; exits if it cannot */
