#include "master/cluster/upload.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "engine/base/doorbell.h"
#include "engine/base/numbers.h"
#include "engine/base/thread.h"

enum { CHUNK_BYTES = 4 << 20, PROGRESS_MS = 100 };

struct upload {
    _Atomic uint64_t done_bytes;
    atomic_size_t n_running;
    atomic_bool is_abandoned; /* whoever sets this owns `err` */
    struct error *err;
    struct doorbell *changed;
};

struct uploader {
    struct upload *upload;
    struct node *node;
    struct thread thread;
    struct buffer scratch;
};

static size_t row_bytes_of(const struct weight_source *source) {
    return format_bytes(format_get(source->shape.format), source->shape.n_cols);
}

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

static bool send_weight(struct uploader *uploader, const struct weight_source *source,
                        struct error *err) {
    struct device *device = uploader->node->device;
    const size_t row_bytes = row_bytes_of(source);
    const size_t chunk_rows = round_up(divide_up(CHUNK_BYTES, row_bytes), WEIGHT_ROW_ALIGNMENT);
    if (!device->ops->add_weight(device, source->handle, &source->shape, err))
        return false;
    for (uint32_t first = 0, n_rows; first < source->shape.n_rows; first += n_rows) {
        if (uploader->upload->is_abandoned)
            return fail(err, "loading was abandoned");
        n_rows = (uint32_t)min_size(chunk_rows, source->shape.n_rows - first);
        const void *rows = weight_source_rows(source, first, n_rows, &uploader->scratch);
        if (!rows)
            return fail_no_memory(err);
        if (!device->ops->write_weight(device, source->handle, first, rows, n_rows * row_bytes,
                                       err))
            return false;
        weight_source_release(source, first, n_rows);
        uploader->upload->done_bytes += n_rows * row_bytes;
    }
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
    for (size_t i = 0; i < BUFFER_COUNT(&blueprint->weights, struct weight_source); i++)
        if (!send_weight(uploader, &BUFFER_ITEMS(&blueprint->weights, struct weight_source)[i],
                         err))
            return false;
    return device->ops->add_segment(device, NODE_SEGMENT, &blueprint->segment, err) &&
           device->ops->sync(device, err);
}

static void abandon(struct upload *upload, const struct error *cause) {
    if (!atomic_exchange(&upload->is_abandoned, true))
        *upload->err = *cause;
}

static void *run_uploader(void *argument) {
    struct uploader *uploader = argument;
    struct error err;
    if (!send_all(uploader, &err)) {
        (void)fail_at_node(&err, uploader->node);
        abandon(uploader->upload, &err);
    }
    buffer_free(&uploader->scratch);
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
                               min_size(upload->done_bytes, total_bytes - 1), total_bytes);
        if (doorbell_wait(upload->changed, PROGRESS_MS))
            doorbell_reset(upload->changed);
    }
    if (settings->progress && !upload->is_abandoned)
        settings->progress(settings->remote.context, total_bytes, total_bytes);
}

bool upload_all(struct node *nodes, size_t n_nodes, const struct cluster_settings *settings,
                struct error *err) {
    uint64_t total_bytes = 0;
    for (const struct node *node = nodes; node < nodes + n_nodes; node++) {
        if (!check_abilities(node, err))
            return fail_at_node(err, node);
        const struct weight_source *weights =
            BUFFER_ITEMS(&node->blueprint.weights, struct weight_source);
        for (size_t i = 0; i < BUFFER_COUNT(&node->blueprint.weights, struct weight_source); i++)
            total_bytes += weights[i].shape.n_rows * row_bytes_of(&weights[i]);
    }
    struct upload upload = {.n_running = n_nodes, .err = err, .changed = doorbell_new(err)};
    if (!upload.changed)
        return false;
    struct uploader *uploaders = calloc(max_size(n_nodes, 1), sizeof *uploaders);
    if (!uploaders) {
        doorbell_free(upload.changed);
        return fail_no_memory(err);
    }
    for (size_t i = 0; i < n_nodes; i++) {
        struct error cause;
        uploaders[i] = (struct uploader){.upload = &upload, .node = &nodes[i]};
        if (!thread_start(&uploaders[i].thread, run_uploader, &uploaders[i], &cause)) {
            abandon(&upload, &cause);
            upload.n_running--;
        }
    }
    watch(&upload, settings, total_bytes);
    for (size_t i = 0; i < n_nodes; i++)
        thread_join(&uploaders[i].thread);
    free(uploaders);
    doorbell_free(upload.changed);
    return !upload.is_abandoned;
}
