/* What `shoal bench` is asked to measure. */
#pragma once

#include "master/commands/bench/lists.h"
#include "master/commands/shared/draft_flags.h"
#include "master/commands/shared/model_flags.h"

struct bench_options {
    struct name_list paths, repositories;
    struct number_list n_prompt, n_generated, pairs, depths, n_parallel;
    struct number_list n_batch, n_micro_batch, key_formats, value_formats;
    struct number_list n_threads, n_offloaded_layers;
    uint32_t n_repetitions, output; /* enum report_format */
    double delay_s;
    bool skips_local, skips_warm_up, shows_progress, is_verbose;
    const char *prompts_path;
    double temperature;
    struct draft_options drafts;
    struct cluster_options cluster;
};

/* Each of `n_parallel` sequences has `depth` tokens already, reads `n_prompt`, and generates
 * `n_generated`. */
struct bench_test {
    uint32_t n_prompt, n_generated, depth, n_parallel;
};

extern const struct flag_group bench_flag_groups[];

MUST_CHECK bool bench_options_check(const void *options, struct error *err);

/* A set-up is one combination of the values that need a model to be loaded again, and a test is
 * one of the others. These return false once `index` is past the last. */
bool bench_options_setup(const struct bench_options *options, size_t index,
                         struct model_options *setup);
bool bench_options_test(const struct bench_options *options, size_t index, struct bench_test *test);

/* "pp512", "tg128 @ d512", "pp512+tg128". */
struct bench_test_name {
    char text[48];
};
struct bench_test_name bench_test_name(const struct bench_test *test);
