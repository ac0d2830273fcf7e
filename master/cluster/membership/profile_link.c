/* The part of profile.h that times a link. */
#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "engine/base/clock.h"
#include "kernels/numbers.h"
#include "master/cluster/membership/profile.h"
#include "master/cluster/store/cache_file.h"

#define LINK_FOLDER "links-v1"
#define NEAR_RATE 1.3
#define NEAR_LINK 2
#define LINK_JITTER_S 300e-6
#define LONG_ECHO_S 0.02

enum {
    LINK_FRESH_S = 24 * 60 * 60,
    N_ROUND_TRIPS = 9,
    CHECK_BYTES = 128 << 10,
    SMALL_CHECK_BYTES = 16 << 10, /* for a model that is itself quickly sent */
    SMALL_MODEL_BYTES = 64 << 20,
    FIRST_ECHO_BYTES = 256 << 10,
    MAX_ECHO_BYTES = 8 << 20,
};

struct stored_link {
    struct link_speed link;
    double check_s; /* of the echo that each start repeats */
    int64_t measured_at;
};

static int compare_seconds(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The median of up to N_ROUND_TRIPS echoes, or the shorter of two. Slow ones are not repeated. */
static bool time_echo(struct device *device, size_t bytes, size_t n_wanted, double *seconds,
                      struct error *err) {
    double times[N_ROUND_TRIPS];
    size_t count = 0;
    for (double total_s = 0; count < n_wanted && total_s < 10 * LONG_ECHO_S; count++) {
        const double start = clock_seconds();
        if (!device->ops->echo(device, bytes, err))
            return false;
        total_s += times[count] = clock_seconds() - start;
    }
    qsort(times, count, sizeof *times, compare_seconds);
    *seconds = times[(count - 1) / 2];
    return true;
}

static bool measure_rate(struct device *device, uint64_t model_bytes, struct link_speed *link,
                         struct error *err) {
    for (size_t bytes = FIRST_ECHO_BYTES;; bytes *= 3) {
        double seconds;
        if (!time_echo(device, bytes, 2, &seconds, err))
            return false;
        seconds = fmax(seconds - link->round_trip_s, seconds / 10);
        link->bytes_per_s = (double)bytes / seconds;
        if (seconds > LONG_ECHO_S || 3 * bytes > min_size(MAX_ECHO_BYTES, model_bytes / 8))
            return true;
    }
}

static bool is_near_time(double a, double b) {
    return fmax(a, b) < NEAR_LINK * fmin(a, b) + LINK_JITTER_S;
}

/* A few short echoes show whether it is still the same link. A change must show twice. */
static bool check_link(struct device *device, size_t check_bytes, const struct stored_link *old,
                       struct stored_link *found, bool *is_same, struct error *err) {
    for (int i = 0; i < 2 && !*is_same; i++) {
        if (!time_echo(device, 0, N_ROUND_TRIPS, &found->link.round_trip_s, err) ||
            !time_echo(device, check_bytes, 1, &found->check_s, err))
            return false;
        *is_same = old && is_near_time(found->link.round_trip_s, old->link.round_trip_s) &&
                   is_near_time(found->check_s, old->check_s);
    }
    return true;
}

bool profile_link(struct candidate *candidate, const struct model_info *model,
                  const struct cluster_settings *settings, struct error *err) {
    const size_t check_bytes =
        model->weight_bytes < SMALL_MODEL_BYTES ? SMALL_CHECK_BYTES : CHECK_BYTES;
    struct stored_link stored = {0}, found = {.measured_at = time(NULL)};
    struct buffer key = {0};
    buffer_printf(&key, "%s\n%s\n%zu", candidate->info.name,
                  settings->remote.key_path ? "keyed" : "plain", check_bytes);
    const bool is_known =
        !settings->remeasures && cache_file_recall(LINK_FOLDER, &key, &stored, sizeof stored);
    const bool is_shared = candidate->info.others_bytes > 0;
    bool is_same = is_known && is_shared;
    bool ok = check_link(candidate->device, check_bytes, is_known ? &stored : NULL, &found,
                         &is_same, err);
    const bool is_stale =
        is_same && !is_shared && llabs(found.measured_at - stored.measured_at) > LINK_FRESH_S;
    if (ok && (!is_same || is_stale)) {
        ok = measure_rate(candidate->device, model->weight_bytes, &found.link, err);
        if (is_stale &&
            fabs(log(found.link.bytes_per_s / stored.link.bytes_per_s)) < log(NEAR_RATE))
            found.link = stored.link;
        stored = found;
        if (ok && !is_shared)
            cache_file_write(LINK_FOLDER, &key, &stored, sizeof stored);
    }
    candidate->profile.link = stored.link;
    buffer_free(&key);
    return ok;
}
