/* Times a test as ordinary requests to the scheduler, on made-up tokens. */
#pragma once

#include "master/commands/bench/options.h"
#include "master/commands/shared/runtime.h"

struct node_totals {
    double busy_seconds, rss_bytes; /* summed over the samples */
    uint64_t peak_rss_bytes;
    struct device_stats at_start; /* of the latest sample */
};

/* One test on one runtime. Set the first two members, and leave the rest zero. */
struct measurement {
    struct runtime *runtime;
    struct bench_test test;
    struct buffer seconds;                  /* double: one for each sample */
    struct node_totals *nodes;              /* once there is a sample */
    double first_token_seconds, wire_bytes; /* summed over the samples */
    uint32_t n_runs, n_errors;
};

/* The size of a KV pool that holds the test. */
uint64_t measure_context(const struct bench_test *test);

/* A run that is not recorded: the whole prompt, and at most one generated token. */
MUST_CHECK bool measure_warm_up(struct measurement *measurement, struct error *err);
MUST_CHECK bool measure_sample(struct measurement *measurement, struct error *err);

size_t measurement_n_samples(const struct measurement *measurement);
double measurement_tokens(const struct measurement *measurement);               /* in each sample */
double measurement_speed(const struct measurement *measurement, size_t sample); /* t/s */
void measurement_free(struct measurement *measurement);
