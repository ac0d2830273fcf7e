/* A model, planned and loaded over its devices. One machine is a cluster of one. */
#pragma once

#include "engine/model/model.h"
#include "master/cluster/nodes/candidate.h"
#include "master/cluster/nodes/settings.h"

/* In tokens. Each sequence may leave a page part full. */
enum { MAX_CONTEXT = (MAX_PAGES - MAX_SEQUENCES) * PAGE_TOKENS };

/* Of recurrent state. A sequence reads one slot and writes another, and the rest are snapshots. */
static inline uint32_t cluster_slots(const struct model_info *model, uint32_t n_sequences) {
    enum { SPARE_SNAPSHOTS = 5 };
    return model->is_recurrent ? 3 * n_sequences + SPARE_SNAPSHOTS : 0;
}

struct forecast {
    enum split_mode mode; /* never SPLIT_AUTO; a tensor split if any stage is a group */
    bool is_measured;     /* if not, there is no prediction */
    struct prediction prediction;
    struct rate long_prompt;
    double hit_rate;     /* of the drafts in the prediction */
    struct error advice; /* a line, if another plan would be clearly faster; else empty */
};

/* Connects and plans, but moves no weights. The model must outlive the cluster. */
struct cluster *cluster_new(const struct model *model, const struct cluster_settings *settings,
                            struct error *err);
MUST_CHECK bool cluster_load(struct cluster *cluster, struct error *err);
void cluster_free(struct cluster *cluster);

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

/* For a cluster with requests that `moves_while_busy`, between steps and a few times a second. If a
 * node has come, or there is another cause for a better plan, it sends that plan's weights ahead.
 * Returns whether they are there, so that the move would be short. */
bool cluster_prepare_move(struct cluster *cluster, uint32_t n_tokens);
/* Then this takes the plan. Returns whether the KV cache and the steps under way are gone. The
 * context shrinks, or the pipeline is gone, only if a node is lost meanwhile. */
bool cluster_move(struct cluster *cluster, uint32_t n_tokens);
/* False unless weights are being sent ahead. */
bool cluster_move_progress(const struct cluster *cluster, uint64_t *done_bytes,
                           uint64_t *total_bytes);

const struct model *cluster_model(const struct cluster *cluster);
const struct segment_limits *cluster_limits(const struct cluster *cluster);
uint32_t cluster_context(const struct cluster *cluster);         /* tokens in the KV pool */
uint32_t cluster_longest_request(const struct cluster *cluster); /* that, or the model's limit */
const struct forecast *cluster_forecast(const struct cluster *cluster);
/* What should limit the plan's speed under each load: "prompt", and for a model that generates
 * "answer" and "sequences". Returns how many there are, which is 0 if nothing was measured. */
enum { MAX_FORECAST_LOADS = 3 };
struct load_bottleneck {
    const char *load;
    struct bottleneck bottleneck;
};
size_t cluster_bottlenecks(const struct cluster *cluster,
                           struct load_bottleneck found[MAX_FORECAST_LOADS]);
const struct pacing *cluster_pacing(const struct cluster *cluster);
bool cluster_has_nextn(const struct cluster *cluster);       /* in its latest plan */
uint64_t cluster_nextn_bytes(const struct cluster *cluster); /* that it takes, on all nodes */
/* The most rows of a step in which each still gets the bits that it would get alone. */
uint32_t cluster_exact_rows(const struct cluster *cluster);
/* For the nodes of its pipeline, and of use for as long as that. The caller frees them. */
struct transfers *cluster_new_transfers(struct cluster *cluster, struct error *err);
struct pipeline *cluster_pipeline(struct cluster *cluster); /* NULL unless it is ready to run */

/* The first stands for the master where it takes what the others cannot hold. Unless it is
 * alone, the master is among the rest as well. Their count may grow. */
const struct candidate *cluster_candidates(const struct cluster *cluster, size_t *count);

/* Why a candidate is missing, lost or quarantined; empty if it is not. */
const char *cluster_absence(const struct cluster *cluster, size_t index);
/* Whether it is listed, but has never answered. */
bool cluster_is_missing(const struct cluster *cluster, size_t index);

/* The nodes that hold something, in the order that a token visits them. Those with partial shares
 * come last, and work together. */
size_t cluster_n_nodes(const struct cluster *cluster);
const struct cluster_node *cluster_node(const struct cluster *cluster, size_t index);
/* The one on a candidate's device, or NULL. */
const struct cluster_node *cluster_find_node(const struct cluster *cluster,
                                             const struct candidate *candidate);
/* NULL beyond the last, and while there is no pipeline. */
const struct cluster_link *cluster_link(const struct cluster *cluster, size_t index);
struct device_stats cluster_node_stats(const struct cluster *cluster, size_t index);
