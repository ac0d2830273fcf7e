/* A model, planned and loaded over its devices. One machine is a cluster of one. */
#pragma once

#include "engine/base/observer.h"
#include "engine/exec/cpu.h"
#include "engine/model/model.h"
#include "master/cluster/plan/plan.h"
#include "master/cluster/remote.h"

/* In tokens. Each sequence may leave a page part full. */
enum { MAX_CONTEXT = (MAX_PAGES - MAX_SEQUENCES) * PAGE_TOKENS };

/* Of recurrent state. A sequence reads one slot and writes another, and the rest are snapshots. */
static inline uint32_t cluster_slots(const struct model_info *model, uint32_t n_sequences) {
    enum { SPARE_SNAPSHOTS = 5 };
    return model_is_recurrent(model) ? 3 * n_sequences + SPARE_SNAPSHOTS : 0;
}

/* Workers that are only imagined, for a plan that is never loaded. They are like the last listed
 * device, or else like the master. */
struct supposed_workers {
    uint32_t count;
    struct link_speed link;
};

/* What the devices' speeds serve for. All but the first have them measured in any case. */
enum speed_use { SPEEDS_TO_CHOOSE, SPEEDS_TO_PACE, SPEEDS_TO_PREDICT };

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
    uint32_t cache_format;        /* as in struct state_shape */
    bool keeps_all_positions;     /* in windowed layers too */
    uint32_t max_step_rows;       /* -ub */
    uint32_t n_sequences;
    uint32_t max_step_outputs; /* rows of logits in a step, where one a sequence is too few */
    bool extrapolates; /* requests may outgrow what the model was trained on, to be measured */
    enum speed_use speed_use;
    bool remeasures; /* take nothing from earlier measurements */
    bool recovers;   /* a lost worker's part moves to the others; if not, it is an error */
    struct supposed_workers supposed;
    /* Optional: called some ten times a second while weights load, and once at the end with the
     * total, on the caller's thread, with `remote.context`. */
    void (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
    /* Optional: called on the caller's thread as a recovery starts, and when it has a new plan. */
    struct {
        void (*call)(void *context);
        void *context;
    } on_change;
};

/* What a device has been given. */
struct holding {
    struct buffer weights; /* of struct weight_source: the whole ones, in order of their handles */
    bool is_touched;       /* it may have more than those */
};

/* A device that the planner may use. */
struct candidate {
    struct device *device; /* NULL if it is only supposed, or while its worker is lost */
    struct device_info info;
    struct profile profile;
    bool is_master; /* the master's CPU */
    bool is_listed; /* if not, it is only for advice */
    bool is_used;
    bool is_out;        /* no plan can have it for now */
    struct range units; /* its layers in the latest plan, with the output as one more */
    struct holding holding;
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

/* Sequences, by their numbers in a step. */
struct casualties {
    bool includes[MAX_SEQUENCES];
};

/* For when the pipeline has failed with `err`, or there is none. It plans again over the nodes that
 * it can reach, waits for one if it must, and loads what has to move. The steps that were under way
 * and all of the KV cache are gone, and the context may shrink: below `n_tokens` and room to answer
 * only once waiting has not helped. If it fails, the requests of the `casualties` cannot go on; an
 * interrupt leaves none. There is then no pipeline, and it may be called again. */
MUST_CHECK bool cluster_recover(struct cluster *cluster, uint32_t n_tokens,
                                struct casualties *casualties, struct error *err);
/* A request has got further than before, so the nodes' earlier failures were not a loop. */
void cluster_note_progress(struct cluster *cluster);
/* For a cluster with requests, between steps. It notices spare workers that go or return. */
void cluster_watch(struct cluster *cluster);
/* For a cluster without requests, about once a second. It takes back the nodes that have returned
 * and the memory that other masters have freed, and does without the nodes that have gone. A
 * conversation of `n_tokens` may go on later. Returns whether the KV cache is gone. */
bool cluster_tend(struct cluster *cluster, uint32_t n_tokens);

const struct model *cluster_model(const struct cluster *cluster);
const struct segment_limits *cluster_limits(const struct cluster *cluster);
uint32_t cluster_context(const struct cluster *cluster);         /* tokens in the KV pool */
uint32_t cluster_longest_request(const struct cluster *cluster); /* that, or the model's limit */
const struct forecast *cluster_forecast(const struct cluster *cluster);
const struct pacing *cluster_pacing(const struct cluster *cluster);
struct pipeline *cluster_pipeline(struct cluster *cluster); /* NULL unless it is ready to run */

/* The first stands for the master where it takes what the others cannot hold. Unless it is
 * alone, the master is among the rest as well. */
const struct candidate *cluster_candidates(const struct cluster *cluster, size_t *count);

/* Why a candidate is lost or benched; empty if it is not. */
const char *cluster_absence(const struct cluster *cluster, size_t index);

/* The nodes that hold something, in the order that a token visits them. Those with partial shares
 * come last, and work together. */
size_t cluster_n_nodes(const struct cluster *cluster);
const struct cluster_node *cluster_node(const struct cluster *cluster, size_t index);
/* The one on a candidate's device, or NULL. */
const struct cluster_node *cluster_find_node(const struct cluster *cluster,
                                             const struct candidate *candidate);
struct device_stats cluster_node_stats(const struct cluster *cluster, size_t index);
