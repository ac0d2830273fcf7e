#include "engine/exec/relay.h"

#include <inttypes.h>
#include <string.h>

#include "engine/exec/nan_trace.h"

enum { MAX_KEPT_BYTES = 256 << 20, MAX_KEPT_OUTPUTS = 2 * MAX_PEERS };

static size_t count_outputs(const struct relay *relay) {
    return BUFFER_COUNT(&relay->outputs, struct buffer);
}

static struct buffer *output_at(const struct relay *relay, size_t index) {
    return &BUFFER_ITEMS(&relay->outputs, struct buffer)[index];
}

static uint64_t tag_of(const struct buffer *message) {
    return BUFFER_ITEMS(message, struct peer_head)->tag;
}

static void settle(struct relay *relay, uint64_t tag) {
    while (count_outputs(relay) > 0 && tag_of(output_at(relay, 0)) <= tag) {
        struct buffer *oldest = output_at(relay, 0);
        relay->output_bytes -= oldest->size;
        buffer_free(oldest);
        memmove(oldest, oldest + 1, relay->outputs.size - sizeof *oldest);
        buffer_truncate(&relay->outputs, relay->outputs.size - sizeof *oldest);
    }
}

void relay_clear(struct relay *relay) {
    if (relay->peers)
        relay->peers->ops->free(relay->peers);
    settle(relay, UINT64_MAX);
    buffer_free(&relay->outputs);
    buffer_free(&relay->input);
    all_reduce_clear(&relay->reduce);
    *relay = (struct relay){0};
}

static struct step_result values_in(const struct buffer *message) {
    return (struct step_result){.values = peer_message_values(message),
                                .n_values = peer_message_value_bytes(message) / sizeof(float)};
}

bool relay_recall(const struct relay *relay, uint64_t tag, struct step_result *result,
                  struct error *err) {
    for (size_t i = 0; i < count_outputs(relay); i++)
        if (tag_of(output_at(relay, i)) == tag) {
            *result = values_in(output_at(relay, i));
            return true;
        }
    return fail(err, "it keeps no output %" PRIu64, tag);
}

/* Takes the message, if it has room. */
static bool keep(struct relay *relay, struct buffer *message) {
    if (relay->output_bytes + message->size > MAX_KEPT_BYTES ||
        count_outputs(relay) == MAX_KEPT_OUTPUTS)
        return false;
    buffer_append(&relay->outputs, message, sizeof *message);
    if (relay->outputs.failed)
        return false;
    relay->output_bytes += message->size;
    *message = (struct buffer){0};
    return true;
}

static bool hand_on(struct relay *relay, const struct step_path *path,
                    const struct step_result *result) {
    if (!floats_are_finite(result->values, result->n_values))
        return false;
    if (path->n_targets == 0)
        return true;
    struct buffer message = {0};
    peer_message_fill(&message, (struct peer_head){.tag = path->tag}, result->values,
                      result->n_values, false);
    bool ok = true;
    for (uint32_t i = 0; ok && i < path->n_targets; i++)
        ok = peer_message_send(relay->peers, path->first_target + i, &message);
    ok = ok && (path->rank > 0 || keep(relay, &message));
    buffer_free(&message);
    return ok;
}

/* Ends the step without values. */
static void give_up(struct relay *relay, enum step_ending ending, struct step_result *result) {
    all_reduce_give_up(&relay->reduce);
    *result = (struct step_result){.ending = ending};
    relay->state = RELAY_IDLE;
    relay->was_cut_off = step_is_cut_off(result);
}

static bool is_abandoned(const struct relayed_step *relayed) {
    return relayed->is_abandoned && *relayed->is_abandoned;
}

/* After the executor has run as far as it can. */
static void take_result(struct relay *relay, struct executor *executor,
                        const struct relayed_step *relayed, struct step_result *result) {
    const struct step_path *path = &relayed->step->path;
    relay->state = RELAY_IDLE;
    if (result->suspended && path->n_members > 0) {
        relay->state = RELAY_AWAITS_SUM;
        if (floats_are_finite(result->values, result->n_values) &&
            all_reduce_start(&relay->reduce, result,
                             executor_sum_floats(executor, relayed->segment)))
            return;
        executor_abandon(executor, relayed->segment);
        give_up(relay, ENDING_CUT_OFF_WITHIN, result);
    } else if (!result->suspended && is_abandoned(relayed)) {
        give_up(relay, ENDING_GIVEN, result);
    } else if (!result->suspended && path->withholds && hand_on(relay, path, result)) {
        *result = (struct step_result){.ending = ENDING_WITHHELD};
    }
}

/* These two return whether the executor has refused nothing. */
static bool begin(struct relay *relay, struct executor *executor,
                  const struct relayed_step *relayed, struct step_result *result,
                  struct error *err) {
    const struct step_path *path = &relayed->step->path;
    struct step_result input = {.values = relayed->input, .n_values = relayed->n_input};
    if (path->input_tag) {
        const enum arrival arrival = peer_message_receive(
            relay->peers, path->source, (struct peer_head){.tag = path->input_tag}, &relay->input);
        if (arrival == LINK_IS_DOWN || (arrival == NOT_YET && is_abandoned(relayed)))
            give_up(relay, arrival == NOT_YET ? ENDING_GIVEN : ENDING_CUT_OFF_BEFORE, result);
        if (arrival != ARRIVED)
            return true;
        input = values_in(&relay->input);
    }
    if (!executor_run(executor, relayed->segment, relayed->step, input.values, input.n_values,
                      result, err))
        return false;
    take_result(relay, executor, relayed, result);
    return true;
}

static bool go_on(struct relay *relay, struct executor *executor,
                  const struct relayed_step *relayed, struct step_result *result,
                  struct error *err) {
    while (relay->state == RELAY_AWAITS_SUM) {
        struct sum sum;
        const bool is_wanted = !is_abandoned(relayed);
        const enum arrival arrival =
            is_wanted ? all_reduce_advance(&relay->reduce, &sum) : LINK_IS_DOWN;
        if (arrival == NOT_YET)
            break;
        if (arrival == LINK_IS_DOWN) {
            executor_abandon(executor, relayed->segment);
            give_up(relay, is_wanted ? ENDING_CUT_OFF_WITHIN : ENDING_GIVEN, result);
        } else if (executor_resume(executor, relayed->segment, &sum, result, err)) {
            take_result(relay, executor, relayed, result);
        } else {
            return false;
        }
    }
    return true;
}

static bool admit(struct relay *relay, const struct step_path *path, struct step_result *result,
                  struct error *err) {
    if (path->n_members > MAX_PEERS || (path->rank > 0 && path->rank >= path->n_members) ||
        path->n_targets > MAX_PEERS)
        return fail(err, "a step was refused: its path names nodes that cannot be");
    if (!all_reduce_join(&relay->reduce, relay->peers, path))
        return fail_no_memory(err);
    settle(relay, path->settled_tag);
    relay->source = path->source;
    relay->state = RELAY_AWAITS_INPUT;
    relay->was_cut_off &= path->is_chained != 0;
    if (relay->was_cut_off)
        give_up(relay, ENDING_CUT_OFF_BEFORE, result);
    return true;
}

bool relay_run(struct relay *relay, struct executor *executor, const struct relayed_step *relayed,
               struct step_result *result, struct error *err) {
    if (relay->state == RELAY_IDLE && !admit(relay, &relayed->step->path, result, err))
        return false;
    if ((relay->state != RELAY_AWAITS_INPUT || begin(relay, executor, relayed, result, err)) &&
        go_on(relay, executor, relayed, result, err))
        return true;
    give_up(relay, ENDING_CUT_OFF_WITHIN, result);
    return false;
}

uint64_t relay_take_sent_bytes(struct relay *relay) {
    if (!relay->peers)
        return 0;
    const uint64_t bytes = relay->peers->step_bytes;
    relay->peers->step_bytes = 0;
    return bytes;
}

void relay_watch(struct relay *relay, struct buffer *descriptors) {
    const struct buffer *awaited = &relay->reduce.awaited;
    if (relay->state == RELAY_AWAITS_INPUT)
        relay->peers->ops->watch(relay->peers, &relay->source, 1, descriptors);
    else
        relay->peers->ops->watch(relay->peers, BUFFER_ITEMS(awaited, uint32_t),
                                 BUFFER_COUNT(awaited, uint32_t), descriptors);
}
