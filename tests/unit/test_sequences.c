/* Every mix of kinds of state, under seeded churn and with the least room that is allowed.
 *
 * A pretended node stores, for each position, a hash of the owner and of all tokens up to it. So
 * each row shows whether its pages, ring and slot hold the history that its sequence has. */
#include "master/scheduler/selection.h"
#include "tests/random.h"
#include "tests/unit/unit.h"

enum { N_SEQUENCES = 4, N_PAGES = 24, N_RING_PAGES = 4, WINDOW = 70, MAX_ROWS = 150 };
enum { MOST_SLOTS = 3 * N_SEQUENCES + 5, MAX_PROMPT = 640, MAX_ANSWER = 60, N_ROUNDS = 3000 };

struct node {
    uint32_t tables[N_SEQUENCES][N_PAGES];
    uint64_t pages[N_PAGES][PAGE_TOKENS], rings[N_SEQUENCES * N_RING_PAGES][PAGE_TOKENS];
    uint64_t slots[MOST_SLOTS];
};

struct world {
    struct node node;
    struct sequences sequences;
    struct request requests[N_SEQUENCES];
    struct buffer running;
    uint64_t seed;
    size_t n_finished, n_reused, n_drafted;
};

static struct row_needs ask(struct request *request, const int32_t *tokens, size_t position) {
    (void)request, (void)tokens, (void)position;
    return (struct row_needs){0};
}

static uint64_t *page_entry(struct node *node, size_t id, size_t position) {
    return &node->pages[node->tables[id][position / PAGE_TOKENS]][position % PAGE_TOKENS];
}

static uint64_t *ring_entry(struct world *w, size_t id, size_t position) {
    const uint32_t page = ring_page(&w->sequences.limits, id, position / PAGE_TOKENS);
    return &w->node.rings[page][position % PAGE_TOKENS];
}

/* hashes[n] is of its first n tokens. */
static void find_hashes(const struct sequence *sequence, uint64_t *hashes) {
    hashes[0] = 1 + 2 * sequence->key.owner + sequence->key.is_long;
    for (size_t i = 0; i < sequence_length(sequence); i++)
        hashes[i + 1] = hashes[i] * 1000003 + (uint64_t)sequence_tokens(sequence)[i];
}

static void check_runs(struct world *w, const struct step *step,
                       uint64_t (*hashes)[MAX_PROMPT + MAX_ANSWER + 2]) {
    bool is_used[MOST_SLOTS] = {false}, is_written[MOST_SLOTS] = {false};
    size_t row = 0;
    for (size_t i = 0; i < step->n_runs; i++) {
        const struct state_run *run = &step->runs[i];
        const struct step_row first = step->rows[row], last = step->rows[(row += run->n_rows) - 1];
        assert_int_equal(last.sequence, first.sequence);
        assert_int_equal(run->from == SLOT_NONE, first.position == 0);
        if (run->from != SLOT_NONE) {
            assert_int_equal(w->node.slots[run->from], hashes[first.sequence][first.position]);
            assert_true(!is_written[run->from] || run[-1].to == run->from);
            is_used[run->from] = true;
        }
        assert_in_range(run->to, 0, w->sequences.limits.n_slots - 1);
        assert_false(is_used[run->to]);
        is_used[run->to] = is_written[run->to] = true;
        w->node.slots[run->to] = hashes[last.sequence][last.position + 1];
    }
    assert_int_equal(row, w->sequences.limits.n_slots ? step->n_rows : 0);
}

static void run_step(struct world *w, const struct step *step) {
    struct node *node = &w->node;
    const bool has_rings = w->sequences.limits.n_ring_pages;
    uint64_t hashes[N_SEQUENCES][MAX_PROMPT + MAX_ANSWER + 2];
    for (size_t i = 0; i < N_SEQUENCES; i++)
        find_hashes(&w->sequences.all[i], hashes[i]);
    assert_true(sequences_can_copy(&w->sequences, 0));
    for (size_t i = 0; i < step->n_changes; i++)
        node->tables[step->changes[i].sequence][step->changes[i].index] = step->changes[i].page;
    for (size_t i = 0; i < step->n_copies; i++) {
        const struct page_copy copy = step->copies[i];
        uint64_t(*pages)[PAGE_TOKENS] = copy.kind == STATE_RING ? node->rings : node->pages;
        assert_int_not_equal(copy.from, copy.to);
        memcpy(pages[copy.to], pages[copy.from], sizeof *pages);
    }
    for (size_t i = 0; i < step->n_rows; i++) {
        const size_t id = step->rows[i].sequence, position = step->rows[i].position;
        *page_entry(node, id, position) = hashes[id][position + 1];
        if (has_rings)
            *ring_entry(w, id, position) = hashes[id][position + 1];
    }
    for (size_t i = 0; i < step->n_rows; i++) {
        const size_t id = step->rows[i].sequence, position = step->rows[i].position;
        const bool is_first = i == 0 || step->rows[i - 1].sequence != id;
        for (size_t at = is_first ? 0 : position; at <= position; at++)
            if (*page_entry(node, id, at) != hashes[id][at + 1] ||
                (has_rings && at + WINDOW > position &&
                 *ring_entry(w, id, at) != hashes[id][at + 1]))
                fail_msg("row %zu of sequence %zu sees another position %zu", position, id, at);
    }
    check_runs(w, step, hashes);
}

/* Its prompt is the start of some sequence's text, and then a few tokens of its own. */
static void start(struct world *w, struct request *request) {
    static const struct driver driver = {.port = PORT_LOGITS, .extends_prompt = true, .ask = ask};
    const struct sequence *model = &w->sequences.all[random_below(&w->seed, N_SEQUENCES)];
    const size_t n_known = min_size(sequence_length(model), MAX_PROMPT - 200);
    const size_t n_common = n_known - min_size(n_known, random_below(&w->seed, 3) * 35);
    int32_t prompt[MAX_PROMPT];
    const size_t n_prompt = n_common + 1 + random_below(&w->seed, 2) * random_below(&w->seed, 199);
    for (size_t i = 0; i < n_prompt; i++)
        prompt[i] = i < n_common ? sequence_tokens(model)[i] : (int32_t)random_below(&w->seed, 9);
    *request = (struct request){.prompt = prompt,
                                .n_prompt = n_prompt,
                                .cache_owner = random_below(&w->seed, 8) == 0,
                                .continues_turn = random_below(&w->seed, 2),
                                .driver = &driver,
                                .first_output = n_prompt - 1};
    BUFFER_PUSH(&w->running, void *, sequences_start(&w->sequences, request));
}

static void stop(struct world *w, size_t index) {
    struct sequence **running = BUFFER_ITEMS(&w->running, struct sequence *);
    struct request *request = running[index]->request;
    sequences_stop(&w->sequences, running[index]);
    request->driver = NULL;
    memmove(running + index, running + index + 1, w->running.size - (index + 1) * sizeof(void *));
    buffer_truncate(&w->running, w->running.size - sizeof(void *));
}

/* A result comes late, or has its row repeated, or gives a token, which may be the next draft; or
 * the request is cancelled. A miss costs no known token its state. */
static bool goes_on(struct world *w, struct sequence *sequence) {
    struct request *request = sequence->request;
    const uint32_t chance = (uint32_t)random_below(&w->seed, 60);
    if (!sequence->awaited_step || chance < 20)
        return chance > 0;
    if (sequence->n_drafts && chance >= 26 && chance < 45) {
        sequence->n_drafts--;
        request->n_generated++;
        return true;
    }
    sequence->awaited_step = 0;
    if (sequence->n_drafts) {
        sequences_rewind(&w->sequences, sequence, SIZE_MAX);
        assert_int_equal(sequence->n_sent, sequence_length(sequence));
    }
    if (chance < 26) {
        sequences_rewind(&w->sequences, sequence, sequence_length(sequence) - 1);
        return true;
    }
    request->n_generated++;
    sequences_append(&w->sequences, sequence, &(int32_t){(int32_t)chance % 9}, 1);
    if (request->n_generated < MAX_ANSWER && chance < 55)
        return true;
    w->n_finished++;
    w->n_reused += request->n_reused;
    return false;
}

static void try_step(struct world *w) {
    const uint32_t n_rows = 1 + (uint32_t)random_below(&w->seed, MAX_ROWS);
    const struct pacing pacing = {.n_stages = 1, .min_rows = n_rows, .max_rows = n_rows};
    const struct selection selection = {.sequences = &w->sequences,
                                        .running = &w->running,
                                        .pacing = &pacing,
                                        .room = random_below(&w->seed, 4) ? ROOM_FREE : ROOM_SPARE};
    const struct sequence *oldest =
        w->running.size ? BUFFER_ITEMS(&w->running, struct sequence *)[0] : NULL;
    struct batch batch = {0};
    struct step step;
    struct error err;
    assert_ok(selection_fill(&selection, &batch, &err), err);
    assert_ok(batch_step(&batch, &w->sequences, &step, &err), err);
    bool can_go_on = !oldest || oldest->is_ready || oldest->awaited_step;
    for (size_t i = 0; i < step.n_rows; i++)
        can_go_on |= &w->sequences.all[step.rows[i].sequence] == oldest;
    assert_true(can_go_on);
    if (step.n_rows) {
        run_step(w, &step);
        for (size_t i = 0; i < step.n_outputs; i++)
            w->sequences.all[step.rows[step.outputs[i].row].sequence].awaited_step = 1;
        sequences_end_step(&w->sequences);
    }
    batch_free(&batch);
}

/* A step of nothing but drafts, as many as there is room for. */
static void try_drafts(struct world *w) {
    struct sequences *sequences = &w->sequences;
    size_t n_rows = 0;
    bool has_drafted[N_SEQUENCES] = {false};
    for (size_t i = 0; i < N_SEQUENCES; i++) {
        struct sequence *sequence = &sequences->all[i];
        if (!sequence->awaited_step || sequence->n_sent < sequence_length(sequence))
            continue;
        for (size_t n = random_below(&w->seed, 2) * random_below(&w->seed, 12);
             n > 0 && n_rows < sequences->limits.n_outputs &&
             sequence->request->n_generated + sequence->n_drafts + 1 < MAX_ANSWER &&
             sequences_draft_room(sequences, sequence) > 0;
             n--, n_rows++) {
            sequences_draft(sequences, sequence, (int32_t)random_below(&w->seed, 9));
            has_drafted[i] = true;
        }
    }
    struct batch batch = {0};
    struct step step;
    struct error err;
    for (size_t i = 0; i < N_SEQUENCES; i++)
        if (has_drafted[i])
            batch_add(&batch, sequences, &sequences->all[i], SIZE_MAX);
    assert_ok(batch_step(&batch, sequences, &step, &err), err);
    assert_int_equal(step.n_rows, n_rows);
    if (n_rows) {
        run_step(w, &step);
        sequences_end_step(sequences);
    }
    w->n_drafted += n_rows;
    batch_free(&batch);
}

static void churn(struct segment_limits limits, uint32_t longest_short_sequence) {
    const struct model_info model = {.window = WINDOW,
                                     .longest_short_sequence = longest_short_sequence};
    struct world w = {.seed = 1};
    struct error err;
    assert_ok(sequences_init(&w.sequences, &limits, &model, &err), err);
    for (size_t round = 1; round <= N_ROUNDS; round++) {
        for (size_t i = 0; i < N_SEQUENCES; i++)
            if (!w.requests[i].driver && random_below(&w.seed, 12) == 0)
                start(&w, &w.requests[i]);
        try_step(&w);
        try_drafts(&w);
        for (size_t i = BUFFER_COUNT(&w.running, void *); i-- > 0;)
            if (!goes_on(&w, BUFFER_ITEMS(&w.running, struct sequence *)[i]))
                stop(&w, i);
        if (round % 500 == 0) { /* which asserts that no page or slot has leaked */
            sequences_restart(&w.sequences, &limits);
            w.node = (struct node){0};
        }
    }
    assert_true(w.n_finished > 50 && w.n_reused > 20 * w.n_finished);
    assert_true(limits.n_slots == 2 * N_SEQUENCES ? w.n_drafted == 0 : w.n_drafted > N_ROUNDS / 3);
    buffer_free(&w.running);
    sequences_clear(&w.sequences);
}

static void every_row_sees_its_own_history(void **state) {
    (void)state;
    const uint32_t slots[] = {0, 2 * N_SEQUENCES, MOST_SLOTS};
    for (uint32_t i = 0; i < 3 * 8; i++)
        churn((struct segment_limits){.n_rows = MAX_ROWS,
                                      .n_outputs = 4 * N_SEQUENCES,
                                      .n_sequences = N_SEQUENCES,
                                      .n_pages = i & 1 ? N_PAGES : 11,
                                      .n_ring_pages = i & 2 ? N_RING_PAGES : 0,
                                      .n_slots = slots[i / 8]},
              i & 4 ? 450 : UINT32_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_row_sees_its_own_history)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
