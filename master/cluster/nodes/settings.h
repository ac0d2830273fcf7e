/* What a cluster is asked to be. */
#pragma once

#include "engine/base/observer.h"
#include "engine/exec/cpu.h"
#include "master/cluster/link/remote.h"
#include "master/cluster/plan/plan.h"

/* Workers that are only imagined, for a plan that is never loaded. They are like the last listed
 * device, or else like the master. */
struct supposed_workers {
    uint32_t count;
    struct link_speed link;
};

/* What the devices' speeds serve for. All but the first have them measured in any case. */
enum speed_use { SPEEDS_TO_CHOOSE, SPEEDS_TO_PACE, SPEEDS_TO_PREDICT };

/* A plan takes the model's nextn head only if that leaves the layers their room. */
enum nextn_use { NEXTN_UNUSED, NEXTN_WHERE_EXACT, NEXTN_ANYWHERE };

struct cluster;

struct cluster_settings {
    const char *nodes;             /* optional: as --rpc takes them */
    struct remote_settings remote; /* its `notice`, `interrupted` and `siblings` serve it all */
    struct cpu_settings cpu;       /* the master's own */
    const char *devices;           /* optional: its own to use, as --device takes them */
    enum split_mode mode;
    uint32_t group_size;  /* of a tensor split; 0: all nodes are one group */
    const double *shares; /* optional: -ts, one for each listed device */
    size_t n_shares;
    int32_t max_offloaded_layers; /* -ngl; negative: no limit. The output counts as a layer. */
    int32_t n_context;            /* -c; 0: the trained context; negative: that, or what fits */
    struct cache_formats cache;   /* -ctk and -ctv */
    bool keeps_all_positions;     /* in windowed layers too */
    uint32_t max_step_rows;       /* -ub */
    uint32_t n_sequences;
    /* If above 0, the first plan may take a lower multiple of this as `n_sequences`, where their
     * recurrent state does not fit. It is the sequences of one of a server's answers. */
    uint32_t sequences_each;
    uint32_t max_step_outputs; /* rows of logits in a step, where one a sequence is too few */
    uint32_t n_draft_outputs;  /* more for drafts, if they leave the layers their room */
    enum nextn_use nextn_use;
    double
        draft_hit_rate; /* that plans count on, for a draft model or a nextn head; 0: the usual */
    bool extrapolates;  /* requests may outgrow what the model was trained on, to be measured */
    enum speed_use speed_use;
    bool has_no_links;     /* all that the nodes exchange passes the master */
    bool remeasures;       /* take nothing from earlier measurements */
    bool recovers;         /* a lost worker's part moves to the others; if not, it is an error */
    bool moves_while_busy; /* to a better plan, whose weights it sends ahead */
    struct supposed_workers supposed;
    /* Optional: another model in this process, planned but not yet loaded, whose memory is kept
     * free. It outlives this cluster. */
    const struct cluster *neighbour;
    bool leaves_room; /* a default context leaves a quarter of the memory for it to later models */
    bool makes_do;    /* any plan with a useful context is better than to unload a sibling */
    /* Optional: called some ten times a second while weights load, and once at the end with the
     * total, on the caller's thread, with `remote.context`. */
    void (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
    /* Optional: called on the caller's thread as a recovery starts, and when it has a new plan. */
    struct {
        void (*call)(void *context);
        void *context;
    } on_change;
};

static inline struct observer cluster_user(const struct cluster_settings *settings) {
    return (struct observer){.notice = settings->remote.notice,
                             .context = settings->remote.context,
                             .interrupted = settings->remote.interrupted};
}
