#include "engine/exec/all_reduce.h"

#include <string.h>

#include "kernels/narrow.h"

struct slice {
    size_t first, count;
};

static struct buffer *inbox_of(const struct all_reduce *reduce, uint32_t member) {
    return &BUFFER_ITEMS(&reduce->inboxes, struct buffer)[member];
}

void all_reduce_clear(struct all_reduce *reduce) {
    for (uint32_t i = 0; i < BUFFER_COUNT(&reduce->inboxes, struct buffer); i++)
        buffer_free(inbox_of(reduce, i));
    buffer_free(&reduce->inboxes);
    buffer_free(&reduce->awaited);
    buffer_free(&reduce->total);
    buffer_free(&reduce->widened);
    buffer_free(&reduce->outgoing);
}

bool all_reduce_join(struct all_reduce *reduce, struct peers *peers, const struct step_path *path) {
    reduce->peers = peers;
    reduce->path = *path;
    reduce->round = 0;
    while (BUFFER_COUNT(&reduce->inboxes, struct buffer) < path->n_members &&
           !reduce->inboxes.failed)
        BUFFER_PUSH(&reduce->inboxes, struct buffer, 0);
    return !reduce->inboxes.failed;
}

static size_t value_bytes(const struct all_reduce *reduce) {
    return reduce->part.is_narrow ? NARROW_BYTES : sizeof(float);
}

/* The numbers that a member adds. */
static struct slice slice_of(const struct all_reduce *reduce, size_t member) {
    const size_t n_values = BUFFER_COUNT(&reduce->total, float), n = reduce->path.n_members;
    if (reduce->phase == REDUCE_WHOLE)
        return (struct slice){.first = 0, .count = n_values};
    const size_t first = n_values * member / n;
    return (struct slice){.first = first, .count = n_values * (member + 1) / n - first};
}

static void fill(struct all_reduce *reduce, const float *values, struct slice slice) {
    peer_message_fill(
        &reduce->outgoing, (struct peer_head){.tag = reduce->path.tag, .round = reduce->round},
        values ? values + slice.first : NULL, values ? slice.count : 0, reduce->part.is_narrow);
}

/* Each member starts with the one after it, so that no link takes all the first messages. */
static bool send_round(struct all_reduce *reduce, const float *values) {
    const struct step_path *path = &reduce->path;
    reduce->round++;
    buffer_truncate(&reduce->awaited, 0);
    if (reduce->phase != REDUCE_SCATTER)
        fill(reduce, values, slice_of(reduce, path->rank));
    for (uint32_t turn = 1; turn < path->n_members; turn++) {
        const uint32_t member = (path->rank + turn) % path->n_members;
        if (reduce->phase == REDUCE_SCATTER)
            fill(reduce, values, slice_of(reduce, member));
        if (!peer_message_send(reduce->peers, path->first_member + member, &reduce->outgoing))
            return false;
        BUFFER_PUSH(&reduce->awaited, uint32_t, path->first_member + member);
    }
    return !reduce->awaited.failed;
}

bool all_reduce_start(struct all_reduce *reduce, const struct step_result *part, size_t n_values) {
    reduce->part = *part;
    reduce->phase =
        reduce->path.n_members > 2 && n_values * value_bytes(reduce) >= reduce->path.scatter_bytes
            ? REDUCE_SCATTER
            : REDUCE_WHOLE;
    buffer_truncate(&reduce->total, 0);
    buffer_truncate(&reduce->widened, 0);
    return buffer_extend(&reduce->total, n_values * sizeof(float)) &&
           buffer_extend(&reduce->widened, n_values * sizeof(float)) &&
           send_round(reduce, part->n_values ? part->values : NULL);
}

static enum arrival receive_round(struct all_reduce *reduce) {
    const struct peer_head head = {.tag = reduce->path.tag, .round = reduce->round};
    uint32_t *awaited = BUFFER_ITEMS(&reduce->awaited, uint32_t);
    size_t n_left = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&reduce->awaited, uint32_t); i++) {
        const enum arrival arrival =
            peer_message_receive(reduce->peers, awaited[i], head,
                                 inbox_of(reduce, awaited[i] - reduce->path.first_member));
        if (arrival == LINK_IS_DOWN)
            return arrival;
        if (arrival == NOT_YET)
            awaited[n_left++] = awaited[i];
    }
    buffer_truncate(&reduce->awaited, n_left * sizeof *awaited);
    return n_left ? NOT_YET : ARRIVED;
}

/* False if a member's message does not have that many numbers. */
static bool unpack(const struct all_reduce *reduce, uint32_t member, size_t count, float *values) {
    const struct buffer *message = inbox_of(reduce, member);
    if (peer_message_value_bytes(message) != count * value_bytes(reduce))
        return false;
    if (reduce->part.is_narrow)
        narrow_unpack(peer_message_values(message), count, values);
    else
        memcpy(values, peer_message_values(message), count * sizeof *values);
    return true;
}

static void add(float *restrict total, const float *restrict part, size_t count) {
    for (size_t i = 0; i < count; i++)
        total[i] += part[i];
}

static bool add_parts(struct all_reduce *reduce) {
    const struct slice own = slice_of(reduce, reduce->path.rank);
    float *total = BUFFER_ITEMS(&reduce->total, float) + own.first;
    float *widened = BUFFER_ITEMS(&reduce->widened, float);
    size_t n_added = 0;
    for (uint32_t member = 0; member < reduce->path.n_members; member++) {
        const bool is_own = member == reduce->path.rank;
        if ((is_own ? reduce->part.n_values : peer_message_value_bytes(inbox_of(reduce, member))) ==
            0)
            continue;
        if (!is_own && !unpack(reduce, member, own.count, widened))
            return false;
        const float *part = is_own ? reduce->part.values + own.first : widened;
        if (n_added++ == 0)
            memcpy(total, part, own.count * sizeof *total);
        else
            add(total, part, own.count);
    }
    if (reduce->part.is_narrow && reduce->path.n_members > 2)
        narrow_round(total, own.count, total);
    return n_added > 0 || own.count == 0;
}

static bool gather_slices(struct all_reduce *reduce) {
    for (uint32_t member = 0; member < reduce->path.n_members; member++) {
        const struct slice slice = slice_of(reduce, member);
        if (member != reduce->path.rank &&
            !unpack(reduce, member, slice.count, BUFFER_ITEMS(&reduce->total, float) + slice.first))
            return false;
    }
    return true;
}

enum arrival all_reduce_advance(struct all_reduce *reduce, struct sum *sum) {
    *sum = (struct sum){.values = BUFFER_ITEMS(&reduce->total, float),
                        .n_values = BUFFER_COUNT(&reduce->total, float)};
    enum arrival arrival = receive_round(reduce);
    if (arrival == ARRIVED && reduce->phase == REDUCE_SCATTER) {
        if (!add_parts(reduce))
            return LINK_IS_DOWN;
        reduce->phase = REDUCE_GATHER;
        arrival = send_round(reduce, sum->values) ? receive_round(reduce) : LINK_IS_DOWN;
    }
    if (arrival != ARRIVED)
        return arrival;
    return (reduce->phase == REDUCE_WHOLE ? add_parts(reduce) : gather_slices(reduce))
               ? ARRIVED
               : LINK_IS_DOWN;
}

void all_reduce_give_up(struct all_reduce *reduce) {
    const struct step_path *path = &reduce->path;
    peer_message_fill(&reduce->outgoing, (struct peer_head){.tag = path->tag, .is_giving_up = 1},
                      NULL, 0, false);
    for (uint32_t member = 0; member < path->n_members; member++)
        if (member != path->rank)
            peer_message_send(reduce->peers, path->first_member + member, &reduce->outgoing);
}
