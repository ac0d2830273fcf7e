#include "master/cluster/load/prefetch.h"

#include <stdlib.h>

#include "engine/base/thread.h"
#include "master/cluster/link/remote_device.h"
#include "master/cluster/load/upload.h"

struct delivery {
    struct prefetch *prefetch;
    struct remote_origin origin;
    struct buffer weights; /* of struct weight_source */
    struct thread thread;
};

struct prefetch {
    struct remote_settings settings;
    volatile sig_atomic_t is_given_up; /* their `interrupted` */
    struct sending sending;
    struct peer_copy *copy;
    uint64_t total_bytes;
    atomic_size_t n_running;
    atomic_bool has_failed;
    size_t n_deliveries;
    struct delivery deliveries[];
};

static void *deliver(void *argument) {
    struct delivery *delivery = argument;
    struct prefetch *prefetch = delivery->prefetch;
    const struct remote_origin *origin = &delivery->origin;
    struct remote_target target = {.keys = origin->is_keyed ? &origin->keys : NULL,
                                   .settings = &prefetch->settings,
                                   .is_cancelled = &prefetch->sending.is_abandoned,
                                   .prefetches = true};
    struct remote_grant grant;
    struct error err;
    size_t n_sent;
    struct device *device = connect_find(&target, &origin->endpoint, 0, &err)
                                ? remote_device_new(&target, origin->index, &grant, &err)
                                : NULL;
    const bool ok = device && device->info.takes_strips &&
                    peer_copy_send(prefetch->copy, device, &delivery->weights, &prefetch->sending,
                                   &n_sent, &err) &&
                    device->ops->sync(device, &err);
    if (!ok)
        prefetch->has_failed = true;
    device_free(device);
    prefetch->n_running--;
    return NULL;
}

/* Both lists are in the order of their handles. */
static void add_delivery(struct prefetch *prefetch, const struct node *node) {
    const struct buffer *needed = &node->subgraph.weights,
                        *held = &node->candidate->holding.weights;
    const struct weight_source *old = BUFFER_ITEMS(held, struct weight_source);
    const size_t n_old = BUFFER_COUNT(held, struct weight_source);
    struct buffer weights = {0};
    for (size_t i = 0, at = 0; i < BUFFER_COUNT(needed, struct weight_source); i++) {
        const struct weight_source *source = &BUFFER_ITEMS(needed, struct weight_source)[i];
        while (at < n_old && old[at].handle < source->handle)
            at++;
        if (at < n_old && weight_sources_are_same(&old[at], source))
            continue;
        buffer_append(&weights, source, sizeof *source);
        prefetch->total_bytes += weight_source_bytes(source);
    }
    if (weights.size == 0)
        return;
    struct delivery *delivery = &prefetch->deliveries[prefetch->n_deliveries++];
    *delivery = (struct delivery){.prefetch = prefetch,
                                  .origin = *remote_device_origin(node_device(node)),
                                  .weights = weights};
    peer_copy_add(prefetch->copy, node->summary.device, &delivery->weights);
}

struct prefetch *prefetch_new(const struct model *model, const struct node *nodes, size_t n_nodes,
                              struct givers givers, const struct cluster_settings *settings) {
    struct prefetch *prefetch = calloc(1, sizeof *prefetch + n_nodes * sizeof(struct delivery));
    if (!prefetch)
        return NULL;
    prefetch->settings = settings->remote;
    prefetch->copy = peer_copy_new(givers, settings, &prefetch->sending);
    prefetch->settings.interrupted = &prefetch->is_given_up;
    for (const struct node *node = nodes; node < nodes + n_nodes; node++)
        if (node->summary.device->takes_strips)
            add_delivery(prefetch, node);
    struct error err;
    if (!prefetch->n_deliveries ||
        !(prefetch->sending.hashes = file_hashes_new(model_gguf(model), &err))) {
        prefetch_free(prefetch);
        return NULL;
    }
    peer_copy_start(prefetch->copy);
    prefetch->n_running = prefetch->n_deliveries;
    for (size_t i = 0; i < prefetch->n_deliveries; i++)
        if (!thread_start(&prefetch->deliveries[i].thread, deliver, &prefetch->deliveries[i], &err))
            prefetch->n_running--;
    return prefetch;
}

void prefetch_free(struct prefetch *prefetch) {
    if (!prefetch)
        return;
    prefetch->sending.is_abandoned = true;
    __atomic_store_n(&prefetch->is_given_up, 1, __ATOMIC_RELAXED);
    for (size_t i = 0; i < prefetch->n_deliveries; i++)
        thread_join(&prefetch->deliveries[i].thread);
    peer_copy_free(prefetch->copy);
    for (size_t i = 0; i < prefetch->n_deliveries; i++) {
        buffer_free(&prefetch->deliveries[i].weights);
        keys_wipe(&prefetch->deliveries[i].origin.keys);
    }
    file_hashes_free(prefetch->sending.hashes);
    free(prefetch);
}

bool prefetch_is_over(const struct prefetch *prefetch) {
    return prefetch->n_running == 0;
}

bool prefetch_has_failed(const struct prefetch *prefetch) {
    return prefetch->has_failed;
}

uint64_t prefetch_total_bytes(const struct prefetch *prefetch) {
    return prefetch->total_bytes;
}

uint64_t prefetch_done_bytes(const struct prefetch *prefetch) {
    return prefetch->sending.done_bytes;
}
