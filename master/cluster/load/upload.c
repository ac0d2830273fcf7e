#include "master/cluster/load/upload.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/doorbell.h"
#include "engine/base/spare_memory.h"
#include "engine/base/thread.h"
#include "kernels/numbers.h"

enum { PROGRESS_MS = 100 };

struct upload {
    struct sending sending;               /* whoever abandons it owns `err` */
    const struct gguf *file, *nextn_file; /* the second is NULL unless the nodes get the head */
    const struct cluster_settings *settings;
    struct peer_copy *copy;
    uint64_t total_bytes;
    atomic_size_t n_running;
    struct error *err;
    struct doorbell *changed;
};

struct uploader {
    struct upload *upload;
    struct node *node;
    struct buffer kept;    /* of uint32_t: the handles of the weights that it has already */
    struct buffer missing; /* of struct weight_source */
    struct thread thread;
    atomic_bool is_done;
};

bool weight_sources_are_same(const struct weight_source *a, const struct weight_source *b) {
    return a->handle == b->handle && a->tensor == b->tensor && a->first_row == b->first_row &&
           a->first_col == b->first_col && memcmp(&a->shape, &b->shape, sizeof a->shape) == 0;
}

/* Sorts the node's weights into those that its device has and those that it lacks. */
static bool take_stock(struct uploader *uploader, uint64_t *total_bytes, struct error *err) {
    const struct buffer *needed = &uploader->node->subgraph.weights;
    struct buffer *held = &uploader->node->candidate->holding.weights;
    struct weight_source *old = BUFFER_ITEMS(held, struct weight_source);
    const size_t n_old = BUFFER_COUNT(held, struct weight_source);
    size_t n_kept = 0;
    for (size_t i = 0, at = 0; i < BUFFER_COUNT(needed, struct weight_source); i++) {
        const struct weight_source *source = &BUFFER_ITEMS(needed, struct weight_source)[i];
        while (at < n_old && old[at].handle < source->handle)
            at++;
        if (at < n_old && weight_sources_are_same(&old[at], source)) {
            old[n_kept++] = old[at++];
            BUFFER_PUSH(&uploader->kept, uint32_t, source->handle);
        } else {
            buffer_append(&uploader->missing, source, sizeof *source);
            *total_bytes += weight_source_bytes(source);
        }
    }
    buffer_truncate(held, n_kept * sizeof *old);
    return (!uploader->kept.failed && !uploader->missing.failed) || fail_no_memory(err);
}

static bool send_missing(struct uploader *uploader, struct error *err) {
    struct buffer *missing = &uploader->missing;
    struct buffer *held = &uploader->node->candidate->holding.weights;
    size_t n_sent = 0;
    struct upload *upload = uploader->upload;
    const bool ok = peer_copy_send(upload->copy, node_device(uploader->node), missing,
                                   &upload->sending, &n_sent, err);
    buffer_append(held, missing->data, n_sent * sizeof(struct weight_source));
    weight_sources_sort(held);
    return ok;
}

/* States go first, so that a node that cannot have them says so before the long part. */
static bool send_all(struct uploader *uploader, struct error *err) {
    struct device *device = node_device(uploader->node);
    struct holding *holding = &uploader->node->candidate->holding;
    if (holding->is_touched &&
        !device->ops->release(device, BUFFER_ITEMS(&uploader->kept, uint32_t),
                              BUFFER_COUNT(&uploader->kept, uint32_t), err))
        return false;
    holding->is_touched = true;
    const struct subgraph *subgraph = &uploader->node->subgraph;
    const struct state_source *states = BUFFER_ITEMS(&subgraph->states, struct state_source);
    for (size_t i = 0; i < BUFFER_COUNT(&subgraph->states, struct state_source); i++)
        if (!device->ops->add_state(device, states[i].handle, &states[i].shape, err))
            return false;
    return send_missing(uploader, err) &&
           device->ops->add_segment(device, NODE_SEGMENT, &subgraph->segment, err) &&
           (!subgraph->nextn ||
            device->ops->add_segment(device, NEXTN_SEGMENT, &subgraph->nextn->segment, err)) &&
           device->ops->sync(device, err);
}

static void abandon(struct upload *upload, const struct error *cause) {
    if (!atomic_exchange(&upload->sending.is_abandoned, true))
        *upload->err = *cause;
}

static bool is_interrupted(const struct upload *upload) {
    return observer_flag_is_set(upload->settings->remote.interrupted);
}

static bool check_files(const struct upload *upload, struct error *err) {
    return gguf_check_unchanged(upload->file, err) &&
           (!upload->nextn_file || gguf_check_unchanged(upload->nextn_file, err));
}

/* Once the load is given up or a file has changed, failing is no fault of a node's. */
static void *run_uploader(void *argument) {
    struct uploader *uploader = argument;
    struct upload *upload = uploader->upload;
    struct error err;
    if (!send_all(uploader, &err) && !upload->sending.is_abandoned) {
        if (!is_interrupted(upload) && check_files(upload, &err))
            node_fail(uploader->node, &err);
        abandon(upload, &err);
    }
    uploader->is_done = true;
    if (--upload->n_running == 0)
        doorbell_ring(upload->changed);
    return NULL;
}

static void watch(struct upload *upload, struct uploader *uploaders, size_t n_nodes) {
    const struct cluster_settings *settings = upload->settings;
    const uint64_t total_bytes = upload->total_bytes;
    while (upload->n_running > 0) {
        struct error cause;
        if (is_interrupted(upload))
            abandon(upload, &(struct error){"interrupted"});
        for (size_t i = 0; i < n_nodes && !upload->sending.is_abandoned; i++)
            if (uploaders[i].is_done && !node_check(uploaders[i].node, &cause))
                abandon(upload, &cause);
        if (settings->progress && total_bytes) /* the last is kept for when all have confirmed */
            settings->progress(settings->remote.context,
                               min_size(upload->sending.done_bytes, total_bytes - 1), total_bytes);
        spare_memory_reclaim();
        if (doorbell_wait(upload->changed, PROGRESS_MS))
            doorbell_reset(upload->changed);
    }
    if (settings->progress)
        settings->progress(settings->remote.context, total_bytes, total_bytes);
}

static bool run_uploaders(struct upload *upload, struct uploader *uploaders, size_t n_nodes) {
    for (size_t i = 0; i < n_nodes; i++) {
        struct error cause;
        if (!thread_start(&uploaders[i].thread, run_uploader, &uploaders[i], &cause)) {
            abandon(upload, &cause);
            upload->n_running--;
        }
    }
    watch(upload, uploaders, n_nodes);
    for (size_t i = 0; i < n_nodes; i++)
        thread_join(&uploaders[i].thread);
    return !upload->sending.is_abandoned;
}

bool upload_all(const struct model *model, struct node *nodes, size_t n_nodes, struct givers givers,
                const struct cluster_settings *settings, struct error *err) {
    struct uploader *uploaders = calloc(n_nodes + 1, sizeof *uploaders);
    if (!uploaders)
        return fail_no_memory(err);
    struct upload upload = {.file = model_gguf(model),
                            .settings = settings,
                            .n_running = n_nodes,
                            .err = err,
                            .changed = doorbell_new(err)};
    bool ok = upload.changed, needs_hashes = false;
    for (size_t i = 0; ok && i < n_nodes; i++) {
        uploaders[i] = (struct uploader){.upload = &upload, .node = &nodes[i]};
        ok = take_stock(&uploaders[i], &upload.total_bytes, err);
        if (nodes[i].subgraph.nextn)
            upload.nextn_file = model_nextn_gguf(model);
        needs_hashes |= nodes[i].summary.device->takes_strips;
    }
    ok = ok && (!needs_hashes || (upload.sending.hashes = file_hashes_new(upload.file, err)));
    if (ok && needs_hashes)
        upload.copy = peer_copy_new(givers, settings, &upload.sending);
    for (size_t i = 0; ok && i < n_nodes; i++)
        peer_copy_add(upload.copy, nodes[i].summary.device, &uploaders[i].missing);
    peer_copy_start(upload.copy);
    ok = ok && run_uploaders(&upload, uploaders, n_nodes) && check_files(&upload, err);
    peer_copy_free(upload.copy);
    for (size_t i = 0; i < n_nodes; i++) {
        buffer_free(&uploaders[i].kept);
        buffer_free(&uploaders[i].missing);
    }
    free(uploaders);
    file_hashes_free(upload.sending.hashes);
    doorbell_free(upload.changed);
    return ok;
}
