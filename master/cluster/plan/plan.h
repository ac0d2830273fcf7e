/* Which node gets which part of a model, and how fast that should be. Pure functions of sizes and
 * speeds.
 *
 * A model is a row of units: its layers, then its output. A plan is a pipeline of stages, which
 * take runs of them, in order. A stage is one node, or a tensor group of consecutive nodes, which
 * take a part of each axis of each of its units. A layer split has only single nodes, and a plain
 * tensor split has one group. All that is known of a unit is what its operations cost and need, and
 * no two units need be alike. */
#pragma once

#include "engine/arch/cost.h"
#include "engine/arch/share.h"
#include "engine/exec/speed.h"

enum split_mode { SPLIT_LAYER, SPLIT_TENSOR, SPLIT_AUTO };
#define SPLIT_MODE_NAMES "layer|tensor|auto"
const char *split_mode_name(enum split_mode mode);

/* Between the master and a worker. Zeros stand for a device of the master's own. */
struct link_speed {
    double round_trip_s, bytes_per_s;
};

struct profile {
    struct speed speed;
    struct link_speed link;
};

/* What the first node of a stage keeps of it, while the planner places. */
struct planned_stage {
    uint32_t span;      /* of the nodes from it to its last member; 0 if it leads no stage */
    uint32_t max_units; /* that its members are known to be able to deal out */
    struct range held;
};

struct plan_node {
    uint64_t free_bytes;
    double share; /* if shares are given by hand */
    bool is_master, is_cpu, is_excluded;
    bool can_link; /* directly to other nodes */
    struct profile profile;
    struct range held; /* units that stay with its stage, if memory allows */
    uint64_t lacking_features, lacking_formats; /* of those that the units need */

    /* The result. The ranges count only if it is partial. */
    uint32_t first_unit, n_units;
    bool is_partial;
    struct range parts[AXIS_COUNT];
    struct range queries; /* as a share has them */

    /* For the planner's own use. */
    struct planned_stage stage;
    bool is_in_stage, is_marked;
};

/* What guesses tokens ahead of an answer. */
struct plan_drafter {
    double hit_rate;       /* below 1; 0 without a drafter */
    uint32_t max_drafts;   /* under way */
    bool is_nextn;         /* or else it is a model on the master, */
    uint64_t weight_bytes; /* which reads these for each guess */
};

struct plan {
    const struct layer_cost *units;
    uint32_t n_units;
    const struct layer_cost *nextn; /* optional: a nextn head, which goes with the output */
    struct plan_drafter drafter;
    uint32_t axis_sizes[AXIS_COUNT];
    uint32_t n_queries_each; /* that members may divide, of each KV head */
    uint32_t max_step_rows;
    bool is_batch_sensitive; /* on a CPU, its logits depend on how a prompt is cut */
    bool has_narrow_sums;
    uint64_t work_bytes;       /* what a node needs besides its part of the units */
    uint32_t n_spare_pages;    /* in the pool, besides those for the context */
    uint32_t max_window_pages; /* that a windowed layer needs in any context, or 0 */
    uint32_t n_slots;          /* of recurrent state, whatever the context */
    uint32_t max_offloaded;    /* units that may leave the master */

    enum split_mode mode; /* never SPLIT_AUTO */
    uint32_t group_size;  /* of a tensor split, whose last group may be smaller; 0: all nodes */
    bool has_shares;      /* if not, shares follow speed, within memory */
    bool favours_fastest; /* a layer split then fills the fastest nodes first */
    bool favours_answers; /* stages are even for rows that all have outputs, not for a prompt */
    bool offers_output;   /* to a node that cannot run the last layer, and so would have no more */
    bool was_chosen;      /* by plan_choose */
    bool bars_tensor;     /* from that choice */

    /* The listed nodes, after one that stands for the master: that takes only what they cannot hold
     * or may not have. If the master is listed too, at most one of the two gets any units. */
    struct plan_node *nodes;
    size_t n_nodes;
};

/* The nodes of one stage of a placed plan: those from `first` to before `end` that have units. */
struct members {
    const struct plan_node *first, *end;
    uint32_t count; /* 0 after the last stage */
};
/* The one after `{0}` is the first. */
struct members plan_next_stage(const struct plan *plan, struct members previous);

uint32_t plan_pages(const struct plan *plan, uint32_t n_context);

/* Whether a node may be given a unit. The output is for nodes that could have the last layer too,
 * unless the plan offers it to the others, or the node holds it already. */
bool plan_allows(const struct plan *plan, const struct plan_node *node, uint32_t unit);

/* What a node needs for `n_units` whole units from `first` on. */
uint64_t plan_bytes(const struct plan *plan, uint32_t first, uint32_t n_units, uint32_t n_context);
/* What it needs for all that it was given. */
uint64_t plan_node_bytes(const struct plan *plan, const struct plan_node *node, uint32_t n_context);

/* Gives each node its part, of units that it is allowed, and says whether they all fit. If not, the
 * nodes are left with their shares as if memory were no limit. */
bool plan_place(struct plan *plan, uint32_t n_context);

/* The largest context up to `limit` that fits, or 0. The master takes layers that the listed nodes
 * could hold only if that is needed for `floor` tokens, and then for no more than that. A chosen
 * plan goes past `floor` only as far as it stays about as fast. */
uint32_t plan_largest_context(struct plan *plan, uint32_t floor, uint32_t limit);

/* Raises `n_slots` towards `limit`, as far as that context still fits with no more layers on the
 * master, and a chosen plan stays about as fast. Place the plan again afterwards. */
void plan_add_slots(struct plan *plan, uint32_t n_context, uint32_t limit);

/* Sets the mode, the group size and the excluded nodes that give the least predicted `seconds`, and
 * places. If nothing fits, it is a layer split over all nodes, and false. */
bool plan_choose(struct plan *plan, uint32_t n_context);

enum { USUAL_PROMPT = 512, USUAL_ANSWER = 128, USUAL_SEQUENCES = 16, LONG_PROMPT = 2048 };
#define USUAL_HIT_RATE 0.75 /* between a good drafter's in chat and in code */

enum bottleneck_kind {
    BOTTLENECK_NODE,        /* its computing */
    BOTTLENECK_SUMS,        /* of that node's group, in which it has the worst link */
    BOTTLENECK_HAND_OFF,    /* from that node to the peer */
    BOTTLENECK_MASTER_LINK, /* which carries all that is not sent directly */
    BOTTLENECK_DRAFTER,
    BOTTLENECK_KIND_COUNT,
};
const char *bottleneck_kind_name(enum bottleneck_kind kind);

/* Where steps follow one another, it is what sets their pace. Where they wait for one another, as
 * an answer's do, it is the kind of delay that adds up to the most, and the largest of those. */
struct bottleneck {
    enum bottleneck_kind kind;
    size_t node, peer; /* among the plan's nodes, of which the first is the master */
    double share;      /* of the time, for that kind */
};

struct rate {
    double tokens_per_s;
    double link_share; /* of the time, in which the master's link is sending */
    struct bottleneck bottleneck;
};

struct prediction {
    struct rate prompt, answer, sequences; /* of those usual sizes; the last is their total */
    struct rate drafted;                   /* the answer with the plan's drafter; 0 without one */
    double seconds;                        /* for one such prompt and answer, with drafts */
};

/* These are for a plan that has been placed. */
struct prediction plan_predict(const struct plan *plan);
struct rate plan_predict_prompt(const struct plan *plan, uint32_t n_tokens);

/* The shape of a step. Its rows are at that position on average. */
struct step_load {
    double n_rows, n_outputs, n_sequences, position;
};

/* What a placed node has to compute. It borrows the plan's units. */
struct workload {
    const struct layer_cost *units;
    uint32_t n_units;
    struct range own_units;
    bool keeps_rows; /* the last layer runs for all of them, to feed a nextn head */
    double fractions[AXIS_COUNT];
    double others_queries; /* the fraction of all query heads that others have, of its KV heads */
};
struct workload plan_workload(const struct plan *plan, const struct plan_node *node);
/* How long a step keeps the node itself busy, without any wait for others. */
double workload_seconds(const struct workload *workload, struct speed speed, struct step_load load);

/* How to cut prompts so that the stages stay busy. */
struct pacing {
    uint32_t n_stages, min_rows, max_rows;
    double overhead_rows; /* a step of n rows takes as long as n and this many more */
};
struct pacing plan_pacing(const struct plan *plan);
/* For the next chunk of prompts of that length, of which `n_unsent` rows have yet to start. */
uint32_t pacing_rows(const struct pacing *pacing, size_t n_prompt, size_t n_unsent);
/* The most rows of prompts in a step while answers wait for it. */
uint32_t pacing_shared_rows(const struct pacing *pacing);
