/* Recurrent state: a summary of all of a sequence so far, which cannot be cut back.
 *
 * A run of rows reads one slot and writes another, and a written slot never changes. So each is a
 * snapshot of one position for as long as it is held, and a sequence can resume only at those. A
 * snapshot holds the one before it, and a sequence holds its latest, its head. Together they form
 * a tree: to fork is to hold another's snapshot, and to rewind is to hold an earlier one.
 *
 * Most snapshots are passing. One outlives the step that reads it only until the sequence's next
 * step, so that a driver can have its row again. These are kept:
 *
 *  - shortly before a prompt's end. A chat's next turn repeats the prompt, but its template may
 *    drop the opening of the answer, and the thinking;
 *  - wherever a request has resumed, which is often at the end of an earlier answer;
 *  - where a prompt parts from another, as after a shared system prompt;
 *  - at the ends of some chunks of a long prompt;
 *  - now and then in an answer, which may come back spelt differently.
 *
 * A chunk is cut into several runs for them, since a further step would read all weights again.
 * When no slot is free, the snapshot goes whose loss should cost least. That thins them out with
 * their distance from the end, and takes those of stale sequences first.
 *
 * A sequence always keeps its head. A running one needs a second slot: first to write, and then for
 * the old head until its result is in. No slot is handed out twice in a step, so a step cuts only
 * as many more runs as there are further slots. Hence every running sequence can always go on, and
 * nothing has to be reserved.
 *
 * Any draft may be the first wrong one, so each has a run to itself, whose snapshot stays until the
 * draft is judged. Drafts take only the slots that no sequence could need for the above. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "master/scheduler/retention.h"
#include "master/scheduler/sharing.h"
#include "master/scheduler/state_kinds.h"

/* In tokens. */
enum { LONG_PROMPT_GAP = 512, ANSWER_GAP = PAGE_TOKENS };
static const double tail_odds = 16, answer_odds = 4;

/* What one slot holds. It is free without holders. */
struct snapshot {
    struct snapshot *previous;
    size_t position;    /* the tokens that it sums up */
    uint32_t n_holders; /* sequences whose head it is, and snapshots whose `previous` it is */
    bool is_kept;
    uint64_t last_step; /* the latest that reads or writes it, as `n_steps` counts them */
    double loss;        /* while one is chosen for eviction */
};

struct slot_pool {
    size_t n_slots, n_held;
    uint64_t step;    /* the one that the next two are of */
    size_t n_running; /* sequences */
    size_t n_cuts;    /* runs that it may still cut short */
    struct snapshot slots[MAX_SLOTS];
};

struct slot_pool *slot_pool_new(void) {
    return calloc(1, sizeof(struct slot_pool));
}

void slot_pool_reset(struct slot_pool *pool, const struct segment_limits *limits) {
    assert(pool->n_held == 0 && limits->n_slots <= MAX_SLOTS);
    assert(limits->n_slots == 0 || limits->n_slots >= 2 * limits->n_sequences);
    pool->n_slots = limits->n_slots;
}

static size_t position_of(const struct snapshot *snapshot) {
    return snapshot ? snapshot->position : 0;
}

static struct snapshot *latest_within(const struct sequence *sequence, size_t n_tokens) {
    assert(position_of(sequence->head) == sequence->n_sent);
    struct snapshot *snapshot = sequence->head;
    while (position_of(snapshot) > n_tokens)
        snapshot = snapshot->previous;
    return snapshot;
}

/* Makes a head or a `previous` hold another snapshot, or none. */
static void hold(struct slot_pool *pool, struct snapshot **holder, struct snapshot *snapshot) {
    if (snapshot && snapshot->n_holders++ == 0)
        pool->n_held++;
    for (struct snapshot *old = *holder; old; old = old->previous) {
        assert(old->n_holders > 0 && pool->n_held > 0);
        if (--old->n_holders > 0)
            break;
        pool->n_held--;
    }
    *holder = snapshot;
}

static void drop_passing(struct slot_pool *pool, struct snapshot *head) {
    while (head && head->previous && !head->previous->is_kept && head->previous->n_holders == 1)
        hold(pool, &head->previous, head->previous->previous);
}

/* The odds that a request parts from a sequence just after a position fall with the distance to
 * the end that follows: that of the prompt which opened the turn, of the last one, or of the
 * answer. At a prompt's tail it is almost certain: that is the chat's next turn. */
static double odds_at(const struct sequence *sequence, size_t position) {
    if (position >= sequence->n_prompt)
        return answer_odds / (double)max_size(sequence->n_sent - position, PROMPT_TAIL);
    if (position == sequence->marks[MARK_PREAMBLE])
        return tail_odds / PROMPT_TAIL;
    const size_t turn = sequence->marks[MARK_TURN], turn_end = turn ? turn + PROMPT_TAIL : 0;
    const size_t distance = (position < turn_end ? turn_end : sequence->n_prompt) - position;
    return distance <= PROMPT_TAIL + WORTH_SHARING ? tail_odds / PROMPT_TAIL : 1 / (double)distance;
}

/* Without a snapshot, a request computes the gap to the one before. */
static void add_losses(const struct sequences *sequences, const struct sequence *sequence) {
    const double odds = retention_odds(sequences, sequence);
    for (struct snapshot *at = sequence->head; at; at = at->previous)
        if (at->is_kept)
            at->loss += odds * odds_at(sequence, at->position) *
                        (double)(at->position - position_of(at->previous));
    if (sequence->head) {
        sequence->head->loss = INFINITY;
        if (sequence->awaited_step && sequence->head->previous)
            sequence->head->previous->loss = INFINITY;
    }
    for (struct snapshot *at = sequence->head;
         at && sequence->n_drafts && at->position + 1 >= sequence_n_known(sequence);
         at = at->previous)
        at->loss = INFINITY;
}

static struct snapshot *choose_victim(struct sequences *sequences) {
    struct slot_pool *pool = sequences->slots;
    for (size_t i = 0; i < pool->n_slots; i++)
        pool->slots[i].loss = pool->slots[i].last_step == sequences->n_steps ? INFINITY : 0;
    for (size_t i = 0; i < sequences->count; i++)
        add_losses(sequences, &sequences->all[i]);
    struct snapshot *victim = pool->slots;
    for (size_t i = 1; i < pool->n_slots; i++)
        if (pool->slots[i].loss < victim->loss)
            victim = &pool->slots[i];
    assert(isfinite(victim->loss));
    return victim;
}

static void evict(struct slot_pool *pool, struct snapshot *victim) {
    for (struct snapshot *next = pool->slots; next < pool->slots + pool->n_slots; next++)
        if (next->n_holders && next->previous == victim)
            hold(pool, &next->previous, victim->previous);
    assert(victim->n_holders == 0);
}

static struct snapshot *take_slot(struct sequences *sequences) {
    struct slot_pool *pool = sequences->slots;
    struct snapshot *slot = pool->slots;
    if (pool->n_held == pool->n_slots)
        evict(pool, slot = choose_victim(sequences));
    while (slot->n_holders > 0)
        slot++;
    assert(slot->last_step != sequences->n_steps); /* a run's slots stay held through its step */
    return slot;
}

static void add_run(struct sequences *sequences, struct sequence *sequence, size_t end,
                    bool is_kept) {
    struct slot_pool *pool = sequences->slots;
    struct snapshot *from = sequence->head, *to = take_slot(sequences);
    *to = (struct snapshot){.position = end, .is_kept = is_kept, .last_step = sequences->n_steps};
    if (from)
        from->last_step = sequences->n_steps;
    BUFFER_PUSH(&sequences->runs, struct state_run, .n_rows = (uint32_t)(end - position_of(from)),
                .from = from ? (uint32_t)(from - pool->slots) : SLOT_NONE,
                .to = (uint32_t)(to - pool->slots));
    hold(pool, &to->previous, from);
    hold(pool, &sequence->head, to);
}

size_t slots_latest_kept(const struct sequence *sequence, size_t n_tokens) {
    const struct snapshot *snapshot = sequence->head;
    while (snapshot && (!snapshot->is_kept || snapshot->position > n_tokens))
        snapshot = snapshot->previous;
    return position_of(snapshot);
}

static size_t last_kept_position(const struct sequence *sequence) {
    return slots_latest_kept(sequence, SIZE_MAX);
}

/* The next position past its head that is worth a snapshot, or SIZE_MAX. Partings leave a cut for
 * the tail of each running prompt. */
static size_t next_stop(const struct sequences *sequences, const struct sequence *sequence) {
    const struct request *request = sequence->request;
    const size_t least =
        max_size(position_of(sequence->head) + 1, last_kept_position(sequence) + WORTH_SHARING);
    if (least >= request->n_prompt || sequences->slots->n_cuts == 0)
        return SIZE_MAX;
    const bool has_tail =
        request->driver->extends_prompt && least + PROMPT_TAIL <= request->n_prompt;
    return min_size(has_tail ? request->n_prompt - PROMPT_TAIL : SIZE_MAX,
                    sequences->slots->n_cuts > sequences->slots->n_running
                        ? sharing_next_parting(sequences, sequence, least)
                        : SIZE_MAX);
}

static void count_cuts(struct sequences *sequences) {
    struct slot_pool *pool = sequences->slots;
    pool->step = sequences->n_steps;
    pool->n_running = 0;
    size_t n_idle_heads = 0, n_drafts = 0;
    for (size_t i = 0; i < sequences->count; i++) {
        pool->n_running += sequences->all[i].request != NULL;
        n_idle_heads += !sequences->all[i].request && sequences->all[i].head;
        n_drafts += sequences->all[i].n_drafts;
    }
    assert(2 * pool->n_running + n_idle_heads + n_drafts <= pool->n_slots);
    pool->n_cuts = pool->n_slots - 2 * pool->n_running - n_idle_heads - n_drafts;
}

/* They also leave a snapshot for the tail of each running prompt, and one for a parting. */
static size_t slots_draft_room(const struct sequences *sequences, const struct sequence *sequence) {
    (void)sequence;
    size_t n_taken = 2 * sequences->count + 1;
    for (size_t i = 0; i < sequences->count; i++)
        n_taken += (sequences->all[i].request != NULL) + sequences->all[i].n_drafts;
    return sequences->slots->n_slots - min_size(sequences->slots->n_slots, n_taken);
}

static void commit_slots(struct sequences *sequences, struct sequence *sequence, size_t n_tokens) {
    struct slot_pool *pool = sequences->slots;
    const struct request *request = sequence->request;
    assert(position_of(sequence->head) == sequence->n_sent);
    if (pool->step != sequences->n_steps)
        count_cuts(sequences);
    if (sequence->head && sequence->n_sent == request->n_reused)
        sequence->head->is_kept = true;
    struct snapshot *settled = latest_within(sequence, sequence_n_known(sequence) - 1);
    if (position_of(settled) > request->n_prompt &&
        settled->position >= last_kept_position(sequence) + ANSWER_GAP)
        settled->is_kept = true;
    drop_passing(pool, settled);
    if (sequence->n_drafts) {
        for (size_t end = sequence->n_sent + 1; end <= n_tokens; end++)
            add_run(sequences, sequence, end, false);
        return;
    }

    size_t stop;
    for (; (stop = next_stop(sequences, sequence)) < n_tokens; pool->n_cuts--)
        add_run(sequences, sequence, stop, true);
    const bool ends_long_gap = request->driver->extends_prompt && n_tokens < request->n_prompt &&
                               n_tokens >= last_kept_position(sequence) + LONG_PROMPT_GAP;
    add_run(sequences, sequence, n_tokens, stop == n_tokens || ends_long_gap);
}

static size_t slots_resume_point(const struct sequences *sequences, const struct sequence *sequence,
                                 size_t n_tokens) {
    (void)sequences;
    return position_of(latest_within(sequence, n_tokens));
}

static bool fork_slots(struct sequences *sequences, struct sequence *sequence,
                       const struct sequence *donor, size_t n_tokens) {
    hold(sequences->slots, &sequence->head, n_tokens ? latest_within(donor, n_tokens) : NULL);
    assert(position_of(sequence->head) == n_tokens);
    return true;
}

static void rewind_slots(struct sequences *sequences, struct sequence *sequence, size_t n_tokens) {
    fork_slots(sequences, sequence, sequence, n_tokens);
}

static void release_slots(struct sequences *sequences, struct sequence *sequence) {
    drop_passing(sequences->slots, sequence->head);
}

static bool find_slot(const struct sequences *sequences, const struct sequence *sequence,
                      size_t end, uint32_t *block) {
    const struct snapshot *snapshot = latest_within(sequence, end);
    *block = snapshot ? (uint32_t)(snapshot - sequences->slots->slots) : SLOT_NONE;
    return snapshot && snapshot->position == end;
}

/* Its head is a slot that sums up nothing yet. */
static void start_restoring_slot(struct sequences *sequences, struct sequence *sequence,
                                 const struct sequence *donor, size_t n_pages) {
    (void)donor, (void)n_pages;
    hold(sequences->slots, &sequence->head, NULL);
    struct snapshot *slot = take_slot(sequences);
    *slot = (struct snapshot){.is_kept = true};
    hold(sequences->slots, &sequence->head, slot);
}

static void end_restoring_slot(struct sequences *sequences, struct sequence *sequence,
                               size_t n_tokens) {
    (void)sequences;
    sequence->head->position = n_tokens;
}

const struct state_ops recurrent_state = {
    .resume_point = slots_resume_point,
    .rewind = rewind_slots,
    .fork = fork_slots,
    .draft_room = slots_draft_room,
    .commit = commit_slots,
    .find_block = find_slot,
    .start_restoring = start_restoring_slot,
    .end_restoring = end_restoring_slot,
    .release = release_slots,
};
