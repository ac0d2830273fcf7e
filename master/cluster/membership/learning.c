#include "master/cluster/membership/learning.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "master/cluster/store/cache_file.h"

#define LEARNT_FOLDER "learnt-v1"

/* A device that was found so slow that plans leave it out runs no step that could clear it. So what
 * is learnt lapses, unless steps confirm it. */
enum { LAPSES_AFTER_S = 7 * 24 * 60 * 60, CONFIRMED_EVERY_S = 60 * 60 };

static double *rate_in(struct speed *speed, enum bound bound) {
    return bound == BOUND_BY_READING ? &speed->read_bytes_per_s : &speed->multiplies_per_s;
}

/* A trial's figures stay to the last bit until the device has clearly changed, or the user has it
 * measured afresh. Either ends what was learnt, since they are in its key. */
static struct buffer key_of(const struct candidate *candidate, const struct model_info *model) {
    struct buffer key = {0};
    buffer_printf(&key, "%s\n%a %a\n%s, %u layers, %" PRIu64 " bytes", candidate->info.name,
                  candidate->trial.read_bytes_per_s, candidate->trial.multiplies_per_s,
                  model->architecture, model->n_layers, (uint64_t)model->weight_bytes);
    return key;
}

void learning_recall(struct candidate *candidate, const struct model_info *model) {
    struct buffer key = key_of(candidate, model);
    struct learnt_rates *learnt = &candidate->learnt;
    if (!cache_file_recall(LEARNT_FOLDER, &key, learnt, sizeof *learnt) ||
        llabs(time(NULL) - learnt->confirmed_at) >= LAPSES_AFTER_S)
        *learnt = (struct learnt_rates){0};
    buffer_free(&key);
}

static void save(struct candidate *candidate, const struct model_info *model) {
    struct buffer key = key_of(candidate, model);
    candidate->learnt.confirmed_at = time(NULL);
    cache_file_write(LEARNT_FOLDER, &key, &candidate->learnt, sizeof candidate->learnt);
    buffer_free(&key);
}

/* A device that has not run the model is taken to do as the best of its twins. Otherwise a spare
 * would always look better than a node that has shown its real speed, and weights would move to it
 * for nothing. */
static double believed_rate(struct candidate *candidate, const struct candidate *all, size_t count,
                            enum bound bound) {
    if (candidate->learnt.rates[bound] > 0)
        return candidate->learnt.rates[bound];
    double best = 0;
    for (const struct candidate *other = all; other < all + count; other++)
        if (candidates_are_same_kind(candidate, other) &&
            speeds_are_near(candidate->trial, other->trial))
            best = fmax(best, other->learnt.rates[bound]);
    return best > 0 ? best : *rate_in(&candidate->trial, bound);
}

static bool are_alike(const struct candidate *a, const struct candidate *b) {
    return candidates_are_same_kind(a, b) && speeds_are_near(a->profile.speed, b->profile.speed);
}

/* Like machines get one speed, so that noise does not make their shares differ. */
static void level_like_devices(struct candidate *candidates, size_t count, size_t *leaders) {
    for (size_t i = 0; i < count; i++)
        while (leaders[i] < i && (leaders[leaders[i]] != leaders[i] ||
                                  !are_alike(&candidates[leaders[i]], &candidates[i])))
            leaders[i]++;
    for (size_t leader = 0; leader < count; leader++) {
        struct speed sum = {0};
        double n = 0;
        for (size_t i = leader; i < count; i++)
            if (leaders[i] == leader) {
                sum.read_bytes_per_s += candidates[i].profile.speed.read_bytes_per_s;
                sum.multiplies_per_s += candidates[i].profile.speed.multiplies_per_s;
                sum.contention += candidates[i].profile.speed.contention;
                n++;
            }
        for (size_t i = leader; i < count; i++)
            if (leaders[i] == leader)
                candidates[i].profile.speed =
                    (struct speed){.read_bytes_per_s = sum.read_bytes_per_s / n,
                                   .multiplies_per_s = sum.multiplies_per_s / n,
                                   .contention = sum.contention / n};
    }
}

/* The first candidate is the master. If there are others, one of them is too, and the first only
 * has a copy of its figures. */
bool learning_set_speeds(struct candidate *candidates, size_t count, struct error *err) {
    size_t *leaders = calloc(count, sizeof *leaders);
    if (!leaders)
        return fail_no_memory(err);
    struct candidate *first = candidates + (count > 1), *end = candidates + count;
    for (struct candidate *each = first; each < end; each++) {
        each->profile.speed = each->trial;
        for (enum bound bound = 0; bound < BOUND_COUNT; bound++)
            *rate_in(&each->profile.speed, bound) =
                believed_rate(each, first, (size_t)(end - first), bound);
    }
    level_like_devices(first, (size_t)(end - first), leaders);
    for (const struct candidate *each = first; each < end; each++)
        if (each->is_master) {
            candidates->profile = each->profile;
            candidates->trial = each->trial;
        }
    free(leaders);
    return true;
}

/* The one that has the figures of a node's device. */
static struct candidate *measured(const struct candidates *candidates, const struct node *node) {
    for (size_t i = 1; node->candidate->is_master && i < candidates->count; i++)
        if (candidates->items[i].is_master)
            return &candidates->items[i];
    return node->candidate;
}

static struct rate_revision observe(struct candidate *candidate, enum bound bound, double pace) {
    const double learnt = candidate->learnt.rates[bound];
    return (struct rate_revision){
        .believed = learnt > 0 ? learnt : *rate_in(&candidate->profile.speed, bound),
        .observed = pace * *rate_in(&candidate->trial, bound)};
}

void learning_update(struct candidates *candidates, const struct node *nodes, size_t n_nodes,
                     const struct paces *paces, const struct model_info *model) {
    struct rate_revision *rates = calloc(n_nodes, sizeof *rates);
    bool has_changed = false;
    for (enum bound bound = 0; rates && bound < BOUND_COUNT; bound++) {
        for (size_t i = 0; i < n_nodes; i++)
            rates[i] = observe(measured(candidates, &nodes[i]), bound, paces_get(paces, i, bound));
        paces_revise(rates, n_nodes);
        for (size_t i = 0; i < n_nodes; i++) {
            struct candidate *candidate = measured(candidates, &nodes[i]);
            const bool is_revised = rates[i].revised > 0;
            if (is_revised)
                candidate->learnt.rates[bound] = rates[i].revised;
            has_changed |= is_revised;
            if (is_revised || (rates[i].observed > 0 && candidate_has_learnt(candidate) &&
                               time(NULL) - candidate->learnt.confirmed_at >= CONFIRMED_EVERY_S))
                save(candidate, model);
        }
    }
    free(rates);
    if (has_changed)
        (void)!learning_set_speeds(candidates->items, candidates->count, &(struct error){""});
}
