/* A model, planned and loaded over its devices. One machine is a cluster of one. */
#pragma once

#include "engine/arch/model.h"
#include "engine/exec/cpu.h"
#include "master/cluster/remote.h"

struct cluster_settings {
    const char *nodes;             /* optional: as --rpc takes them */
    struct remote_settings remote; /* its `notice` and `interrupted` serve the whole load */
    struct cpu_settings cpu;       /* the master's own */
    const char *devices;           /* optional: its own to use, as --device takes them */
    const double *shares;          /* optional: -ts, one for each listed device */
    size_t n_shares;
    int32_t max_offloaded_layers; /* -ngl; negative: no limit. The output counts as a layer. */
    int32_t n_context;            /* -c; 0: the trained context; negative: that, or what fits */
    uint32_t cache_format;        /* as in struct cache_shape */
    uint32_t max_step_rows;       /* -ub */
    uint32_t n_sequences;
    uint32_t max_step_outputs; /* rows of logits in a step, where one a sequence is too few */
    /* Optional: called some ten times a second while weights load, and once at the end, on the
     * caller's thread, with `remote.context`. */
    void (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
};

struct cluster_node {
    const struct device_info *device;
    bool is_local;
    uint32_t first_layer, n_layers;
    bool has_output;
    uint64_t weight_bytes, cache_bytes, work_bytes;
};

struct cluster;

/* Connects and plans, but moves no weights. The model must outlive the cluster. */
struct cluster *cluster_new(const struct model *model, const struct cluster_settings *settings,
                            struct error *err);
MUST_CHECK bool cluster_load(struct cluster *cluster, struct error *err);
void cluster_free(struct cluster *cluster);

const struct model *cluster_model(const struct cluster *cluster);
const struct segment_limits *cluster_limits(const struct cluster *cluster);
uint32_t cluster_context(const struct cluster *cluster); /* tokens in the KV pool */
struct pipeline *cluster_pipeline(struct cluster *cluster);

/* The nodes that hold something, in the order that a token visits them. */
size_t cluster_n_nodes(const struct cluster *cluster);
const struct cluster_node *cluster_node(const struct cluster *cluster, size_t index);
struct device_stats cluster_node_stats(const struct cluster *cluster, size_t index);
