#include "master/cluster/membership/profile.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "kernels/numbers.h"
#include "master/cluster/membership/learning.h"
#include "master/cluster/store/cache_file.h"

#define SPEED_FOLDER "speeds-v1"
#define LEAST_OWN_TIME 0.1

enum { SPEED_FRESH_S = 60 * 60, SUSPECT_FRESH_S = 2 * 60 };
/* Each suspect device gets a few more trials. A slow spell can last seconds, so those that are
 * worth a wait get further ones, until the second number has been run on all devices together. */
enum { RETRIALS_EACH = 2, MOST_RETRIALS = 10 };

struct stored_speed {
    struct speed speed;
    uint64_t worker;
    int64_t measured_at;
};

static bool falls_short(struct speed speed, struct speed of) {
    return speed.read_bytes_per_s * NEAR_SPEED < of.read_bytes_per_s ||
           speed.multiplies_per_s * NEAR_SPEED < of.multiplies_per_s;
}

static struct speed faster_of(struct speed a, struct speed b) {
    return (struct speed){.read_bytes_per_s = fmax(a.read_bytes_per_s, b.read_bytes_per_s),
                          .multiplies_per_s = fmax(a.multiplies_per_s, b.multiplies_per_s),
                          .contention =
                              (a.read_bytes_per_s > b.read_bytes_per_s ? a : b).contention};
}

/* What it would do with its cores to itself. */
static struct speed unhindered(struct speed speed) {
    const double own = fmax(1 - speed.contention, LEAST_OWN_TIME);
    return (struct speed){.read_bytes_per_s = speed.read_bytes_per_s / own,
                          .multiplies_per_s = speed.multiplies_per_s / own,
                          .contention = 0};
}

/* How much hangs on a speed. */
enum stake {
    STAKE_ADVICE, /* the run is the same at any speed */
    STAKE_SOME,   /* it is used, but is not worth a wait */
    STAKE_HIGH,   /* shares or a prediction rest on it, so a slow spell is waited out */
};

static enum stake stake_at_start(const struct candidate *candidates, size_t count,
                                 const struct cluster_settings *settings) {
    size_t n_listed = 0;
    for (size_t i = 0; i < count; i++)
        n_listed += candidates[i].is_listed;
    if (settings->speed_use == SPEEDS_TO_PREDICT || settings->mode == SPLIT_AUTO ||
        (n_listed > 1 && !settings->n_shares))
        return STAKE_HIGH;
    return n_listed > 1 || settings->speed_use == SPEEDS_TO_PACE ? STAKE_SOME : STAKE_ADVICE;
}

/* What is known of one device's speed. */
struct reading {
    struct candidate *candidate;
    struct speed_trial trial;
    struct buffer key;
    struct speed old; /* zeros if none is stored */
    enum stake stake;
    bool is_measured;
    unsigned n_trials;
};

/* A device that lacks the model's main type can still get the layers that are of other types. It
 * is timed on the usual ones among those. */
static uint32_t format_to_time(const struct device_info *device, uint32_t main_format) {
    const uint32_t choices[] = {main_format, FORMAT_Q4_K, FORMAT_Q8_0, FORMAT_F16, FORMAT_F32};
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (device->formats >> choices[i] & 1)
            return choices[i];
    return main_format;
}

static bool measure_once(struct reading *reading, struct error *err) {
    struct candidate *candidate = reading->candidate;
    struct speed found;
    if (!candidate->device->ops->measure(candidate->device, &reading->trial, &found, err))
        return fail_within(err, "%s", candidate->info.name);
    candidate->trial = faster_of(candidate->trial, found);
    reading->is_measured = candidate->trial.read_bytes_per_s > 0;
    reading->n_trials++;
    return true;
}

/* It is measured again after an hour, and when its worker has restarted, if the plan depends on it.
 * While other masters use a worker, a measurement would be of them too. */
static bool start_reading(struct reading *reading, const struct model_info *model,
                          const struct cluster_settings *settings, struct error *err) {
    const struct device_info *info = &reading->candidate->info;
    const struct speed_trial *trial = &reading->trial;
    reading->trial = (struct speed_trial){.format = format_to_time(info, model->main_format),
                                          .model_bytes = model->weight_bytes};
    buffer_printf(&reading->key, "%s\n%s\n%u threads on %s\ntype %u, size %d", info->name,
                  info->hardware.description, info->hardware.n_threads,
                  !info->worker && settings->cpu.cpus ? settings->cpu.cpus : "", trial->format,
                  ilogb((double)min_size(trial->model_bytes, 1 << 29)));
    struct stored_speed stored;
    if (!settings->remeasures &&
        cache_file_recall(SPEED_FOLDER, &reading->key, &stored, sizeof stored)) {
        reading->old = stored.speed;
        const bool is_same_worker = stored.worker == info->worker || reading->stake == STAKE_ADVICE;
        if (info->others_bytes > 0 ||
            (is_same_worker && llabs(time(NULL) - stored.measured_at) < SPEED_FRESH_S))
            return true;
    }
    return !reading->candidate->device || !(info->formats >> trial->format & 1) ||
           measure_once(reading, err);
}

/* What it did before, or else the best that its like can do. Zeros if nothing tells. */
static struct speed expected_speed(const struct reading *reading, const struct reading *all,
                                   size_t count) {
    struct speed expected = reading->old;
    for (size_t i = 0; i < count && reading->old.read_bytes_per_s == 0; i++)
        if (&all[i] != reading && all[i].trial.format == reading->trial.format &&
            candidates_are_same_kind(all[i].candidate, reading->candidate))
            expected = faster_of(
                expected, unhindered(all[i].is_measured ? all[i].candidate->trial : all[i].old));
    return expected;
}

/* A passing load only ever makes a device seem slower. With nothing to hold it against, one trial
 * is too little to plan by. */
static bool is_suspect(const struct reading *reading, const struct reading *all, size_t count) {
    if (!reading->is_measured)
        return false;
    const struct speed expected = expected_speed(reading, all, count);
    return expected.read_bytes_per_s > 0 ? falls_short(reading->candidate->trial, expected)
                                         : reading->n_trials < 2 && reading->stake != STAKE_ADVICE;
}

/* It is slower than the programs that share its cores account for. */
static bool is_worth_a_wait(const struct reading *reading, const struct reading *all,
                            size_t count) {
    return reading->stake == STAKE_HIGH && reading->candidate->is_listed &&
           falls_short(unhindered(reading->candidate->trial), expected_speed(reading, all, count));
}

static bool retry_suspect(struct reading *readings, size_t count, const struct observer *user,
                          struct error *err) {
    for (unsigned n_run = 0, n_before = 1; n_run != n_before;) {
        n_before = n_run;
        for (struct reading *reading = readings; reading < readings + count; reading++) {
            const bool has_time =
                reading->n_trials <= RETRIALS_EACH ||
                (n_run < MOST_RETRIALS && is_worth_a_wait(reading, readings, count));
            if (!has_time || !is_suspect(reading, readings, count))
                continue;
            if (!observer_check(user, err) || !measure_once(reading, err))
                return false;
            n_run++;
        }
    }
    return true;
}

/* A speed that is still suspect is used now, and its file is dated so that it soon goes stale. If
 * the next trial agrees with it, the device has really slowed. */
static void finish_reading(struct reading *reading, bool is_provisional) {
    struct candidate *candidate = reading->candidate;
    if (reading->is_measured)
        reading->old.contention = candidate->trial.contention;
    if (!reading->is_measured || speeds_are_near(candidate->trial, reading->old))
        candidate->trial = reading->old;
    const int64_t measured_at = time(NULL) - (is_provisional ? SPEED_FRESH_S - SUSPECT_FRESH_S : 0);
    const struct stored_speed stored = {.speed = candidate->trial,
                                        .worker = candidate->info.worker,
                                        .measured_at =
                                            candidate->info.others_bytes > 0 ? 0 : measured_at};
    if (reading->is_measured)
        cache_file_write(SPEED_FOLDER, &reading->key, &stored, sizeof stored);
}

static bool find_speeds(struct candidate *candidates, size_t count, const struct model_info *model,
                        const struct cluster_settings *settings, enum stake stake,
                        struct error *err) {
    const struct observer user = cluster_user(settings);
    struct reading *readings = calloc(count + 1, sizeof *readings);
    if (!readings)
        return fail_no_memory(err);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        readings[i] = (struct reading){.candidate = &candidates[i], .stake = stake};
        ok = observer_check(&user, err) && start_reading(&readings[i], model, settings, err);
    }
    ok = ok && retry_suspect(readings, count, &user, err);
    for (size_t i = 0; i < count; i++) {
        if (ok)
            finish_reading(&readings[i], is_suspect(&readings[i], readings, count));
        if (ok && !settings->remeasures)
            learning_recall(&candidates[i], model);
        buffer_free(&readings[i].key);
    }
    free(readings);
    return ok;
}

/* The first candidate is the master, and if there are others, one of them is too. */
bool profile_all(struct candidate *candidates, size_t count, const struct model_info *model,
                 const struct cluster_settings *settings, struct error *err) {
    const size_t first = count > 1;
    for (size_t i = first; i < count; i++)
        if (candidate_is_worker(&candidates[i]) &&
            !profile_link(&candidates[i], model, settings, err))
            return fail_within(err, "%s", candidates[i].info.name);
    const enum stake stake = stake_at_start(candidates + first, count - first, settings);
    return find_speeds(candidates + first, count - first, model, settings, stake, err) &&
           learning_set_speeds(candidates, count, err);
}

bool profile_newcomer(struct candidate *candidate, const struct model_info *model,
                      const struct cluster_settings *settings, struct error *err) {
    candidate->profile = (struct profile){0};
    candidate->trial = (struct speed){0};
    candidate->learnt = (struct learnt_rates){0};
    return (profile_link(candidate, model, settings, err) ||
            fail_within(err, "%s", candidate->info.name)) &&
           find_speeds(candidate, 1, model, settings, STAKE_SOME, err);
}

bool profile_worker(struct candidates *candidates, size_t index, const struct model_info *model,
                    const struct cluster_settings *settings, struct error *err) {
    return profile_newcomer(&candidates->items[index], model, settings, err) &&
           learning_set_speeds(candidates->items, candidates->count, err);
}
