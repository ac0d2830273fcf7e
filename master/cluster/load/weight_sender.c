#include "master/cluster/load/weight_sender.h"

#include <string.h>

#include "engine/base/platform.h"
#include "kernels/numbers.h"
#include "proto/hashes.h"

enum {
    CHUNK_BYTES = 4 << 20,
    /* Offers run ahead of the strips, so that the link never waits for an answer or a hash. */
    MAX_OPEN_OFFERS = 24,
    OFFERED_BYTES = 32 << 20,
    /* An offer needs all of a weight's hashes. So hashing gains on sending, up to this far, or
     * to the end of the weights that are offered next. */
    HASHED_BYTES = 1 << 30,
    SENDERS_IN_MEMORY = 16, /* the pages should still be cached when they are sent */
};

struct sender {
    struct device *device;
    struct sending *sending;
    const struct weight_source *unhashed, *end; /* the first weight with strips to hash */
    size_t next_strip;                          /* in that weight */
    struct weight_hashes hashes;                /* of that weight, once it is begun */
    size_t n_sent;
    uint64_t counted_bytes; /* that were counted as done before they were */
    uint64_t hashed_bytes, lead_bytes;
    uint64_t ready_bytes, offered_bytes,
        done_bytes;       /* of whole weights: hashed, offered and sent */
    struct buffer strips; /* that are hashed and not yet offered */
    struct buffer scratch, wanted;
};

uint64_t weight_source_bytes(const struct weight_source *source) {
    const struct weight_part whole = strip_part(&source->shape, false, 0, source->shape.n_rows);
    return weight_part_bytes(&source->shape, &whole);
}

static void count_done(struct sender *sender, uint64_t bytes) {
    const uint64_t counted = min_size(bytes, sender->counted_bytes);
    sender->counted_bytes -= counted;
    sender->sending->done_bytes += bytes - counted;
}

static const void *read_part(struct sender *sender, const struct weight_source *source,
                             const struct weight_part *part, struct error *err) {
    if (!sender->sending->is_abandoned)
        return weight_source_read(source, part, &sender->scratch, err);
    error_set(err, "loading was abandoned");
    return NULL;
}

static bool send_whole(struct sender *sender, const struct weight_source *source,
                       struct error *err) {
    struct device *device = sender->device;
    const struct weight_shape *shape = &source->shape;
    const size_t row_bytes = weight_source_bytes(source) / shape->n_rows;
    const uint32_t chunk_rows =
        (uint32_t)round_up(divide_up(CHUNK_BYTES, row_bytes), WEIGHT_ROW_ALIGNMENT);
    if (!device->ops->add_weight(device, source->handle, shape, err))
        return false;
    for (uint32_t first = 0; first < shape->n_rows; first += chunk_rows) {
        const struct weight_part part =
            strip_part(shape, false, first, (uint32_t)min_size(chunk_rows, shape->n_rows - first));
        const void *rows = read_part(sender, source, &part, err);
        if (!rows || !device->ops->write_weight(device, source->handle, first, rows,
                                                part.n_rows * row_bytes, err))
            return false;
        count_done(sender, part.n_rows * row_bytes);
    }
    sender->n_sent++;
    return true;
}

static bool is_cut_by_columns(const struct weight_source *source) {
    return source->shape.kind == WEIGHT_MATRIX && source->shape.n_cols != source->tensor->dims[0];
}

/* Strips start at multiples of STRIP_LENGTH in the tensor, so a weight's first may be short. */
struct strip_grid {
    uint32_t n_skipped,
        total; /* rows or columns: before the weight in its first strip, and in it */
    size_t count;
};

static struct strip_grid grid_of(const struct weight_source *source) {
    const bool by_columns = is_cut_by_columns(source);
    const uint32_t first = by_columns ? source->first_col : source->first_row;
    /* The second half of a fused tensor may start inside a group of rows. */
    const uint32_t n_skipped =
        first % STRIP_LENGTH - (by_columns ? 0 : first % WEIGHT_ROW_ALIGNMENT);
    const uint32_t total = by_columns ? source->shape.n_cols : source->shape.n_rows;
    return (struct strip_grid){.n_skipped = n_skipped,
                               .total = total,
                               .count = divide_up(n_skipped + total, STRIP_LENGTH)};
}

size_t weight_source_count_strips(const struct weight_source *source) {
    return grid_of(source).count;
}

struct weight_part weight_source_strip(const struct weight_source *source, size_t index) {
    const struct strip_grid grid = grid_of(source);
    const size_t first = index ? index * STRIP_LENGTH - grid.n_skipped : 0;
    const size_t end = min_size((index + 1) * STRIP_LENGTH - grid.n_skipped, grid.total);
    return strip_part(&source->shape, is_cut_by_columns(source), (uint32_t)first,
                      (uint32_t)(end - first));
}

static bool hash_next_strip(struct sender *sender, struct error *err) {
    const struct weight_source *source = sender->unhashed;
    const struct weight_part part = weight_source_strip(source, sender->next_strip);
    const size_t bytes = weight_part_bytes(&source->shape, &part);
    struct strip strip = {.length = is_cut_by_columns(source) ? part.n_cols : part.n_rows};
    if (sender->next_strip == 0)
        weight_hashes_open(&sender->hashes, sender->sending->hashes, source);
    if (!weight_hashes_find(&sender->hashes, &part, &strip.hash)) {
        const void *rows = read_part(sender, source, &part, err);
        if (!rows)
            return false;
        strip.hash = hash_of(rows, bytes);
        weight_hashes_add(&sender->hashes, &part, &strip.hash);
    }
    sender->hashed_bytes += bytes;
    sender->next_strip = (sender->next_strip + 1) % grid_of(source).count;
    if (sender->next_strip == 0) {
        weight_hashes_close(&sender->hashes);
        sender->ready_bytes += weight_source_bytes(sender->unhashed++);
    }
    buffer_append(&sender->strips, &strip, sizeof strip);
    return !sender->strips.failed || fail_no_memory(err);
}

static bool may_hash_ahead(const struct sender *sender) {
    return sender->unhashed < sender->end &&
           (sender->hashed_bytes < sender->done_bytes + sender->lead_bytes ||
            sender->ready_bytes < sender->offered_bytes + OFFERED_BYTES);
}

static bool hash_ahead(struct sender *sender, size_t sent_bytes, struct error *err) {
    const uint64_t goal = sender->hashed_bytes + sent_bytes * 3 / 2;
    while (sender->hashed_bytes < goal && may_hash_ahead(sender))
        if (!hash_next_strip(sender, err))
            return false;
    return true;
}

static bool offer(struct sender *sender, const struct weight_source *source, struct error *err) {
    while (sender->unhashed <= source)
        if (!hash_next_strip(sender, err))
            return false;
    const struct weight_content content = {
        .by_columns = is_cut_by_columns(source),
        .strips = BUFFER_ITEMS(&sender->strips, struct strip),
        .n_strips = grid_of(source).count,
        .origin = {source->tensor->name, source->first_row, source->first_col}};
    if (!sender->device->ops->offer_weight(sender->device, source->handle, &source->shape, &content,
                                           err))
        return false;
    sender->offered_bytes += weight_source_bytes(source);
    const size_t left_bytes = sender->strips.size - content.n_strips * sizeof(struct strip);
    memmove(sender->strips.data, content.strips + content.n_strips, left_bytes);
    buffer_truncate(&sender->strips, left_bytes);
    return true;
}

static bool send_wanted(struct sender *sender, const struct weight_source *source,
                        struct error *err) {
    struct device *device = sender->device;
    buffer_truncate(&sender->wanted, 0);
    if (!device->ops->wanted_strips(device, &sender->wanted, err))
        return false;
    const uint32_t *wanted = BUFFER_ITEMS(&sender->wanted, uint32_t);
    const size_t count = BUFFER_COUNT(&sender->wanted, uint32_t);
    uint64_t unsent_bytes = weight_source_bytes(source);
    for (size_t i = 0; i < count; i++) {
        if (wanted[i] >= grid_of(source).count || (i > 0 && wanted[i] <= wanted[i - 1]))
            return fail(err, "it asks for a strip that it was not offered");
        const struct weight_part part = weight_source_strip(source, wanted[i]);
        const size_t bytes = weight_part_bytes(&source->shape, &part);
        const void *rows = read_part(sender, source, &part, err);
        if (!rows || !device->ops->write_strip(device, source->handle, wanted[i], rows, bytes, err))
            return false;
        count_done(sender, bytes);
        unsent_bytes -= bytes;
        if (!hash_ahead(sender, bytes, err))
            return false;
    }
    sender->n_sent++;
    sender->done_bytes += weight_source_bytes(source);
    count_done(sender, unsent_bytes);
    return !sender->sending->is_abandoned || fail(err, "loading was abandoned");
}

static bool send_as_strips(struct sender *sender, const struct weight_source *sources, size_t count,
                           struct error *err) {
    uint64_t ahead_bytes = 0; /* offered, after the weight that is being sent */
    for (size_t i = 0, n_offered = 0; i < count; i++) {
        ahead_bytes -= i < n_offered ? weight_source_bytes(&sources[i]) : 0;
        for (; n_offered < min_size(count, i + MAX_OPEN_OFFERS) && ahead_bytes < OFFERED_BYTES;
             n_offered++) {
            if (!offer(sender, &sources[n_offered], err))
                return false;
            ahead_bytes += n_offered > i ? weight_source_bytes(&sources[n_offered]) : 0;
        }
        if (!send_wanted(sender, &sources[i], err))
            return false;
    }
    return true;
}

bool send_weights(struct device *device, const struct weight_source *sources, size_t count,
                  uint64_t counted_bytes, struct sending *sending, size_t *n_sent,
                  struct error *err) {
    struct sender sender = {
        .device = device,
        .sending = sending,
        .counted_bytes = counted_bytes,
        .unhashed = sources,
        .end = sources + count,
        .lead_bytes = min_size(HASHED_BYTES, platform_available_bytes() / SENDERS_IN_MEMORY)};
    bool ok = !device->info.takes_strips || send_as_strips(&sender, sources, count, err);
    for (size_t i = 0; ok && !device->info.takes_strips && i < count; i++)
        ok = send_whole(&sender, &sources[i], err);
    *n_sent = sender.n_sent;
    weight_hashes_close(&sender.hashes);
    buffer_free(&sender.scratch);
    buffer_free(&sender.strips);
    buffer_free(&sender.wanted);
    return ok;
}
