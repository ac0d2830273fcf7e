#include "master/cluster/upload.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "engine/base/doorbell.h"
#include "engine/base/numbers.h"
#include "engine/base/thread.h"
#include "master/cluster/weight_sender.h"

enum { PROGRESS_MS = 100 };

struct upload {
    struct sending sending; /* whoever abandons it owns `err` */
    atomic_size_t n_running;
    struct error *err;
    struct doorbell *changed;
};

struct uploader {
    struct upload *upload;
    struct node *node;
    struct thread thread;
};

static bool check_abilities(const struct node *node, struct error *err) {
    const struct blueprint *blueprint = &node->blueprint;
    const struct weight_source *weights = BUFFER_ITEMS(&blueprint->weights, struct weight_source);
    for (size_t i = 0; i < BUFFER_COUNT(&blueprint->weights, struct weight_source); i++)
        if (!(node->device->info.formats >> weights[i].shape.format & 1))
            return fail(err, "it cannot run the type %s; upgrade it",
                        format_get(weights[i].shape.format)->name);
    for (uint32_t i = 0; i < blueprint->segment.n_ops; i++)
        if (!(node->device->info.ops >> blueprint->segment.ops[i].kind & 1))
            return fail(err, "it lacks an operation that this model needs; upgrade it");
    return true;
}

/* Caches go first, so that a node that cannot have them says so before the long part. */
static bool send_all(struct uploader *uploader, struct error *err) {
    struct device *device = uploader->node->device;
    const struct blueprint *blueprint = &uploader->node->blueprint;
    const struct cache_source *caches = BUFFER_ITEMS(&blueprint->caches, struct cache_source);
    for (size_t i = 0; i < BUFFER_COUNT(&blueprint->caches, struct cache_source); i++)
        if (!device->ops->add_cache(device, caches[i].handle, &caches[i].shape, err))
            return false;
    return send_weights(device, BUFFER_ITEMS(&blueprint->weights, struct weight_source),
                        BUFFER_COUNT(&blueprint->weights, struct weight_source),
                        &uploader->upload->sending, err) &&
           device->ops->add_segment(device, NODE_SEGMENT, &blueprint->segment, err) &&
           device->ops->sync(device, err);
}

static void abandon(struct upload *upload, const struct error *cause) {
    if (!atomic_exchange(&upload->sending.is_abandoned, true))
        *upload->err = *cause;
}

static void *run_uploader(void *argument) {
    struct uploader *uploader = argument;
    struct error err;
    if (!send_all(uploader, &err)) {
        (void)fail_at_node(&err, uploader->node);
        abandon(uploader->upload, &err);
    }
    if (--uploader->upload->n_running == 0)
        doorbell_ring(uploader->upload->changed);
    return NULL;
}

static void watch(struct upload *upload, const struct cluster_settings *settings,
                  uint64_t total_bytes) {
    while (upload->n_running > 0) {
        if (settings->remote.interrupted && *settings->remote.interrupted)
            abandon(upload, &(struct error){"interrupted"});
        if (settings->progress) /* the total is kept for when the nodes have confirmed it */
            settings->progress(settings->remote.context,
                               min_size(upload->sending.done_bytes, total_bytes - 1), total_bytes);
        if (doorbell_wait(upload->changed, PROGRESS_MS))
            doorbell_reset(upload->changed);
    }
    if (settings->progress && !upload->sending.is_abandoned)
        settings->progress(settings->remote.context, total_bytes, total_bytes);
}

static bool run_uploaders(struct upload *upload, struct node *nodes, size_t n_nodes,
                          const struct cluster_settings *settings, uint64_t total_bytes) {
    struct uploader *uploaders = calloc(max_size(n_nodes, 1), sizeof *uploaders);
    if (!uploaders)
        return fail_no_memory(upload->err);
    for (size_t i = 0; i < n_nodes; i++) {
        struct error cause;
        uploaders[i] = (struct uploader){.upload = upload, .node = &nodes[i]};
        if (!thread_start(&uploaders[i].thread, run_uploader, &uploaders[i], &cause)) {
            abandon(upload, &cause);
            upload->n_running--;
        }
    }
    watch(upload, settings, total_bytes);
    for (size_t i = 0; i < n_nodes; i++)
        thread_join(&uploaders[i].thread);
    free(uploaders);
    return !upload->sending.is_abandoned;
}

bool upload_all(const struct model *model, struct node *nodes, size_t n_nodes,
                const struct cluster_settings *settings, struct error *err) {
    uint64_t total_bytes = 0;
    bool needs_hashes = false;
    for (const struct node *node = nodes; node < nodes + n_nodes; node++) {
        if (!check_abilities(node, err))
            return fail_at_node(err, node);
        for (size_t i = 0; i < BUFFER_COUNT(&node->blueprint.weights, struct weight_source); i++)
            total_bytes += weight_source_bytes(
                &BUFFER_ITEMS(&node->blueprint.weights, struct weight_source)[i]);
        needs_hashes |= node->device->info.takes_strips;
    }
    struct upload upload = {.n_running = n_nodes, .err = err, .changed = doorbell_new(err)};
    const bool ok =
        upload.changed &&
        (!needs_hashes || (upload.sending.hashes = file_hashes_new(model_gguf(model), err))) &&
        run_uploaders(&upload, nodes, n_nodes, settings, total_bytes);
    file_hashes_free(upload.sending.hashes);
    doorbell_free(upload.changed);
    return ok;
}
