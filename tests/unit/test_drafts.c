/* Whatever is drafted, a request gets the tokens, odds and logits that it gets without drafts. */
#include "master/cluster/pipeline/pipeline.h"
#include "master/drafters/second_model.h"
#include "master/scheduler/generation.h"
#include "tests/unit/tiny_model.h"
#include "tests/unit/worker_process.h"

enum { N_CLIENTS = 6, MAX_TOKENS = 260, N_LIKELIEST = 2, MOST_DRAFTS = 9, N_ROWS = 24 };

struct client {
    struct generation_request generation;
    struct token_odds odds[1 + N_LIKELIEST];
    int32_t tokens[MAX_TOKENS]; /* the prompt, then the answer */
    size_t stops_after;
    uint64_t digest; /* of all that it was shown */
};

/* What each gets alone and without drafts. */
static struct client expected[N_CLIENTS];

/* It knows those answers, and gives them away at some rate. */
struct oracle {
    struct drafter drafter;
    uint32_t percent_right;
    uint64_t seed;
};

static struct guess guess(struct drafter *drafter, const struct draft_text *text) {
    struct oracle *oracle = (struct oracle *)drafter;
    int32_t right = 0;
    for (const struct client *c = expected; c < expected + N_CLIENTS; c++)
        if (text->n_tokens >= c->generation.request.n_prompt && text->n_tokens < MAX_TOKENS &&
            memcmp(c->tokens, text->tokens, text->n_tokens * sizeof right) == 0)
            right = c->tokens[text->n_tokens];
    const uint32_t offset = random_below(&oracle->seed, 100) < oracle->percent_right
                                ? 0
                                : 1 + (uint32_t)random_below(&oracle->seed, TINY_VOCAB - 1);
    return (struct guess){.state = GUESS_MADE,
                          .token = (int32_t)(((uint32_t)right + offset) % TINY_VOCAB),
                          .odds = 0.9F};
}

static struct oracle oracle_of(uint32_t percent_right) {
    static const struct drafter_ops ops = {.guess = guess};
    return (struct oracle){.drafter.ops = &ops, .percent_right = percent_right, .seed = 5};
}

static struct draft_settings every_guess_of(struct drafter *drafter) {
    return (struct draft_settings){
        .drafters = {drafter}, .n_drafters = 1, .max_drafts = MOST_DRAFTS, .ignores_cost = true};
}

static struct cluster *cluster_of(void **state, struct cluster_settings settings) {
    settings.remote.timeout_s = 30;
    settings.cpu.n_threads = 1;
    settings.max_offloaded_layers = -1;
    settings.cache = CACHE_OF(FORMAT_F16);
    settings.max_step_rows = N_ROWS;
    settings.max_step_outputs = settings.max_step_outputs ? settings.max_step_outputs : N_ROWS;
    struct error err;
    struct cluster *cluster = cluster_new(((struct tiny_model *)*state)->model, &settings, &err);
    assert_ok(cluster && cluster_load(cluster, &err), err);
    return cluster;
}

static struct cluster *local_cluster(void **state, uint32_t n_sequences, int32_t n_context) {
    return cluster_of(
        state, (struct cluster_settings){.n_sequences = n_sequences, .n_context = n_context});
}

static bool record(void *context, int32_t token, const float *logits) {
    struct client *client = context;
    const struct request *request = &client->generation.request;
    client->tokens[request->n_prompt + request->n_generated - 1] = token;
    for (size_t i = 0; i <= N_LIKELIEST; i++)
        client->digest = (client->digest * 31 + (uint32_t)client->odds[i].id) * 31 +
                         float_bits(client->odds[i].logprob);
    for (size_t i = 0; logits && i < TINY_VOCAB; i++)
        client->digest = client->digest * 31 + float_bits(logits[i]);
    return request->n_generated != client->stops_after;
}

/* They differ in sampling and in how they end. Their prompts start alike, but none starts another.
 */
static void add(struct scheduler *scheduler, struct client *client, uint32_t number) {
    struct error err;
    struct sampler_settings settings = sampler_defaults();
    settings.seed = number;
    settings.temperature = number % 3 == 0 ? 0 : 0.9F;
    settings.repeat_penalty = number % 2 ? 1.3F : 1;
    settings.repeat_last_n = 20;
    const size_t n_prompt = 3 + number * 53 % 130;
    *client =
        (struct client){.generation = {.request = {.prompt = client->tokens, .n_prompt = n_prompt},
                                       .max_tokens = 90 - 7 * number,
                                       .sampler = sampler_new(&settings, TINY_VOCAB, &err),
                                       .wants_logits = number == 4,
                                       .on_token = record,
                                       .context = client,
                                       .odds = client->odds,
                                       .n_likeliest = N_LIKELIEST},
                        .stops_after = number == 2 ? 41 : 0};
    uint64_t seed = 1;
    for (size_t i = 0; i < n_prompt; i++)
        client->tokens[i] = 1 + (int32_t)random_below(&seed, TINY_VOCAB - 1);
    client->tokens[n_prompt - 1] = 0;
    assert_ok(generation_add(scheduler, &client->generation, &err), err);
}

static void advance(struct scheduler *scheduler, size_t n_times) {
    struct error err;
    for (; n_times > 0 && scheduler_is_busy(scheduler); n_times--)
        assert_ok(scheduler_advance(scheduler, &err), err);
}

static void finish_all(struct scheduler *scheduler) {
    advance(scheduler, 100000);
    assert_false(scheduler_is_busy(scheduler));
}

static int find_expected(void **state) {
    struct error err;
    struct cluster *cluster = local_cluster(state, 1, MAX_TOKENS);
    struct scheduler *scheduler = scheduler_new(cluster, NULL, &err);
    for (uint32_t i = 0; i < N_CLIENTS; i++) {
        scheduler_clear_cache(scheduler);
        add(scheduler, &expected[i], i);
        finish_all(scheduler);
        sampler_free(expected[i].generation.sampler);
    }
    scheduler_free(scheduler);
    cluster_free(cluster);
    return 0;
}

static uint64_t next_finished(struct pipeline *pipeline) {
    struct error err;
    struct finished_step finished;
    do
        assert_ok(
            pipeline_advance(pipeline, (struct pipeline_wait){.descriptor = -1}, &finished, &err),
            err);
    while (!finished.serial && pipeline_descriptor(pipeline) >= 0);
    return finished.serial;
}

struct totals {
    size_t n_generated, n_drafted, n_accepted;
};

/* Up to `most_gap` advances pass between two arrivals. With `cancels`, each client first has a
 * twin, which is given up half-way. */
static struct totals check_clients(struct cluster *cluster, struct draft_settings drafts,
                                   size_t most_gap, bool cancels) {
    struct error err;
    struct scheduler *scheduler = scheduler_new(cluster, &drafts, &err);
    assert_ok(scheduler, err);
    static struct client clients[N_CLIENTS], twin;
    uint64_t seed = most_gap;
    for (uint32_t i = 0; i < N_CLIENTS; i++) {
        if (cancels) {
            add(scheduler, &twin, i);
            advance(scheduler, 8 + random_below(&seed, 20));
            scheduler_cancel(scheduler, &twin.generation.request);
            sampler_free(twin.generation.sampler);
        }
        add(scheduler, &clients[i], i);
        advance(scheduler, most_gap == SIZE_MAX ? most_gap : random_below(&seed, most_gap));
    }
    finish_all(scheduler);
    while (next_finished(cluster_pipeline(cluster))) /* before the next scheduler */
        continue;
    scheduler_free(scheduler);
    struct totals totals = {0};
    for (size_t i = 0; i < N_CLIENTS; i++) {
        const struct request *request = &clients[i].generation.request;
        sampler_free(clients[i].generation.sampler);
        assert_memory_equal(clients[i].tokens, expected[i].tokens, sizeof clients[i].tokens);
        assert_int_equal(clients[i].digest, expected[i].digest);
        assert_int_equal(request->finish, expected[i].generation.request.finish);
        totals.n_generated += request->n_generated;
        totals.n_drafted += request->n_drafted;
        totals.n_accepted += request->n_accepted;
    }
    return totals;
}

static void check_oracles(struct cluster *cluster) {
    struct oracle right = oracle_of(100), wrong = oracle_of(0), random = oracle_of(75);
    struct totals totals = check_clients(cluster, every_guess_of(&right.drafter), SIZE_MAX, false);
    assert_true(totals.n_accepted > totals.n_generated * 2 / 3);
    assert_in_range(totals.n_drafted - totals.n_accepted, 0, MOST_DRAFTS); /* past the early stop */
    totals = check_clients(cluster, every_guess_of(&wrong.drafter), 60, false);
    assert_true(totals.n_accepted == 0 && totals.n_drafted > totals.n_generated / 2);
    totals = check_clients(cluster, every_guess_of(&random.drafter), 20, true);
    assert_in_range(totals.n_accepted, totals.n_generated / 8, totals.n_drafted - 1);
    cluster_free(cluster);
}

static void drafts_change_no_bit_on_one_node(void **state) {
    check_oracles(local_cluster(state, 1, MAX_TOKENS));
    check_oracles(local_cluster(state, N_CLIENTS, 2048));
}

static void drafts_change_no_bit_when_pages_run_out(void **state) {
    check_oracles(local_cluster(state, 4, 200));
}

static uint64_t start_row(struct cluster *cluster, uint16_t sequence, uint32_t position) {
    const struct step step = {
        .rows = &(struct step_row){.sequence = sequence, .position = position},
        .changes = &(struct page_change){.sequence = sequence, .page = sequence},
        .runs = &(struct state_run){.n_rows = 1, .from = SLOT_NONE},
        .n_rows = 1,
        .n_changes = 1,
        .n_runs = cluster_limits(cluster)->n_slots > 0,
        .port = PORT_LOGITS};
    struct error err;
    uint64_t serial;
    assert_int_equal(pipeline_room(cluster_pipeline(cluster)), ROOM_FREE);
    const int32_t *texts[MAX_SEQUENCES];
    texts[sequence] = (const int32_t[PAGE_TOKENS]){1};
    assert_ok(pipeline_start(cluster_pipeline(cluster), &step, texts, &serial, &err), err);
    return serial;
}

/* Of three stages. */
static void check_cancelling(struct cluster *cluster) {
    struct pipeline *pipeline = cluster_pipeline(cluster);
    const uint64_t real = start_row(cluster, 0, 0);
    start_row(cluster, 0, 1);
    const uint64_t anothers = start_row(cluster, 1, 1);
    assert_int_equal(pipeline_room(pipeline), ROOM_SPARE);
    pipeline_cancel(pipeline, 0, 0, 1);
    const uint64_t corrected = start_row(cluster, 0, 1);
    assert_int_equal(next_finished(pipeline), real);
    assert_int_equal(next_finished(pipeline), anothers);
    assert_int_equal(next_finished(pipeline), corrected);
    assert_int_equal(next_finished(pipeline), 0);
}

static void drafts_in_flight_change_no_bit(void **state) {
    struct worker_process workers[] = {worker_process_start(), worker_process_start()};
    char nodes[160];
    snprintf(nodes, sizeof nodes, "local,%s,%s", workers[0].address, workers[1].address);
    struct cluster *cluster =
        cluster_of(state, (struct cluster_settings){.nodes = nodes,
                                                    .shares = (double[]){1, 1, 1},
                                                    .n_shares = 3,
                                                    .n_sequences = 4,
                                                    .n_context = 300});
    assert_int_equal(cluster_pacing(cluster)->n_stages, 3);
    check_cancelling(cluster);
    for (uint32_t percent = 70; percent <= 100; percent += 15) {
        struct oracle oracle = oracle_of(percent);
        struct draft_settings drafts = every_guess_of(&oracle.drafter);
        drafts.ignores_cost = false;
        drafts.max_drafts = MAX_DRAFTS;
        const struct totals totals = check_clients(cluster, drafts, 150, true);
        assert_true(totals.n_accepted > 0);
    }
    /* A step has room for fewer rows than this, and each pass ends with a token of its own. */
    struct oracle right = oracle_of(100);
    struct draft_settings drafts = every_guess_of(&right.drafter);
    drafts.max_drafts = MAX_DRAFTS;
    const struct totals totals = check_clients(cluster, drafts, SIZE_MAX, false);
    if (cluster_limits(cluster)->n_slots == 0)
        assert_true(totals.n_generated - totals.n_accepted <
                    totals.n_generated / N_ROWS + N_CLIENTS);
    check_oracles(cluster);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        worker_process_stop(&workers[i]);
}

static void a_drafter_that_is_always_wrong_soon_gets_no_rows(void **state) {
    struct cluster *cluster = local_cluster(state, 1, MAX_TOKENS);
    struct oracle wrong = oracle_of(0);
    struct draft_settings drafts = every_guess_of(&wrong.drafter);
    const size_t n_possible = check_clients(cluster, drafts, SIZE_MAX, false).n_drafted;
    drafts.ignores_cost = false;
    assert_in_range(check_clients(cluster, drafts, SIZE_MAX, false).n_drafted, 1, n_possible / 5);
    cluster_free(cluster);
}

static void a_second_model_drafts_for_several_answers(void **state) {
    struct error err;
    struct cluster *cluster = local_cluster(state, 3, 2048), *small = local_cluster(state, 3, 2048);
    struct drafter *drafter = second_model_drafter(small, (struct observer){0}, &err);
    assert_ok(drafter, err);
    struct draft_settings drafts = every_guess_of(drafter);
    drafts.max_drafts = 3;
    const struct totals totals = check_clients(cluster, drafts, 200, true);
    /* It is the same model, and so is right at least where the answer is greedy and plain. */
    assert_true(totals.n_accepted > expected[0].generation.max_tokens / 2);
    drafter_free(drafter);
    cluster_free(small);
    cluster_free(cluster);
}

/* Returns how many of them were ready at once. */
static size_t guess_along(struct cluster *cluster, const int32_t *tokens, size_t count,
                          struct guess *guesses) {
    struct error err;
    struct drafter *drafter = second_model_drafter(cluster, (struct observer){0}, &err);
    assert_ok(drafter, err);
    size_t n_ready = 0;
    for (size_t i = 0; i < count; i++) {
        const struct draft_text text = {.tokens = tokens, .n_tokens = i + 1};
        if (i % 5 == 4) { /* a step that it has to give up */
            drafter->ops->guess(drafter, &(struct draft_text){.tokens = tokens + 1, .n_tokens = i});
            drafter->ops->advance(drafter, &(bool){false});
        }
        guesses[i] = drafter->ops->guess(drafter, &text);
        n_ready += guesses[i].state == GUESS_MADE;
        for (; guesses[i].state == GUESS_PENDING; guesses[i] = drafter->ops->guess(drafter, &text))
            drafter->ops->advance(drafter, &(bool){false});
    }
    drafter_free(drafter);
    return n_ready;
}

static void a_second_model_guesses_the_same_when_it_looks_ahead(void **state) {
    static const int32_t tokens[] = {5, 6, 7, 8, 9, 5, 6, 7, 8, 4, 5, 6, 3, 5, 6, 3, 5, 6, 3, 2};
    struct guess guesses[2][COUNT_OF(tokens)];
    for (uint32_t looks = 0; looks < 2; looks++) {
        struct cluster *cluster =
            cluster_of(state, (struct cluster_settings){.n_sequences = 1,
                                                        .n_context = 64,
                                                        .max_step_outputs =
                                                            1 + looks * SECOND_MODEL_LOOKAHEAD});
        const size_t n_ready = guess_along(cluster, tokens, COUNT_OF(tokens), guesses[looks]);
        assert_int_equal(n_ready > 0, looks && cluster_limits(cluster)->n_slots == 0);
        cluster_free(cluster);
    }
    for (size_t i = 0; i < COUNT_OF(tokens); i++) {
        assert_int_equal(guesses[1][i].state, GUESS_MADE);
        assert_int_equal(guesses[1][i].token, guesses[0][i].token);
        assert_true(guesses[1][i].odds == guesses[0][i].odds);
    }
}

static int set_up_paged(void **state) {
    return tiny_model_setup(state) || find_expected(state);
}

static int set_up_recurrent(void **state) {
    return tiny_recurrent_model_setup(state) || find_expected(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(drafts_change_no_bit_on_one_node),
        cmocka_unit_test(drafts_change_no_bit_when_pages_run_out),
        cmocka_unit_test(drafts_in_flight_change_no_bit),
        cmocka_unit_test(a_drafter_that_is_always_wrong_soon_gets_no_rows),
        cmocka_unit_test(a_second_model_drafts_for_several_answers),
        cmocka_unit_test(a_second_model_guesses_the_same_when_it_looks_ahead),
    };
    return cmocka_run_group_tests(tests, set_up_paged, tiny_model_teardown) +
           cmocka_run_group_tests(tests, set_up_recurrent, tiny_model_teardown);
}
