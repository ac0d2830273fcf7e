/* A model, planned and loaded over its devices. One machine is a cluster of one. */
#pragma once

#include "engine/arch/model.h"
#include "engine/base/observer.h"
#include "engine/exec/cpu.h"
#include "master/cluster/plan/plan.h"
#include "master/cluster/remote.h"

/* Workers that are only imagined, for a plan that is never loaded. They are like the last listed
 * device, or else like the master. */
struct supposed_workers {
    uint32_t count;
    struct link_speed link;
};

struct cluster_settings {
    const char *nodes;             /* optional: as --rpc takes them */
    struct remote_settings remote; /* its `notice` and `interrupted` serve the whole load */
    struct cpu_settings cpu;       /* the master's own */
    const char *devices;           /* optional: its own to use, as --device takes them */
    enum split_mode mode;
    const double *shares; /* optional: -ts, one for each listed device */
    size_t n_shares;
    int32_t max_offloaded_layers; /* -ngl; negative: no limit. The output counts as a layer. */
    int32_t n_context;            /* -c; 0: the trained context; negative: that, or what fits */
    uint32_t cache_format;        /* as in struct cache_shape */
    uint32_t max_step_rows;       /* -ub */
    uint32_t n_sequences;
    uint32_t max_step_outputs; /* rows of logits in a step, where one a sequence is too few */
    bool wants_speeds;         /* measure the devices even if there is nothing to choose */
    bool remeasures;           /* and take nothing from earlier measurements */
    struct supposed_workers supposed;
    /* Optional: called some ten times a second while weights load, and once at the end, on the
     * caller's thread, with `remote.context`. */
    void (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
};

/* A device that the planner may use. */
struct candidate {
    struct device *device; /* NULL if it is only supposed, or once it is released */
    struct device_info info;
    struct profile profile;
    bool is_master; /* the master's CPU */
    bool is_listed; /* if not, it is only for advice */
    bool is_used;
};

struct cluster_node {
    const struct device_info *device;
    const struct profile *profile;
    struct share share;
    uint64_t weight_bytes, cache_bytes, work_bytes;
};

struct forecast {
    enum split_mode mode; /* never SPLIT_AUTO */
    bool is_measured;     /* if not, there is no prediction */
    struct prediction prediction;
    struct error advice; /* a line, if another plan would be clearly faster; else empty */
};

static inline struct observer cluster_user(const struct cluster_settings *settings) {
    return (struct observer){.notice = settings->remote.notice,
                             .context = settings->remote.context,
                             .interrupted = settings->remote.interrupted};
}

struct cluster;

/* Connects and plans, but moves no weights. The model must outlive the cluster. */
struct cluster *cluster_new(const struct model *model, const struct cluster_settings *settings,
                            struct error *err);
MUST_CHECK bool cluster_load(struct cluster *cluster, struct error *err);
void cluster_free(struct cluster *cluster);

const struct model *cluster_model(const struct cluster *cluster);
const struct segment_limits *cluster_limits(const struct cluster *cluster);
uint32_t cluster_context(const struct cluster *cluster); /* tokens in the KV pool */
const struct forecast *cluster_forecast(const struct cluster *cluster);
const struct pacing *cluster_pacing(const struct cluster *cluster);
struct pipeline *cluster_pipeline(struct cluster *cluster);

/* The first stands for the master where it takes what the others cannot hold. */
const struct candidate *cluster_candidates(const struct cluster *cluster, size_t *count);

/* The nodes that hold something, in the order that a token visits them. Those with partial shares
 * come last, and work together. */
size_t cluster_n_nodes(const struct cluster *cluster);
const struct cluster_node *cluster_node(const struct cluster *cluster, size_t index);
struct device_stats cluster_node_stats(const struct cluster *cluster, size_t index);
