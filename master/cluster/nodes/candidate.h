/* A device as the cluster knows it, and its part in a plan. */
#pragma once

#include "engine/exec/device.h"
#include "master/cluster/plan/paces.h"
#include "master/cluster/plan/plan.h"

/* What a device has been given. */
struct holding {
    struct buffer weights; /* of struct weight_source: the whole ones, in order of their handles */
    bool is_touched;       /* it may have more than those */
};

/* What a device's steps with this model have shown. It is also the form of a cache file. */
struct learnt_rates {
    double rates[BOUND_COUNT]; /* the two of a struct speed; 0 where the trial's stands */
    int64_t confirmed_at;
};

/* A device that the planner may use. */
struct candidate {
    struct device *device; /* NULL if it is only supposed, or while its worker is lost */
    struct device_info info;
    struct profile profile; /* what plans go by, which follows from the next two */
    struct speed trial;
    struct learnt_rates learnt;
    bool is_master; /* the master's CPU */
    bool is_listed; /* if not, it is only for advice */
    bool is_used;
    bool is_out;        /* no plan can have it for now */
    struct range units; /* its layers in the latest plan, with the output as one more */
    struct holding holding;
};

static inline bool candidate_has_learnt(const struct candidate *candidate) {
    return candidate->learnt.rates[BOUND_BY_READING] > 0 ||
           candidate->learnt.rates[BOUND_BY_MULTIPLYING] > 0;
}

struct cluster_node {
    const struct device_info *device;
    const struct profile *profile;
    uint32_t stage; /* from 0; the members of a tensor group have the same */
    struct share share;
    uint64_t weight_bytes, cache_bytes, work_bytes;
    uint64_t nextn_bytes; /* that a nextn head takes, of all those */
};

/* Two nodes of a plan that exchange numbers, by their places in it. A hand-off to or from the
 * master's own devices has nobody to pass, and is not one of these. */
struct cluster_link {
    uint32_t nodes[2];
    bool carries_sums; /* if not, the first hands its activations to the second */
    bool is_direct;
    char cause[400]; /* why they pass the master */
};

/* Sequences, by their numbers in a step. */
struct casualties {
    bool includes[MAX_SEQUENCES];
};
