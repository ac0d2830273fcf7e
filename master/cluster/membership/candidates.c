#include "master/cluster/membership/candidates.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "master/cluster/link/connect.h"
#include "master/cluster/membership/local_gpus.h"

/* `listed` holds `struct remote_node`. */
static size_t n_listed(const struct buffer *listed) {
    return BUFFER_COUNT(listed, struct remote_node);
}

static bool has_master(const struct buffer *listed) {
    for (size_t i = 0; i < n_listed(listed); i++)
        if (remote_node_is_master(&BUFFER_ITEMS(listed, struct remote_node)[i]))
            return true;
    return false;
}

static bool has_missing(const struct buffer *listed) {
    for (size_t i = 0; i < n_listed(listed); i++)
        if (BUFFER_ITEMS(listed, struct remote_node)[i].is_missing)
            return true;
    return false;
}

static bool put_master_first(struct buffer *listed, struct error *err) {
    const size_t size = listed->size;
    if (!buffer_extend(listed, sizeof(struct remote_node)))
        return fail_no_memory(err);
    memmove(listed->data + sizeof(struct remote_node), listed->data, size);
    BUFFER_ITEMS(listed, struct remote_node)[0] = (struct remote_node){0};
    return true;
}

/* llama.cpp's -ts counts the workers first, and then this machine's devices. Further shares may
 * as well be those of a missing worker's further devices. */
static bool add_master_for_shares(const struct cluster_settings *settings, struct buffer *listed,
                                  struct error *err) {
    if (!settings->nodes || has_master(listed) || has_missing(listed) ||
        local_gpus_are_named(settings) ||
        settings->n_shares <= n_listed(listed) + settings->supposed.count)
        return true;
    const struct observer user = cluster_user(settings);
    observer_notice(&user,
                    "-ts has more shares than the workers have devices, so the rest is this "
                    "machine's, as with --rpc %s," NODE_LOCAL,
                    settings->nodes);
    BUFFER_PUSH(listed, struct remote_node, .device = NULL);
    return !listed->failed || fail_no_memory(err);
}

static bool open_listed(struct candidates *candidates, const struct cluster_settings *settings,
                        struct buffer *listed, struct error *err) {
    const struct keys *keys;
    if (settings->nodes &&
        !(connect_load_keys(&settings->remote, &candidates->keys, &keys, err) &&
          remote_open_all(settings->nodes, &settings->remote, keys, listed, err)))
        return false;
    const bool has_workers = settings->nodes || settings->supposed.count;
    if (settings->mode == SPLIT_AUTO && has_workers && !has_master(listed) &&
        !put_master_first(listed, err))
        return false;
    return add_master_for_shares(settings, listed, err) && local_gpus_add(settings, listed, err);
}

static void add(struct candidates *candidates, struct device *device, bool is_listed) {
    struct device *real = device ? device : candidates->master;
    candidates->items[candidates->count++] = (struct candidate){
        .device = real, .info = real->info, .is_master = !device, .is_listed = is_listed};
}

struct candidate candidate_awaited(const char *name) {
    struct candidate candidate = {
        .info = {.hardware.features = UINT64_MAX, .formats = UINT64_MAX}, /* it lacks none yet */
        .is_listed = true,
        .is_out = true};
    snprintf(candidate.info.name, sizeof candidate.info.name, "%s", name);
    return candidate;
}

static void add_missing(struct candidates *candidates, const struct remote_node *node) {
    BUFFER_PUSH(&candidates->missing, struct missing_worker, .index = candidates->count,
                .endpoint = node->endpoint, .cause = node->cause);
    candidates->items[candidates->count++] = candidate_awaited(endpoint_name(&node->endpoint).text);
}

/* Takes the listed devices, whatever happens. */
static bool take_listed(struct candidates *candidates, const struct cluster_settings *settings,
                        const struct buffer *listed, struct error *err) {
    const bool has_others = settings->nodes || n_listed(listed) || settings->supposed.count;
    candidates->capacity = 2 + n_listed(listed) + (settings->nodes ? MAX_JOINED : 0);
    candidates->items =
        calloc(candidates->capacity + settings->supposed.count, sizeof *candidates->items);
    if (candidates->items)
        add(candidates, NULL, false);
    if (candidates->items && has_others && !has_master(listed))
        add(candidates, NULL, false);
    for (size_t i = 0; i < n_listed(listed); i++) {
        const struct remote_node *node = &BUFFER_ITEMS(listed, struct remote_node)[i];
        if (!candidates->items)
            device_free(node->device);
        else if (node->is_missing)
            add_missing(candidates, node);
        else
            add(candidates, node->device, true);
    }
    return (candidates->items && !candidates->missing.failed) || fail_no_memory(err);
}

void candidates_suppose(struct candidates *candidates, const struct supposed_workers *supposed) {
    const struct candidate like = candidates->items[candidates->count - 1];
    for (uint32_t i = 0; i < supposed->count; i++) {
        struct candidate *added = &candidates->items[candidates->count++];
        *added = (struct candidate){.device = NULL,
                                    .info = like.info,
                                    .profile = {like.profile.speed, supposed->link},
                                    .is_listed = true};
        added->profile.speed.contention = 0;
        snprintf(added->info.name, sizeof added->info.name, "supposed-%u", i + 1);
    }
}

static bool has_choice(const struct cluster_settings *settings, const struct buffer *listed) {
    const bool has_worker = (settings->nodes && n_listed(listed) > has_master(listed)) ||
                            remote_list_has(settings->nodes, NODE_AUTO);
    return has_worker || n_listed(listed) > 1 ||
           (settings->mode == SPLIT_AUTO && n_listed(listed) > has_master(listed));
}

bool candidates_open(struct candidates *candidates, const struct cluster_settings *settings,
                     struct error *err) {
    *candidates = (struct candidates){0};
    struct backend *cpu = cpu_backend_new(&settings->cpu, err);
    if (!cpu || !(candidates->master = local_device_new(cpu, err)))
        return false;
    struct buffer listed = {0};
    bool ok = open_listed(candidates, settings, &listed, err);
    ok &= take_listed(candidates, settings, &listed, ok ? err : &(struct error){""});
    candidates->are_measured =
        settings->speed_use != SPEEDS_TO_CHOOSE || has_choice(settings, &listed);
    buffer_free(&listed);
    return ok;
}

size_t candidates_n_listed(const struct candidates *candidates) {
    size_t count = 0;
    for (size_t i = 0; i < candidates->count; i++)
        count += candidates->items[i].is_listed;
    return count;
}

size_t candidates_owner(const struct candidates *candidates, size_t index) {
    return candidates->items[index].is_master ? 0 : index;
}

bool candidates_is_device_used(const struct candidates *candidates, size_t owner) {
    for (size_t i = 0; i < candidates->count; i++)
        if (candidates_owner(candidates, i) == owner && candidates->items[i].is_used)
            return true;
    return false;
}

void candidate_forget_holding(struct candidate *candidate) {
    buffer_free(&candidate->holding.weights);
    candidate->holding.is_touched = false;
}

void candidate_close(struct candidate *candidate) {
    if (!candidate->is_master)
        device_free(candidate->device);
    candidate->device = NULL;
    candidate_forget_holding(candidate);
}

void candidates_close(struct candidates *candidates) {
    for (size_t i = 0; i < candidates->count; i++)
        candidate_close(&candidates->items[i]);
    device_free(candidates->master);
    free(candidates->items);
    buffer_free(&candidates->missing);
    keys_wipe(&candidates->keys);
    *candidates = (struct candidates){0};
}
