#include "worker/loading.h"

#include <stdlib.h>

#include "engine/base/units.h"
#include "kernels/numbers.h"
#include "proto/hashes.h"
#include "worker/log.h"
#include "worker/model_folder.h"

enum {
    MAX_LANES = 2 * MAX_READERS,
    BATCH_BYTES = 16 << 20,
    MAX_OPEN_STRIPS = 1 << 18, /* of the weights that are offered and unfinished */
};

enum source { FROM_MASTER, FROM_MEMORY, FROM_CACHE, FROM_FOLDER, N_SOURCES };

struct placed_strip {
    struct weight_part part;
    struct hash hash;
    enum source source;
};

/* A weight that still lacks strips. */
struct open_weight {
    uint32_t handle;
    struct weight_shape shape;
    struct hash name;
    bool is_in_memory;
    size_t n_strips, n_missing;
    struct placed_strip strips[];
};

struct loading {
    const struct offer *offer;
    struct executor *executor;
    struct model_folder *folder; /* once the cache has missed */
    struct open_weight *open[HANDLE_LIMIT];
    size_t n_open_strips;
    struct timespec started_at;
    bool prefetches;
    bool stores; /* until the cache has refused a strip */
    uint64_t bytes_from[N_SOURCES];
    struct buffer lanes[MAX_LANES]; /* a strip in each */
};

struct loading *loading_new(const struct offer *offer, struct executor *executor, bool prefetches,
                            struct error *err) {
    struct loading *loading = calloc(1, sizeof *loading);
    if (!loading) {
        error_set(err, "out of memory");
        return NULL;
    }
    loading->offer = offer;
    loading->executor = executor;
    loading->prefetches = prefetches;
    loading->stores = offer->sources->cache != NULL;
    clock_gettime(CLOCK_REALTIME, &loading->started_at);
    return loading;
}

static void forget(struct loading *loading, struct open_weight *weight) {
    loading->n_open_strips -= weight->n_strips;
    loading->open[weight->handle] = NULL;
    free(weight);
}

void loading_free(struct loading *loading) {
    if (!loading)
        return;
    const uint64_t *bytes = loading->bytes_from;
    log_line("weights: %s sent, %s still loaded, %s from the cache, %s from --model-dir",
             units_size(bytes[FROM_MASTER]).text, units_size(bytes[FROM_MEMORY]).text,
             units_size(bytes[FROM_CACHE]).text, units_size(bytes[FROM_FOLDER]).text);
    for (size_t handle = 0; loading->n_open_strips > 0 && handle < HANDLE_LIMIT; handle++)
        if (loading->open[handle])
            forget(loading, loading->open[handle]);
    for (size_t i = 0; i < MAX_LANES; i++)
        buffer_free(&loading->lanes[i]);
    model_folder_free(loading->folder);
    free(loading);
}

static struct open_weight *open_weight(struct loading *loading, uint32_t handle,
                                       const struct weight_shape *shape,
                                       const struct weight_content *content, struct error *err) {
    const size_t n_strips = content->n_strips;
    if (loading->n_open_strips + n_strips > MAX_OPEN_STRIPS) {
        error_set(err, "more than %d strips are offered and unfinished", MAX_OPEN_STRIPS);
        return NULL;
    }
    struct open_weight *weight = malloc(sizeof *weight + n_strips * sizeof *weight->strips);
    const bool is_in_memory = weight &&
                              (!loading->prefetches || loading->offer->sources->keeps_weights) &&
                              executor_add_weight(loading->executor, handle, shape, err);
    if (!(weight ? is_in_memory || loading->prefetches : fail_no_memory(err))) {
        free(weight);
        return NULL;
    }
    *weight = (struct open_weight){.handle = handle,
                                   .shape = *shape,
                                   .name = hash_of_weight(shape, content),
                                   .is_in_memory = is_in_memory,
                                   .n_strips = n_strips,
                                   .n_missing = n_strips};
    for (uint32_t i = 0, first = 0; i < n_strips; first += content->strips[i++].length)
        weight->strips[i] = (struct placed_strip){
            .part = strip_part(shape, content->by_columns, first, content->strips[i].length),
            .hash = content->strips[i].hash,
            .source = FROM_MASTER};
    loading->n_open_strips += n_strips;
    return loading->open[handle] = weight;
}

/* The executor takes no part twice, so a weight whose strips all came this way holds nothing else.
 */
static bool put_strip(struct loading *loading, struct open_weight *weight, size_t index,
                      const void *rows, enum source source, struct error *err) {
    const struct weight_part *part = &weight->strips[index].part;
    if (weight->is_in_memory &&
        !executor_write_part(loading->executor, weight->handle, part, rows, err))
        return false;
    loading->bytes_from[source] += weight_part_bytes(&weight->shape, part);
    weight->n_missing--;
    return true;
}

static bool can_fill(const struct loading *loading, const struct open_weight *weight) {
    return weight->is_in_memory && executor_can_fill(loading->executor);
}

static void close_if_whole(struct loading *loading, struct open_weight *weight) {
    if (weight->n_missing > 0)
        return;
    if (weight->is_in_memory && loading->offer->sources->keeps_weights)
        executor_name_weight(loading->executor, weight->handle, &weight->name);
    if (weight->is_in_memory && loading->prefetches)
        executor_drop_weight(loading->executor, weight->handle);
    forget(loading, weight);
}

/* Strips `first` to `first + count`, in `n_lanes` runs that each have a buffer and a thread.
 *
 * On a CPU, a reader packs each strip while that is still in its cache, so a run can be long. The
 * readers then fault in different huge pages, where two that met at one would both clear it. For
 * another device a run is one strip, which stays in its buffer for the compute thread to write. */
struct fetch_job {
    struct loading *loading;
    struct open_weight *weight;
    const struct weight_origin *origin;
    size_t first, count, n_lanes;
    bool fills;
};

static enum source read_strip(const struct fetch_job *job, const struct placed_strip *strip,
                              struct buffer *buffer) {
    const struct strip_cache *cache = job->loading->offer->sources->cache;
    const size_t bytes = weight_part_bytes(&job->weight->shape, &strip->part);
    buffer_truncate(buffer, 0);
    void *rows = buffer_extend(buffer, bytes);
    if (rows && cache && strip_cache_get(cache, &strip->hash, rows, bytes))
        return FROM_CACHE;
    if (rows && job->loading->folder &&
        model_folder_get(job->loading->folder, &job->weight->shape, job->origin, &strip->part,
                         &strip->hash, rows))
        return FROM_FOLDER;
    return FROM_MASTER;
}

static void fetch_lane(const void *context, size_t lane, void *scratch) {
    (void)scratch;
    const struct fetch_job *job = context;
    struct buffer *rows = &job->loading->lanes[lane];
    for (size_t i = lane * job->count / job->n_lanes; i < (lane + 1) * job->count / job->n_lanes;
         i++) {
        struct placed_strip *strip = &job->weight->strips[job->first + i];
        if (strip->source != FROM_MASTER)
            continue;
        strip->source = read_strip(job, strip, rows);
        if (job->fills && strip->source != FROM_MASTER)
            executor_fill_part(job->loading->executor, job->weight->handle, &strip->part,
                               rows->data);
    }
}

static void fetch_batch(const struct fetch_job *job) {
    struct loading *loading = job->loading;
    const struct offer *offer = loading->offer;
    pool_run(offer->readers, offer->n_readers, job->n_lanes, fetch_lane, job);
    for (size_t i = 0; offer->sources->model_folder && !loading->folder && i < job->count; i++)
        if (job->weight->strips[job->first + i].source == FROM_MASTER &&
            (loading->folder = model_folder_new(offer->sources->model_folder)))
            pool_run(offer->readers, offer->n_readers, job->n_lanes, fetch_lane, job);
}

static bool fetch_all(struct loading *loading, struct open_weight *weight,
                      const struct weight_origin *origin, struct buffer *wanted,
                      struct error *err) {
    const size_t strip_bytes =
        weight_part_bytes(&weight->shape, &weight->strips[weight->n_strips / 2].part);
    const size_t n_readers = loading->offer->n_readers;
    const size_t max_lanes = min_size(1 + BATCH_BYTES / strip_bytes, 2 * n_readers);
    struct fetch_job job = {
        .loading = loading, .weight = weight, .origin = origin, .fills = can_fill(loading, weight)};
    cores_bind(loading->offer->cores, 0); /* memory goes to the node that first touches it */
    for (; job.first < weight->n_strips; job.first += job.count) {
        job.count = min_size(job.fills ? SIZE_MAX : max_lanes, weight->n_strips - job.first);
        job.n_lanes = min_size(max_lanes, job.count);
        fetch_batch(&job);
        for (size_t i = 0; i < job.count; i++) {
            const enum source source = weight->strips[job.first + i].source;
            if (source == FROM_MASTER)
                BUFFER_PUSH(wanted, uint32_t, (uint32_t)(job.first + i));
            else if (!put_strip(loading, weight, job.first + i,
                                job.fills ? NULL : loading->lanes[i].data, source, err))
                return false;
        }
    }
    close_if_whole(loading, weight);
    return !wanted->failed || fail_no_memory(err);
}

bool loading_offer(struct loading *loading, uint32_t handle, const struct weight_shape *shape,
                   const struct weight_content *content, struct buffer *wanted, struct error *err) {
    if (!weight_shape_check(shape, err) || !weight_content_check(shape, content, err))
        return fail_within(err, "weight %u", handle);
    /* The executor never sees the handle of a weight that only goes to the cache. */
    if (loading->prefetches && (handle >= HANDLE_LIMIT || loading->open[handle]))
        return fail(err, "weight %u is out of range, or is open already", handle);
    const struct hash name = hash_of_weight(shape, content);
    if (executor_share_weight(loading->executor, handle, &name)) {
        for (size_t i = 0; loading->offer->sources->cache && i < content->n_strips; i++)
            strip_cache_touch(loading->offer->sources->cache, &content->strips[i].hash);
        loading->bytes_from[FROM_MEMORY] += weight_shape_bytes(shape);
        if (loading->prefetches)
            executor_drop_weight(loading->executor, handle);
        return true;
    }
    struct open_weight *weight = open_weight(loading, handle, shape, content, err);
    return weight && fetch_all(loading, weight, &content->origin, wanted, err);
}

static void store(struct loading *loading, const struct hash *hash, const void *rows,
                  size_t bytes) {
    struct error err;
    if (!loading->stores || strip_cache_put(loading->offer->sources->cache, hash, rows, bytes,
                                            loading->started_at, &err))
        return;
    log_line("warning: the rest of this model is not cached: %s", err.message);
    loading->stores = false;
}

bool loading_write_strip(struct loading *loading, uint32_t handle, uint32_t index, const void *rows,
                         size_t bytes, struct error *err) {
    struct open_weight *weight = handle < HANDLE_LIMIT ? loading->open[handle] : NULL;
    if (!weight || index >= weight->n_strips)
        return fail(err, "strip %u of weight %u is not wanted", index, handle);
    const struct placed_strip *strip = &weight->strips[index];
    if (bytes != weight_part_bytes(&weight->shape, &strip->part) ||
        !hash_is_of(&strip->hash, rows, bytes))
        return fail(err,
                    "strip %u of weight %u is not what was offered; did the model's file change?",
                    index, handle);
    /* Packing takes a fraction of the hash's time, so waking other threads for it only costs. */
    const bool fills = can_fill(loading, weight);
    if (!put_strip(loading, weight, index, fills ? NULL : rows, FROM_MASTER, err))
        return false;
    if (fills)
        executor_fill_part(loading->executor, handle, &strip->part, rows);
    store(loading, &strip->hash, rows, bytes);
    close_if_whole(loading, weight);
    return true;
}
