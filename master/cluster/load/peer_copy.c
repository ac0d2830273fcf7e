/* A copy goes from cache to cache, and knows nothing of leases or devices. The ordinary load then
 * offers each weight, finds its strips in the cache, and sends whichever are not there. So every
 * failure, from a firewall to a damaged strip, ends the same way, and needs no code of its own.
 *
 * The copy's thread lists the needed strips whose hashes the master remembers, which are all that
 * it has ever sent to anyone. It asks each worker which of its own it lacks, and then all workers
 * which of those they have. copy_plan.h chooses the givers, and the thread starts them and follows
 * their progress. Meanwhile each device's sender does the weights that no peer helps with. */
#include "master/cluster/load/peer_copy.h"

#include <poll.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/base/doorbell.h"
#include "engine/base/thread.h"
#include "engine/exec/peers.h"
#include "kernels/numbers.h"
#include "master/cluster/load/copy_plan.h"
#include "master/cluster/load/copy_rounds.h"
#include "proto/encoding_copies.h"

enum { LEAST_BYTES = 8 << 20 /* that are worth the round trips */, POLL_MS = 20 };

static const double unmeasured_bytes_per_s = 1e8;
static const double least_pace = 0.25; /* of its share of the master's link, for a taker to go on */

struct need {
    const struct buffer *weights;
    size_t n_weights;
    uint32_t taker, first_weight; /* the weights of all needs are numbered in a row */
};

/* Strips, in two arrays of one length. */
struct strip_list {
    struct buffer strips; /* of struct lacking_strip */
    struct buffer hashes;
};

struct peer_copy {
    struct sending *sending;
    struct buffer needs;
    uint32_t n_weights;
    struct thread thread;
    atomic_bool is_over;

    struct doorbell *planned; /* from when it rings, the next two and the needs are the senders' */
    atomic_bool is_planned;
    bool *is_helped; /* for each weight */
    size_t n_takers;

    struct copy_rounds rounds;
    struct copy_worker workers[];
};

static uint32_t find_worker(const struct peer_copy *copy, uint64_t id) {
    uint32_t index = 0;
    while (index < copy->rounds.count && copy->workers[index].id != id)
        index++;
    return index;
}

/* On loopback a trial shows only how busy the cores were. */
static double link_rate(const struct candidate *candidate) {
    const double measured = candidate->profile.link.bytes_per_s;
    return measured > 0 && !address_is_loopback(&remote_device_origin(candidate->device)->address)
               ? measured
               : unmeasured_bytes_per_s;
}

struct peer_copy *peer_copy_new(struct givers givers, const struct cluster_settings *settings,
                                struct sending *sending) {
    struct peer_copy *copy = calloc(1, sizeof *copy + givers.count * sizeof *copy->workers);
    if (!copy)
        return NULL;
    copy->sending = sending;
    copy->rounds = (struct copy_rounds){.workers = copy->workers,
                                        .timeout_s = settings->remote.timeout_s,
                                        .is_over = &copy->is_over};
    for (const struct candidate *candidate = givers.items;
         candidate < givers.items + givers.count && copy->rounds.count < MAX_PEERS; candidate++) {
        const struct device_info *info = &candidate->info;
        if (candidate->device && !candidate->is_out && info->worker && info->takes_strips &&
            info->can_link && find_worker(copy, info->worker) == copy->rounds.count)
            copy->workers[copy->rounds.count++] =
                (struct copy_worker){.origin = *remote_device_origin(candidate->device),
                                     .id = info->worker,
                                     .bytes_per_s = link_rate(candidate)};
    }
    if (!settings->has_no_links && copy->rounds.count >= 2 &&
        (copy->planned = doorbell_new(&(struct error){""})))
        return copy;
    peer_copy_free(copy);
    return NULL;
}

void peer_copy_free(struct peer_copy *copy) {
    if (!copy)
        return;
    copy->is_over = true;
    thread_join(&copy->thread);
    copy_rounds_close(&copy->rounds);
    doorbell_free(copy->planned);
    buffer_free(&copy->needs);
    free(copy->is_helped);
    free(copy);
}

void peer_copy_add(struct peer_copy *copy, const struct device_info *device,
                   const struct buffer *weights) {
    const size_t count = BUFFER_COUNT(weights, struct weight_source);
    if (!copy || count == 0 || find_worker(copy, device->worker) == copy->rounds.count)
        return;
    BUFFER_PUSH(&copy->needs, struct need, .weights = weights, .n_weights = count,
                .taker = find_worker(copy, device->worker), .first_weight = copy->n_weights);
    copy->n_weights += (uint32_t)count;
}

/* The copy's thread. */

static size_t count_strips(const struct strip_list *list) {
    return list->strips.failed || list->hashes.failed ? 0
                                                      : BUFFER_COUNT(&list->hashes, struct hash);
}

static void add_strip(struct strip_list *list, const struct lacking_strip *strip,
                      const struct hash *hash) {
    buffer_append(&list->strips, strip, sizeof *strip);
    buffer_append(&list->hashes, hash, sizeof *hash);
}

static uint64_t list_bytes(const struct strip_list *list) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < count_strips(list); i++)
        bytes += BUFFER_ITEMS(&list->strips, struct lacking_strip)[i].bytes;
    return bytes;
}

static void free_list(struct strip_list *list) {
    buffer_free(&list->strips);
    buffer_free(&list->hashes);
}

/* Returns the bytes of the strips whose hashes are not known. */
static uint64_t list_known(const struct peer_copy *copy, const struct need *need,
                           struct strip_list *list) {
    uint64_t unknown_bytes = 0;
    for (uint32_t i = 0; i < need->n_weights; i++) {
        const struct weight_source *source = &BUFFER_ITEMS(need->weights, struct weight_source)[i];
        struct weight_hashes hashes;
        weight_hashes_open(&hashes, copy->sending->hashes, source);
        for (size_t index = 0; index < weight_source_count_strips(source); index++) {
            const struct weight_part part = weight_source_strip(source, index);
            const struct lacking_strip strip = {
                .taker = need->taker,
                .bytes = (uint32_t)weight_part_bytes(&source->shape, &part),
                .weight = need->first_weight + i};
            struct hash hash;
            if (weight_hashes_find(&hashes, &part, &hash))
                add_strip(list, &strip, &hash);
            else
                unknown_bytes += strip.bytes;
        }
        weight_hashes_close(&hashes);
    }
    return unknown_bytes;
}

/* A cache that cannot hold all that its worker needs would lose strips before they are loaded. */
static void add_lacking(struct copy_worker *worker, const struct strip_list *needed,
                        struct strip_list *lacking) {
    const uint8_t *is_held = copy_rounds_stock(worker, count_strips(needed));
    if (!is_held || worker->reply->stock->room_bytes < list_bytes(needed))
        return;
    for (size_t i = 0; i < count_strips(needed); i++)
        if (!is_held[i])
            add_strip(lacking, &BUFFER_ITEMS(&needed->strips, struct lacking_strip)[i],
                      &BUFFER_ITEMS(&needed->hashes, struct hash)[i]);
}

/* Returns the bytes that the master has to send in any case. */
static uint64_t find_lacking(struct peer_copy *copy, struct strip_list *lacking) {
    struct strip_list *needed = calloc(copy->rounds.count, sizeof *needed);
    if (!needed)
        return 0;
    uint64_t known_bytes = 0, unknown_bytes = 0;
    size_t n_known = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&copy->needs, struct need); i++) {
        const struct need *need = &BUFFER_ITEMS(&copy->needs, struct need)[i];
        unknown_bytes += list_known(copy, need, &needed[need->taker]);
    }
    for (size_t i = 0; i < copy->rounds.count; i++) {
        known_bytes += list_bytes(&needed[i]);
        n_known += count_strips(&needed[i]);
    }
    for (size_t i = 0; known_bytes >= LEAST_BYTES && i < copy->rounds.count; i++)
        if (count_strips(&needed[i]) > 0)
            copy_rounds_ask_stock(&copy->workers[i], &needed[i].hashes);
    copy_rounds_take_stock(&copy->rounds, n_known);
    for (size_t i = 0; i < copy->rounds.count; i++) {
        add_lacking(&copy->workers[i], &needed[i], lacking);
        free_list(&needed[i]);
    }
    free(needed);
    return unknown_bytes;
}

static bool choose_givers(struct peer_copy *copy, struct strip_list *lacking,
                          uint64_t other_bytes) {
    const size_t n_workers = copy->rounds.count, n_strips = count_strips(lacking);
    struct copy_party *parties = calloc(n_workers, sizeof *parties);
    if (!parties)
        return false;
    for (size_t i = 0; i < n_workers; i++)
        copy_rounds_ask_stock(&copy->workers[i], &lacking->hashes);
    copy_rounds_take_stock(&copy->rounds, n_strips);
    for (size_t i = 0; i < n_workers; i++)
        parties[i] = (struct copy_party){.bytes_per_s = copy->workers[i].bytes_per_s,
                                         .is_held = copy_rounds_stock(&copy->workers[i], n_strips)};
    const bool ok = copy_plan(parties, n_workers, other_bytes,
                              BUFFER_ITEMS(&lacking->strips, struct lacking_strip), n_strips,
                              &(struct error){""});
    free(parties);
    return ok;
}

static void assign(struct peer_copy *copy, const struct lacking_strip *strip,
                   const struct hash *hash) {
    if (strip->giver == GIVER_MASTER)
        return;
    struct copy_worker *taker = &copy->workers[strip->taker];
    BUFFER_PUSH(&copy->workers[strip->giver].given, struct listed_strip, .peer = strip->taker,
                .bytes = strip->bytes, .hash = *hash);
    BUFFER_PUSH(&taker->taken, struct listed_strip, .peer = strip->giver, .bytes = strip->bytes,
                .hash = *hash);
    copy->is_helped[strip->weight] = true;
    copy->n_takers += !atomic_exchange(&taker->is_taking, true);
}

static void *run(void *argument) {
    struct peer_copy *copy = argument;
    struct strip_list lacking = {0};
    const uint64_t other_bytes = find_lacking(copy, &lacking);
    if (list_bytes(&lacking) >= LEAST_BYTES && choose_givers(copy, &lacking, other_bytes))
        for (size_t i = 0; i < count_strips(&lacking); i++)
            assign(copy, &BUFFER_ITEMS(&lacking.strips, struct lacking_strip)[i],
                   &BUFFER_ITEMS(&lacking.hashes, struct hash)[i]);
    free_list(&lacking);
    copy->is_planned = true;
    doorbell_ring(copy->planned);
    if (copy->n_takers > 0)
        copy_rounds_start(&copy->rounds);
    while (!copy->is_over && copy_rounds_follow(&copy->rounds))
        poll(NULL, 0, POLL_MS);
    copy_rounds_close(&copy->rounds);
    return NULL;
}

void peer_copy_start(struct peer_copy *copy) {
    if (!copy || copy->n_weights == 0)
        return;
    copy->is_helped = calloc(copy->n_weights, sizeof *copy->is_helped);
    if (!copy->is_helped || !thread_start(&copy->thread, run, copy, &(struct error){""}))
        buffer_free(&copy->needs);
}

/* The senders' threads. */

static const struct need *find_need(const struct peer_copy *copy, const struct buffer *weights) {
    for (size_t i = 0; copy && i < BUFFER_COUNT(&copy->needs, struct need); i++)
        if (BUFFER_ITEMS(&copy->needs, struct need)[i].weights == weights)
            return &BUFFER_ITEMS(&copy->needs, struct need)[i];
    return NULL;
}

/* Returns how many there are that no peer helps with. */
static size_t put_helped_last(const bool *is_helped, struct weight_source *sources, size_t count) {
    struct weight_source *helped = calloc(count, sizeof *helped);
    if (!helped)
        return 0;
    size_t n_plain = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_helped[i])
            helped[i - n_plain] = sources[i];
        else
            sources[n_plain++] = sources[i];
    }
    for (size_t i = n_plain; i < count; i++)
        sources[i] = helped[i - n_plain];
    free(helped);
    return n_plain;
}

/* Two workers may have a far slower way between them than each has to the master, so it does not
 * wait for a trickle. Returns the bytes that it has counted as done. */
static uint64_t await_peers(const struct peer_copy *copy, const struct copy_worker *taker,
                            uint64_t helped_bytes) {
    const double period_s = copy->rounds.timeout_s;
    const double least_bytes = least_pace * period_s * taker->bytes_per_s / (double)copy->n_takers;
    double judged_at = clock_seconds();
    uint64_t counted_bytes = 0, judged_bytes = taker->taken_bytes;
    while (taker->is_taking && !copy->sending->is_abandoned) {
        const uint64_t taken_bytes = taker->taken_bytes;
        const uint64_t done_bytes = max_size(min_size(taken_bytes, helped_bytes), counted_bytes);
        copy->sending->done_bytes += done_bytes - counted_bytes;
        counted_bytes = done_bytes;
        if (clock_seconds() - judged_at > period_s) {
            if ((double)taken_bytes - (double)judged_bytes < least_bytes)
                break;
            judged_at = clock_seconds();
            judged_bytes = taken_bytes;
        }
        poll(NULL, 0, POLL_MS / 4);
    }
    return counted_bytes;
}

bool peer_copy_send(struct peer_copy *copy, struct device *device, struct buffer *weights,
                    struct sending *sending, size_t *n_sent, struct error *err) {
    struct weight_source *sources = BUFFER_ITEMS(weights, struct weight_source);
    const size_t count = BUFFER_COUNT(weights, struct weight_source);
    const struct need *need = find_need(copy, weights);
    *n_sent = 0;
    if (!need)
        return count == 0 || send_weights(device, sources, count, 0, sending, n_sent, err);
    for (; !copy->is_planned; doorbell_wait(copy->planned, POLL_MS))
        if (sending->is_abandoned)
            return fail(err, "loading was abandoned");
    const size_t n_plain = put_helped_last(copy->is_helped + need->first_weight, sources, count);
    if (!send_weights(device, sources, n_plain, 0, sending, n_sent, err))
        return false;
    uint64_t helped_bytes = 0;
    for (size_t i = n_plain; i < count; i++)
        helped_bytes += weight_source_bytes(&sources[i]);
    if (helped_bytes == 0)
        return true;
    const uint64_t counted_bytes = await_peers(copy, &copy->workers[need->taker], helped_bytes);
    const bool ok = send_weights(device, sources + n_plain, count - n_plain, counted_bytes, sending,
                                 n_sent, err);
    *n_sent += n_plain;
    return ok;
}
