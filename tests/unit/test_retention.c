/* What an agent's requests have to compute, with every mix of kinds of state and a server's least
 * room. No model runs: only the cache's bookkeeping does. */
#include "master/cluster/cluster.h"
#include "master/scheduler/selection.h"
#include "master/scheduler/sharing.h"
#include "tests/random.h"
#include "tests/unit/unit.h"

enum { WINDOW = 1024, STEP_ROWS = 512, CONTEXT = 32768, ALLOWED = 2 * PAGE_TOKENS, OPENING = 3 };

struct text {
    int32_t tokens[CONTEXT];
    size_t count;
};

struct cache {
    struct sequences sequences;
    uint64_t seed;
};

static void cache_init_with(struct cache *cache, bool has_rings, bool is_recurrent,
                            size_t n_context, uint32_t n_sequences) {
    static struct model_info model;
    model = (struct model_info){.window = has_rings ? WINDOW : 0,
                                .is_recurrent = is_recurrent,
                                .longest_short_sequence = UINT32_MAX};
    const struct segment_limits limits = {.n_rows = STEP_ROWS,
                                          .n_outputs = n_sequences,
                                          .n_sequences = n_sequences,
                                          .n_pages = (uint32_t)(n_context / PAGE_TOKENS),
                                          .n_ring_pages =
                                              has_rings ? (WINDOW + STEP_ROWS) / PAGE_TOKENS : 0,
                                          .n_slots = cluster_slots(&model, n_sequences)};
    struct error err;
    assert_ok(sequences_init(&cache->sequences, &limits, &model, &err), err);
}

static void cache_init(struct cache *cache, bool has_rings, bool is_recurrent, size_t n_context) {
    cache_init_with(cache, has_rings, is_recurrent, n_context, has_rings ? 4 : 2);
}

static void add_random(struct cache *cache, struct text *text, size_t count) {
    assert_true(text->count + count <= CONTEXT);
    while (count--)
        text->tokens[text->count++] = (int32_t)random_below(&cache->seed, 1 << 20);
}

static struct row_needs ask(struct request *request, const int32_t *tokens, size_t position) {
    (void)request, (void)tokens, (void)position;
    return (struct row_needs){0};
}

static struct request request_for(const struct text *text) {
    static const struct driver driver = {.port = PORT_LOGITS, .extends_prompt = true, .ask = ask};
    return (struct request){.prompt = text->tokens,
                            .n_prompt = text->count,
                            .driver = &driver,
                            .first_output = text->count - 1};
}

/* Adds the answer to the text, and returns how many of the prompt's tokens were cached. */
static size_t answer(struct cache *cache, struct text *text, size_t n_answer, bool continues_turn) {
    struct request request = request_for(text);
    request.continues_turn = continues_turn;
    struct sequence *sequence = sequences_start(&cache->sequences, &request);
    struct buffer running = {0};
    BUFFER_PUSH(&running, void *, sequence);
    const struct pacing pacing = {.n_stages = 1, .min_rows = STEP_ROWS, .max_rows = STEP_ROWS};
    const struct selection selection = {
        .sequences = &cache->sequences, .running = &running, .pacing = &pacing, .room = ROOM_FREE};
    while (request.n_generated < n_answer) {
        struct batch batch = {0};
        struct error err;
        assert_ok(selection_fill(&selection, &batch, &err), err);
        assert_true(batch_n_rows(&batch) > 0);
        sequences_end_step(&cache->sequences);
        if (batch.outputs.size) {
            request.n_generated++;
            add_random(cache, text, 1);
            sequences_append(&cache->sequences, sequence, &text->tokens[text->count - 1], 1);
        }
        batch_free(&batch);
    }
    sequences_stop(&cache->sequences, sequence);
    buffer_free(&running);
    return request.n_reused;
}

static void ask_aside(struct cache *cache) {
    static struct text text;
    text.count = 0;
    add_random(cache, &text, 100 + random_below(&cache->seed, 1900));
    answer(cache, &text, 30, false);
}

/* After a call, the answer comes back whole, or differs from its start or in its last tokens. When
 * the user speaks, all since their last message is rewritten, and comes back shorter. */
static void run_agent(struct cache *cache) {
    static struct text text;
    text.count = 0;
    add_random(cache, &text, 3000);
    size_t n_common = 0, turn_end = 0;
    for (bool continues_turn = false; text.count < 16000;) {
        const size_t n_prompt = text.count;
        turn_end = continues_turn ? turn_end : n_prompt;
        const size_t n_answer = 100 + random_below(&cache->seed, 2) * 700;
        const size_t n_reused = answer(cache, &text, n_answer, continues_turn);
        if (n_reused + ALLOWED < n_common)
            fail_msg("%zu of %zu tokens were cached", n_reused, n_common);
        for (size_t n = random_below(&cache->seed, 3); n > 0; n--)
            ask_aside(cache);
        continues_turn = random_below(&cache->seed, 6) > 0;
        const size_t partings[] = {text.count, text.count - 40, n_prompt - OPENING};
        n_common = continues_turn ? partings[random_below(&cache->seed, 3)] : turn_end - OPENING;
        const size_t n_rewritten = (text.count - n_common) * 2 / 3;
        text.count = n_common;
        add_random(cache, &text, n_rewritten + 20 + random_below(&cache->seed, 600));
    }
}

static void an_agents_turn_computes_only_what_is_new(void **state) {
    (void)state;
    for (unsigned i = 0; i < 4 * 20; i++) {
        struct cache cache = {.seed = i};
        cache_init(&cache, i & 1, i & 2, 20480);
        run_agent(&cache);
        sequences_clear(&cache.sequences);
    }
}

static void the_third_conversation_reuses_a_system_prompt(void **state) {
    (void)state;
    enum { N_SYSTEM = 5000 };
    for (unsigned i = 0; i < 4; i++) {
        static struct text text;
        struct cache cache = {.seed = 1};
        cache_init(&cache, i & 1, i & 2, CONTEXT);
        text.count = 0;
        add_random(&cache, &text, N_SYSTEM);
        for (size_t n = 1; n <= 5; n++) {
            text.count = N_SYSTEM;
            add_random(&cache, &text, 2000);
            const size_t n_reused = answer(&cache, &text, 700, false);
            assert_true(n < 3 || n_reused + ALLOWED >= N_SYSTEM);
        }
        sequences_clear(&cache.sequences);
    }
}

static void an_abandoned_conversation_gives_way_in_the_end(void **state) {
    (void)state;
    static struct text abandoned, chats[2];
    struct cache cache = {.seed = 1};
    cache_init(&cache, false, false, CONTEXT);
    add_random(&cache, &abandoned, 8000);
    answer(&cache, &abandoned, 1, false);
    size_t n_missed = 0;
    for (size_t i = 0; i < 40; i++) {
        add_random(&cache, &chats[i % 2], 100);
        n_missed += answer(&cache, &chats[i % 2], 100, false) == 0;
    }
    assert_in_range(n_missed, 3, 20);
    const struct pool_use use = sequences_pool_use(&cache.sequences);
    assert_int_equal(use.n_held, 2 * divide_up(chats[0].count - 1, PAGE_TOKENS));
    assert_int_equal(use.n_running, 0);
    sequences_clear(&cache.sequences);
}

/* Both start before the next step, in which the turn would take over its conversation's pages. */
static void a_side_request_does_not_take_what_a_turn_is_about_to_reuse(void **state) {
    (void)state;
    static struct text chat, aside;
    struct cache cache = {.seed = 1};
    cache_init_with(&cache, false, false, CONTEXT, 4);
    for (size_t i = 0; i < 2; i++)
        ask_aside(&cache);
    add_random(&cache, &chat, 8000);
    answer(&cache, &chat, 500, false);
    chat.count = 8000;
    add_random(&cache, &chat, 100);
    add_random(&cache, &aside, 100);
    struct request turn = request_for(&chat), side = request_for(&aside);
    struct sequence *sequence = sequences_start(&cache.sequences, &turn);
    sequences_start(&cache.sequences, &side);
    sharing_skip_ahead(&cache.sequences, sequence);
    assert_int_equal(turn.n_reused, 8000);
    sequences_clear(&cache.sequences);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_agents_turn_computes_only_what_is_new),
        cmocka_unit_test(the_third_conversation_reuses_a_system_prompt),
        cmocka_unit_test(an_abandoned_conversation_gives_way_in_the_end),
        cmocka_unit_test(a_side_request_does_not_take_what_a_turn_is_about_to_reuse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
