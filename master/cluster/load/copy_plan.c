/* A load ends when the busiest link does. No plan can beat the time of the taker that lacks most,
 * so up to that time peers give all that they can, which leaves the master's link to the steps.
 * Beyond it, the master takes a weight whenever it would be done with it sooner. It takes whole
 * weights, since it sends those while the peers work, and the rest of a weight only after them. */
#include "master/cluster/load/copy_plan.h"

#include <math.h>
#include <stdlib.h>

struct loads {
    const struct copy_party *parties;
    size_t n_parties;
    double *bytes; /* that each party gives so far */
    double master_bytes, master_bytes_per_s, least_s;
};

static double seconds_with(const struct loads *loads, uint32_t party, double more_bytes) {
    return (loads->bytes[party] + more_bytes) / loads->parties[party].bytes_per_s;
}

/* The holder that would be done soonest with that much more to give. */
static uint32_t best_holder(const struct loads *loads, const struct lacking_strip *strips,
                            size_t index, double bytes) {
    uint32_t best = GIVER_MASTER;
    for (uint32_t i = 0; i < loads->n_parties; i++)
        if (i != strips[index].taker && loads->parties[i].is_held &&
            loads->parties[i].is_held[index] &&
            (best == GIVER_MASTER ||
             seconds_with(loads, i, bytes) < seconds_with(loads, best, bytes)))
            best = i;
    return best;
}

static void plan_weight(struct loads *loads, struct lacking_strip *strips, size_t first,
                        size_t end) {
    double bytes = 0, peers_s = 0;
    for (size_t i = first; i < end; i++) {
        const uint32_t giver = strips[i].giver = best_holder(loads, strips, i, strips[i].bytes);
        if (giver == GIVER_MASTER)
            continue;
        bytes += strips[i].bytes;
        loads->bytes[giver] += strips[i].bytes;
        peers_s = fmax(peers_s, seconds_with(loads, giver, 0));
    }
    if (peers_s <= fmax(loads->least_s, (loads->master_bytes + bytes) / loads->master_bytes_per_s))
        return;
    loads->master_bytes += bytes;
    for (size_t i = first; i < end; i++) {
        if (strips[i].giver != GIVER_MASTER)
            loads->bytes[strips[i].giver] -= strips[i].bytes;
        strips[i].giver = GIVER_MASTER;
    }
}

bool copy_plan(const struct copy_party *parties, size_t n_parties, uint64_t other_bytes,
               struct lacking_strip *strips, size_t n_strips, struct error *err) {
    struct loads loads = {.parties = parties,
                          .n_parties = n_parties,
                          .bytes = calloc(n_parties + 1, sizeof *loads.bytes),
                          .master_bytes = (double)other_bytes};
    if (!loads.bytes)
        return fail_no_memory(err);
    for (size_t i = 0; i < n_strips; i++) { /* for now, what each takes */
        loads.bytes[strips[i].taker] += strips[i].bytes;
        if (best_holder(&loads, strips, i, 0) == GIVER_MASTER)
            loads.master_bytes += strips[i].bytes;
    }
    for (uint32_t i = 0; i < n_parties; i++) {
        loads.least_s = fmax(loads.least_s, seconds_with(&loads, i, 0));
        loads.master_bytes_per_s = fmax(loads.master_bytes_per_s, parties[i].bytes_per_s);
        loads.bytes[i] = 0;
    }
    for (size_t first = 0, end = 0; first < n_strips; first = end) {
        while (end < n_strips && strips[end].weight == strips[first].weight)
            end++;
        plan_weight(&loads, strips, first, end);
    }
    free(loads.bytes);
    return true;
}
