#include "engine/grammar/matcher.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"

enum {
    FRAME_DONE = 0, /* the bottom of every stack */
    N_FRAME_BUCKETS = 1 << 14,
    N_STATE_BUCKETS = 1 << 10,
    MAX_WORK = 1 << 22, /* frames looked at between two settlings */
    STATE_WORK = 128,
    KEPT_STATES = 1 << 10,
    KEPT_FRAMES = 1 << 15,
};
#define STATE_UNKNOWN UINT32_MAX

/* A stack: a rule, and what must match after it. Equal stacks have one number, which is higher than
 * that of the stack below. */
struct frame {
    uint32_t rule, n_repeats, below;
    uint32_t chain, visit;
};

/* The ways in which the text so far may go on: a sorted list of stacks with a RULE_BYTE on top. */
struct state {
    uint32_t first_way, n_ways, chain;
    bool accepts;
    uint32_t next[256];
};

struct matcher {
    const struct rule *rules;
    uint32_t root;
    struct buffer frames, states;
    struct buffer ways, pending; /* of frames' numbers */
    uint32_t frame_buckets[N_FRAME_BUCKETS], state_buckets[N_STATE_BUCKETS];
    uint32_t n_visits;
    size_t work, max_frames;
};

static struct frame *frame_at(const struct matcher *m, uint32_t index) {
    return BUFFER_ITEMS(&m->frames, struct frame) + index;
}

static struct state *state_at(const struct matcher *m, uint32_t index) {
    return BUFFER_ITEMS(&m->states, struct state) + index;
}

static uint32_t way_at(const struct matcher *m, size_t index) {
    return BUFFER_ITEMS(&m->ways, uint32_t)[index];
}

bool matcher_has_failed(const struct matcher *m) {
    return m->work > MAX_WORK || m->frames.failed || m->states.failed || m->ways.failed ||
           m->pending.failed;
}

static void forget_all(struct matcher *m) {
    buffer_truncate(&m->frames, sizeof(struct frame));
    buffer_truncate(&m->states, sizeof(struct state));
    buffer_truncate(&m->ways, 0);
    memset(m->frame_buckets, 0, sizeof m->frame_buckets);
    memset(m->state_buckets, 0, sizeof m->state_buckets);
}

struct matcher *matcher_new(const struct grammar *grammar) {
    struct matcher *m = calloc(1, sizeof *m);
    if (!m)
        return NULL;
    m->rules = BUFFER_ITEMS(&grammar->rules, struct rule);
    m->root = grammar->root;
    m->max_frames = KEPT_FRAMES;
    BUFFER_PUSH(&m->frames, struct frame, 0);
    BUFFER_PUSH(&m->states, struct state, 0);
    BUFFER_PUSH(&m->ways, uint32_t, 0); /* so that there is memory to point into */
    if (!matcher_has_failed(m))
        return m;
    matcher_free(m);
    return NULL;
}

void matcher_free(struct matcher *m) {
    if (!m)
        return;
    buffer_free(&m->frames);
    buffer_free(&m->states);
    buffer_free(&m->ways);
    buffer_free(&m->pending);
    free(m);
}

static uint32_t mix(uint32_t hash, uint32_t word) {
    hash = (hash ^ word) * 0x9E3779B1U;
    return hash ^ hash >> 15;
}

static uint32_t stack(struct matcher *m, uint32_t rule, uint32_t n_repeats, uint32_t below) {
    uint32_t *bucket =
        &m->frame_buckets[mix(mix(mix(0, rule), n_repeats), below) % N_FRAME_BUCKETS];
    for (uint32_t i = *bucket; i; i = frame_at(m, i)->chain) {
        const struct frame *frame = frame_at(m, i);
        m->work++;
        if (frame->rule == rule && frame->n_repeats == n_repeats && frame->below == below)
            return i;
    }
    BUFFER_PUSH(&m->frames, struct frame, rule, n_repeats, below, .chain = *bucket);
    if (m->frames.failed)
        return FRAME_DONE;
    return *bucket = (uint32_t)BUFFER_COUNT(&m->frames, struct frame) - 1;
}

static void postpone(struct matcher *m, uint32_t frame) {
    BUFFER_PUSH(&m->pending, uint32_t, frame);
}

static void unfold(struct matcher *m, uint32_t index) {
    const struct frame frame = *frame_at(m, index);
    const struct rule *rule = &m->rules[frame.rule];
    if (!rule->can_end)
        return;
    if (rule->kind == RULE_BYTE)
        BUFFER_PUSH(&m->ways, uint32_t, index);
    if (rule->kind == RULE_EMPTY || (rule->kind == RULE_REPEAT && frame.n_repeats >= rule->least))
        postpone(m, frame.below);
    if (rule->kind == RULE_SEQUENCE)
        postpone(m, stack(m, rule->first, 0, stack(m, rule->second, 0, frame.below)));
    if (rule->kind == RULE_CHOICE || rule->kind == RULE_ALIAS)
        postpone(m, stack(m, rule->first, 0, frame.below));
    if (rule->kind == RULE_CHOICE)
        postpone(m, stack(m, rule->second, 0, frame.below));
    if (rule->kind == RULE_REPEAT && frame.n_repeats < rule->most) {
        const bool counts = rule->most != UNBOUNDED || frame.n_repeats < rule->least;
        const uint32_t again = stack(m, frame.rule, frame.n_repeats + counts, frame.below);
        postpone(m, stack(m, rule->first, 0, again));
    }
}

static int compare_words(const void *a, const void *b) {
    const uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return (first > second) - (first < second);
}

static const struct rule *top_of(const struct matcher *m, uint32_t frame) {
    return &m->rules[frame_at(m, frame)->rule];
}

/* The state of the ways from `first_way` on. */
static uint32_t find_state(struct matcher *m, uint32_t first_way, bool accepts) {
    uint32_t *all = BUFFER_ITEMS(&m->ways, uint32_t), *ways = all + first_way, hash = accepts;
    const uint32_t n_ways = (uint32_t)BUFFER_COUNT(&m->ways, uint32_t) - first_way;
    qsort(ways, n_ways, sizeof *ways, compare_words);
    for (uint32_t i = 0; i < n_ways; i++)
        hash = mix(hash, ways[i]);
    uint32_t *bucket = &m->state_buckets[hash % N_STATE_BUCKETS];
    for (uint32_t i = *bucket; i; i = state_at(m, i)->chain) {
        const struct state *known = state_at(m, i);
        if (known->accepts == accepts && known->n_ways == n_ways &&
            memcmp(all + known->first_way, ways, n_ways * sizeof *ways) == 0) {
            buffer_truncate(&m->ways, first_way * sizeof *ways);
            return i;
        }
    }
    struct state state = {first_way, n_ways, *bucket, accepts, {STATE_DEAD}};
    for (uint32_t i = 0; i < n_ways; i++)
        for (uint32_t byte = top_of(m, ways[i])->least; byte <= top_of(m, ways[i])->most; byte++)
            state.next[byte] = STATE_UNKNOWN;
    m->work += STATE_WORK;
    buffer_append(&m->states, &state, sizeof state);
    if (m->states.failed)
        return STATE_DEAD;
    return *bucket = (uint32_t)BUFFER_COUNT(&m->states, struct state) - 1;
}

/* The state that the pending stacks come to. */
static uint32_t unfold_pending(struct matcher *m) {
    const uint32_t first_way = (uint32_t)BUFFER_COUNT(&m->ways, uint32_t), visit = ++m->n_visits;
    while (m->pending.size > 0 && !matcher_has_failed(m)) {
        const size_t last = BUFFER_COUNT(&m->pending, uint32_t) - 1;
        const uint32_t index = BUFFER_ITEMS(&m->pending, uint32_t)[last];
        buffer_truncate(&m->pending, last * sizeof index);
        if (frame_at(m, index)->visit == visit)
            continue;
        frame_at(m, index)->visit = visit;
        m->work++;
        unfold(m, index);
    }
    return matcher_has_failed(m)
               ? STATE_DEAD
               : find_state(m, first_way, frame_at(m, FRAME_DONE)->visit == visit);
}

uint32_t matcher_start(struct matcher *m) {
    postpone(m, stack(m, m->root, 0, FRAME_DONE));
    return unfold_pending(m);
}

/* The bytes around this one that no way tells from it get the same answer. */
static uint32_t learn_next(struct matcher *m, uint32_t from, uint8_t byte) {
    if (matcher_has_failed(m))
        return STATE_DEAD;
    const struct state *state = state_at(m, from);
    size_t least = 0, most = UINT8_MAX;
    for (size_t i = state->first_way; i < state->first_way + state->n_ways; i++) {
        const struct rule *rule = top_of(m, way_at(m, i));
        if (rule->most < byte) {
            least = max_size(least, rule->most + 1);
        } else if (rule->least > byte) {
            most = min_size(most, rule->least - 1);
        } else {
            least = max_size(least, rule->least);
            most = min_size(most, rule->most);
            postpone(m, frame_at(m, way_at(m, i))->below);
        }
    }
    m->work += state->n_ways / 16;
    const uint32_t to = unfold_pending(m);
    while (least <= most)
        state_at(m, from)->next[least++] = to;
    return to;
}

uint32_t matcher_next(struct matcher *m, uint32_t state, uint8_t byte) {
    const uint32_t known = state_at(m, state)->next[byte];
    return known == STATE_UNKNOWN ? learn_next(m, state, byte) : known;
}

uint32_t matcher_walk(struct matcher *m, uint32_t state, const char *bytes, size_t size) {
    for (size_t i = 0; i < size && state != STATE_DEAD; i++)
        state = matcher_next(m, state, (uint8_t)bytes[i]);
    return state;
}

bool matcher_accepts(const struct matcher *m, uint32_t state) {
    return state_at(m, state)->accepts;
}

/* Leaves only the pending stacks' frames, and gives those stacks their new numbers. */
static void keep_pending(struct matcher *m, uint32_t *new_numbers) {
    const size_t n_frames = BUFFER_COUNT(&m->frames, struct frame);
    uint32_t *pending = BUFFER_ITEMS(&m->pending, uint32_t);
    for (size_t i = 0; i < BUFFER_COUNT(&m->pending, uint32_t); i++)
        for (uint32_t at = pending[i]; at && !new_numbers[at]; at = frame_at(m, at)->below)
            new_numbers[at] = 1;
    struct buffer old = m->frames;
    m->frames = (struct buffer){0};
    BUFFER_PUSH(&m->frames, struct frame, 0);
    if (!m->frames.failed)
        forget_all(m);
    for (size_t i = 1; i < n_frames && !m->frames.failed; i++) {
        const struct frame *frame = BUFFER_ITEMS(&old, struct frame) + i;
        if (new_numbers[i])
            new_numbers[i] = stack(m, frame->rule, frame->n_repeats, new_numbers[frame->below]);
    }
    buffer_free(&old);
    for (size_t i = 0; i < BUFFER_COUNT(&m->pending, uint32_t); i++)
        pending[i] = new_numbers[pending[i]];
    m->max_frames = KEPT_FRAMES + 2 * BUFFER_COUNT(&m->frames, struct frame);
}

uint32_t matcher_settle(struct matcher *m, uint32_t index) {
    if (matcher_has_failed(m))
        return STATE_DEAD;
    m->work = 0;
    const size_t n_frames = BUFFER_COUNT(&m->frames, struct frame);
    if (index == STATE_DEAD ||
        (BUFFER_COUNT(&m->states, struct state) < KEPT_STATES && n_frames < m->max_frames))
        return index;
    uint32_t *new_numbers = calloc(n_frames, sizeof *new_numbers);
    if (!new_numbers)
        return index;
    const struct state *state = state_at(m, index);
    for (size_t i = 0; i < state->n_ways; i++)
        postpone(m, way_at(m, state->first_way + i));
    if (state->accepts)
        postpone(m, FRAME_DONE);
    keep_pending(m, new_numbers);
    free(new_numbers);
    return unfold_pending(m);
}
