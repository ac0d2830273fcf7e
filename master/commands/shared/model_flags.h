/* The flags of every command that runs a model, and the settings that they stand for. */
#pragma once

#include "engine/base/flags.h"
#include "master/cluster/cluster.h"

enum { MAX_SHARES = 128 };
#define DEFAULT_BATCH "2048"
#define DEFAULT_MICRO_BATCH "512"
#define NO_MODEL_MESSAGE "no model is named; give -m FILE or -hf REPO"
#define CACHE_TYPE_NAMES "f16|f32|q8_0|q4_0"
#define KEY_TYPE_HELP "the type of the KV cache's keys (default: as -ctv, or f16)"
#define VALUE_TYPE_HELP "the type of its values (default: as -ctk, or f16)"

/* Where the model is, and how it runs. */
struct model_options {
    const char *path, *repository;
    struct flag_optional context;
    int32_t n_threads, n_offloaded_layers;
    uint32_t n_batch, n_micro_batch;
    const struct format *key_format, *value_format; /* NULL: as the other, or F16 */
    bool keeps_all_positions;
};

struct share_list {
    double items[MAX_SHARES];
    size_t count;
};

/* The machines that run it. */
struct cluster_options {
    const char *nodes, *key_path, *cpus, *devices;
    struct share_list shares;
    uint32_t mode; /* enum split_mode */
    uint32_t group_size;
    double timeout_s, wait_s;
    bool has_no_links, remeasures;
};

static inline bool cluster_options_has_nodes(const struct cluster_options *cluster) {
    return cluster->nodes && *cluster->nodes;
}

extern const struct flag model_flags[];   /* fills a struct model_options */
extern const struct flag cluster_flags[]; /* fills a struct cluster_options */

flag_parser flag_parse_cache_format; /* fills a const struct format * */
flag_parser flag_parse_layer_count;  /* fills an int32_t, with -1 for "all" */

/* What -ctk and -ctv stand for. Either is NULL if it was not given. */
struct cache_formats cache_formats_from_flags(const struct format *keys,
                                              const struct format *values);

MUST_CHECK bool cluster_options_check(const struct cluster_options *cluster, struct error *err);
MUST_CHECK bool model_options_check(const struct model_options *model,
                                    const struct cluster_options *cluster, struct error *err);

/* These have no callbacks, and point into `cluster`. */
struct remote_settings cluster_options_remote(const struct cluster_options *cluster);

/* Settings for one sequence, without callbacks. They point into `cluster`. */
struct cluster_settings model_options_settings(const struct model_options *model,
                                               const struct cluster_options *cluster);
