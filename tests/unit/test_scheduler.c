/* Requests that share a cluster get what they would have got alone. */
#include "master/cluster/pipeline/pipeline.h"
#include "master/scheduler/generation.h"
#include "master/scheduler/pooling.h"
#include "master/scheduler/scoring.h"
#include "tests/unit/tiny_model.h"
#include "tests/unit/worker_process.h"

enum { N_CLIENTS = 9, MAX_TOKENS = 1300 };

struct client {
    union {
        struct request request;
        struct generation_request generation;
        struct scoring_request scoring;
        struct pooling_request pooling;
    };
    struct sampler *sampler;    /* if it generates */
    int32_t tokens[MAX_TOKENS]; /* the prompt, then the answer */
    uint64_t digest;            /* of every token, and of every logit that it was shown */
    float scores[MAX_TOKENS];
};

struct rig {
    struct cluster *cluster;
    struct scheduler *scheduler;
};

static struct rig rig_over(void **state, const char *nodes, uint32_t n_sequences, int32_t n_context,
                           uint32_t n_rows, uint32_t n_threads) {
    const struct cluster_settings settings = {.nodes = nodes,
                                              .remote.timeout_s = 30,
                                              .cpu = {.n_threads = n_threads},
                                              .max_offloaded_layers = -1,
                                              .n_context = n_context,
                                              .cache = CACHE_OF(FORMAT_F16),
                                              .max_step_rows = n_rows,
                                              .n_sequences = n_sequences,
                                              .max_step_outputs = 12};
    struct error err;
    struct rig rig;
    assert_ok(rig.cluster = cluster_new(((struct tiny_model *)*state)->model, &settings, &err),
              err);
    assert_ok(cluster_load(rig.cluster, &err), err);
    assert_ok(rig.scheduler = scheduler_new(rig.cluster, NULL, &err), err);
    return rig;
}

static struct rig rig_new(void **state, uint32_t n_sequences, int32_t n_context, uint32_t n_rows,
                          uint32_t n_threads) {
    return rig_over(state, NULL, n_sequences, n_context, n_rows, n_threads);
}

static struct rig two_stages(void **state, const struct worker_process *worker,
                             uint32_t n_sequences, int32_t n_context, uint32_t n_rows) {
    char nodes[96];
    snprintf(nodes, sizeof nodes, "local,%s", worker->address);
    const struct rig rig = rig_over(state, nodes, n_sequences, n_context, n_rows, 1);
    assert_int_equal(cluster_pacing(rig.cluster)->n_stages, 2);
    return rig;
}

static void rig_free(struct rig rig) {
    scheduler_free(rig.scheduler);
    cluster_free(rig.cluster);
}

static bool record(void *context, int32_t token, const float *logits) {
    struct client *client = context;
    client->tokens[client->request.n_prompt + client->request.n_generated - 1] = token;
    client->digest = client->digest * 31 + (uint32_t)token;
    for (size_t i = 0; logits && i < TINY_VOCAB; i++)
        client->digest = client->digest * 31 + float_bits(logits[i]);
    return true;
}

/* Odd seeds sample from the device's top k, and even ones see all logits. */
static void add(struct rig rig, struct client *client, uint32_t seed, const int32_t *prompt,
                size_t n_prompt, size_t max_tokens) {
    struct error err;
    struct sampler_settings settings = sampler_defaults();
    settings.seed = seed;
    settings.repeat_penalty = 1.3F;
    uint64_t state = seed;
    for (size_t i = 0; i < n_prompt; i++)
        client->tokens[i] = prompt ? prompt[i] : (int32_t)random_below(&state, TINY_VOCAB);
    client->digest = 0;
    client->sampler = sampler_new(&settings, TINY_VOCAB, &err);
    client->generation =
        (struct generation_request){.request = {.prompt = client->tokens, .n_prompt = n_prompt},
                                    .max_tokens = max_tokens,
                                    .sampler = client->sampler,
                                    .wants_logits = seed % 2 == 0,
                                    .on_token = record,
                                    .context = client};
    assert_ok(generation_add(rig.scheduler, &client->generation, &err), err);
}

static void run(struct rig rig, struct client *clients, size_t n_clients) {
    struct error err;
    for (int round = 0; scheduler_is_busy(rig.scheduler); round++) {
        assert_in_range(round, 0, 100000);
        assert_ok(scheduler_advance(rig.scheduler, &err), err);
    }
    for (size_t i = 0; i < n_clients; i++)
        sampler_free(clients[i].sampler);
}

static uint64_t digest_alone(void **state, uint32_t seed, const struct client *like) {
    const struct rig rig = rig_new(state, 1, MAX_TOKENS, 512, 1);
    struct client client;
    add(rig, &client, seed, like->tokens, like->request.n_prompt, like->generation.max_tokens);
    run(rig, &client, 1);
    rig_free(rig);
    return client.digest;
}

static void check_crowd(void **state, struct rig rig) {
    struct client clients[N_CLIENTS];
    for (uint32_t i = 0; i < N_CLIENTS; i++)
        add(rig, &clients[i], i, NULL, 1 + i * 137 % 290, 140 - 9 * i);
    run(rig, clients, N_CLIENTS);
    rig_free(rig);
    for (uint32_t i = 0; i < N_CLIENTS; i++) {
        assert_int_equal(clients[i].request.finish, FINISH_LENGTH);
        assert_int_equal(clients[i].request.n_generated, 140 - 9 * i);
        assert_int_equal(clients[i].digest, digest_alone(state, i, &clients[i]));
    }
}

static void batched_requests_get_the_bits_that_they_get_alone(void **state) {
    check_crowd(state, rig_new(state, N_CLIENTS, 4096, 100, 3));
}

static void requests_queue_for_sequences_and_rows(void **state) {
    check_crowd(state, rig_new(state, 4, 4096, 3, 2));
}

static void requests_that_lose_their_pages_compute_them_again(void **state) {
    check_crowd(state, rig_new(state, 5, 420, 64, 2));
}

static void a_pipeline_gives_each_request_the_bits_that_it_gets_alone(void **state) {
    struct worker_process worker = worker_process_start();
    check_crowd(state, two_stages(state, &worker, N_CLIENTS, 4096, 100));
    check_crowd(state, two_stages(state, &worker, 5, 420, 64));
    worker_process_stop(&worker);
}

static void a_prompt_that_fills_a_pipeline_does_not_hold_up_an_answer(void **state) {
    struct worker_process worker = worker_process_start();
    const struct rig rig = two_stages(state, &worker, 2, 1024, 8);
    struct client clients[2];
    add(rig, &clients[0], 1, NULL, 2, 6);
    add(rig, &clients[1], 3, NULL, 400, 1);
    run(rig, clients, 2);
    assert_true(clients[0].request.finished_at < clients[1].request.first_token_at);
    rig_free(rig);
    worker_process_stop(&worker);
}

static void a_prompt_reuses_the_cache_that_it_starts_with(void **state) {
    const struct rig rig = rig_new(state, 2, 1024, 64, 2);
    struct client first, other, longer, changed;
    add(rig, &first, 0, NULL, 200, 70);
    add(rig, &other, 1, NULL, 50, 5);
    run(rig, &first, 1);
    run(rig, &other, 1);
    first.tokens[270] = 1;
    add(rig, &longer, 2, first.tokens, 271, 10);
    run(rig, &longer, 1);
    assert_int_equal(longer.request.n_reused, 269);
    assert_int_equal(longer.digest, digest_alone(state, 2, &longer));

    first.tokens[150] = (first.tokens[150] + 1) % TINY_VOCAB;
    add(rig, &changed, 4, first.tokens, 260, 10);
    run(rig, &changed, 1);
    assert_int_equal(changed.request.n_reused, 150);
    assert_int_equal(changed.digest, digest_alone(state, 4, &changed));

    scheduler_clear_cache(rig.scheduler);
    add(rig, &changed, 4, first.tokens, 260, 10);
    run(rig, &changed, 1);
    assert_int_equal(changed.request.n_reused, 0);
    rig_free(rig);
}

static void a_cancelled_request_makes_way_for_the_next(void **state) {
    const struct rig rig = rig_new(state, 1, 1024, 16, 2);
    struct error err;
    struct client clients[3];
    for (uint32_t i = 0; i < 3; i++)
        add(rig, &clients[i], i, NULL, 40, i == 2 ? 20 : 600);
    while (clients[0].request.n_generated == 0)
        assert_ok(scheduler_advance(rig.scheduler, &err), err);
    for (size_t i = 0; i < 2; i++)
        scheduler_cancel(rig.scheduler, &clients[i].request);
    run(rig, clients, 3);
    rig_free(rig);
    assert_int_equal(clients[0].request.finish, FINISH_CANCELLED);
    assert_int_equal(clients[0].request.n_generated, 1);
    assert_int_equal(clients[1].request.n_generated, 0);
    assert_int_equal(clients[2].digest, digest_alone(state, 2, &clients[2]));
}

static void the_context_ends_an_answer_and_refuses_a_prompt(void **state) {
    const struct rig rig = rig_new(state, 1, 100, 64, 1);
    struct error err;
    struct client client = {0};
    add(rig, &client, 0, NULL, 90, SIZE_MAX);
    run(rig, &client, 1);
    assert_int_equal(client.request.finish, FINISH_CONTEXT);
    assert_int_equal(client.request.n_generated, 11);
    client.request.n_prompt = 101;
    assert_refused(generation_add(rig.scheduler, &client.generation, &err), err,
                   "101 tokens, but the context holds 100");
    client.request.n_prompt = 0;
    assert_refused(generation_add(rig.scheduler, &client.generation, &err), err, "empty");
    client.request.n_prompt = 1;
    client.tokens[0] = TINY_VOCAB;
    assert_refused(generation_add(rig.scheduler, &client.generation, &err), err, "token 150");
    rig_free(rig);
}

/* Has the client score the last `n_targets` of its `n_tokens` seeded tokens. */
static void add_scoring(struct rig rig, struct client *client, uint64_t seed, size_t n_tokens,
                        size_t n_targets) {
    struct error err;
    for (size_t i = 0; i < n_tokens; i++)
        client->tokens[i] = (int32_t)random_below(&seed, TINY_VOCAB);
    client->sampler = NULL;
    client->scoring =
        (struct scoring_request){.request = {.prompt = client->tokens, .n_prompt = n_tokens - 1},
                                 .targets = client->tokens + n_tokens - n_targets,
                                 .scores = client->scores,
                                 .n_targets = n_targets};
    assert_ok(scoring_add(rig.scheduler, &client->scoring, &err), err);
}

static void assert_scores_as_alone(void **state, uint64_t seed, const struct client *client) {
    const struct rig rig = rig_new(state, 1, MAX_TOKENS, 512, 1);
    struct client alone;
    add_scoring(rig, &alone, seed, client->request.n_prompt + 1, client->scoring.n_targets);
    run(rig, &alone, 1);
    rig_free(rig);
    assert_int_equal(client->request.finish, FINISH_LENGTH);
    assert_memory_equal(client->scores, alone.scores,
                        client->scoring.n_targets * sizeof *client->scores);
}

static void scoring_shares_steps_and_pages_with_generation(void **state) {
    const struct rig rig = rig_new(state, 4, 330, 40, 2);
    struct client clients[4];
    add(rig, &clients[0], 1, NULL, 60, 200);
    add_scoring(rig, &clients[1], 5, 250, 249);
    add_scoring(rig, &clients[2], 6, 200, 90);
    add(rig, &clients[3], 2, NULL, 30, 20);
    run(rig, clients, 4);
    rig_free(rig);
    assert_int_equal(clients[0].digest, digest_alone(state, 1, &clients[0]));
    assert_scores_as_alone(state, 5, &clients[1]);
    assert_scores_as_alone(state, 6, &clients[2]);
    assert_int_equal(clients[3].digest, digest_alone(state, 2, &clients[3]));
}

static void scoring_reuses_no_row_that_it_scores(void **state) {
    const struct rig rig = rig_new(state, 1, 1024, 16, 2);
    struct error err;
    struct client first, second;
    add_scoring(rig, &first, 7, 200, 199);
    for (int i = 0; i < 10; i++)
        assert_ok(scheduler_advance(rig.scheduler, &err), err);
    scheduler_cancel(rig.scheduler, &first.request);
    add_scoring(rig, &second, 7, 150, 70);
    run(rig, &second, 1);
    assert_int_equal(second.request.n_reused, 79);
    assert_scores_as_alone(state, 7, &second);

    second.scoring.n_targets = 150;
    assert_refused(scoring_add(rig.scheduler, &second.scoring, &err), err, "cannot score 150");
    rig_free(rig);
}

static void requests_with_a_common_prefix_share_its_pages_and_its_work(void **state) {
    enum { N_COMMON = 300, N_OWN = 5, N_ANSWERED = 10 };
    const struct rig rig = rig_new(state, 4, 7 * PAGE_TOKENS, 100, 2); /* ten pages, not twenty */
    struct client clients[4];
    add(rig, &clients[0], 0, NULL, N_COMMON + N_OWN, N_ANSWERED);
    for (uint32_t i = 1; i < 4; i++) {
        int32_t prompt[N_COMMON + N_OWN];
        memcpy(prompt, clients[0].tokens, sizeof prompt);
        prompt[N_COMMON] = (prompt[N_COMMON] + (int32_t)i) % TINY_VOCAB;
        add(rig, &clients[i], 2 * i, prompt, N_COMMON + N_OWN, N_ANSWERED);
    }
    run(rig, clients, 4);
    rig_free(rig);
    for (uint32_t i = 0; i < 4; i++) {
        assert_int_equal(clients[i].request.n_reused, i ? N_COMMON : 0);
        assert_true(clients[i].request.first_token_at < clients[0].request.finished_at);
        assert_int_equal(clients[i].digest, digest_alone(state, 2 * i, &clients[i]));
    }
}

static void a_long_prompt_makes_way_for_answers_and_short_prompts(void **state) {
    const struct rig rig = rig_new(state, 3, 2048, 512, 1);
    struct error err;
    struct client clients[3];
    add(rig, &clients[0], 1, NULL, 2, 15);
    assert_ok(scheduler_advance(rig.scheduler, &err), err);
    add(rig, &clients[1], 3, NULL, 600, 1);
    add(rig, &clients[2], 5, NULL, 30, 1);
    run(rig, clients, 3);
    rig_free(rig);
    assert_true(clients[0].request.finished_at < clients[1].request.first_token_at);
    assert_true(clients[2].request.finished_at < clients[0].request.finished_at);
}

static void add_pooling(struct rig rig, struct client *client, const int32_t *prompt,
                        size_t n_prompt, size_t n_pooled) {
    struct error err;
    memmove(client->tokens, prompt, n_prompt * sizeof *prompt);
    client->sampler = NULL;
    client->pooling =
        (struct pooling_request){.request = {.prompt = client->tokens, .n_prompt = n_prompt},
                                 .vector = client->scores,
                                 .n_pooled = n_pooled};
    assert_ok(pooling_add(rig.scheduler, &client->pooling, &err), err);
}

static void pooling_holds_up_none_of_the_answers_in_a_pipeline(void **state) {
    struct worker_process worker = worker_process_start();
    const struct rig rig = two_stages(state, &worker, 3, 2048, 8);
    struct client clients[3] = {0};
    add(rig, &clients[0], 1, NULL, 2, 200);
    add(rig, &clients[1], 3, NULL, 2, 10);
    add_pooling(rig, &clients[2], clients[2].tokens, 600, 600);
    run(rig, clients, 3);
    assert_true(clients[1].request.finished_at < clients[2].request.finished_at);
    rig_free(rig);
    worker_process_stop(&worker);
}

static void assert_as_alone(void **state, uint32_t seed, const struct client *client) {
    if (client->request.driver->port == PORT_LOGITS) {
        assert_int_equal(client->digest, digest_alone(state, seed, client));
        return;
    }
    const struct rig rig = rig_new(state, 1, MAX_TOKENS, 512, 1);
    struct client alone;
    add_pooling(rig, &alone, client->tokens, client->request.n_prompt, client->pooling.n_pooled);
    run(rig, &alone, 1);
    rig_free(rig);
    assert_memory_equal(client->scores, alone.scores, TINY_WIDTH * sizeof *client->scores);
}

/* Each prompt is the start of an earlier client's text, and some tokens more. */
static void check_churn(void **state, struct rig rig) {
    enum { N_ALL = 60 };
    static struct client clients[N_ALL];
    struct error err;
    uint64_t seed = 1;
    size_t n_reused = 0;
    for (uint32_t i = 0; i < N_ALL; i++) {
        const struct client *model =
            i ? &clients[i - 1 - random_below(&seed, min_size(i, 5))] : NULL;
        const size_t n_known = model ? model->request.n_prompt : 0;
        const size_t n_common = min_size(n_known - random_below(&seed, n_known / 2 + 1), 200);
        const size_t n_prompt = n_common + random_below(&seed, 90) + (n_common == 0);
        int32_t prompt[MAX_TOKENS];
        for (size_t at = 0; at < n_prompt; at++)
            prompt[at] = model && at < n_common ? model->tokens[at]
                                                : (int32_t)random_below(&seed, TINY_VOCAB);
        if (i % 4 == 3)
            add_pooling(rig, &clients[i], prompt, n_prompt, i % 8 == 3 ? n_prompt : 1);
        else
            add(rig, &clients[i], i, prompt, n_prompt, 1 + random_below(&seed, 70));
        for (size_t n = random_below(&seed, 40); n > 0; n--)
            assert_ok(scheduler_advance(rig.scheduler, &err), err);
        if (i % 7 == 6)
            scheduler_cancel(rig.scheduler, &clients[i - random_below(&seed, 3)].request);
    }
    run(rig, clients, N_ALL);
    rig_free(rig);
    for (uint32_t i = 0; i < N_ALL; i++) {
        n_reused += clients[i].request.n_reused;
        if (clients[i].request.finish != FINISH_CANCELLED)
            assert_as_alone(state, i, &clients[i]);
    }
    assert_true(n_reused > (size_t)N_ALL * 20);
}

static void sharing_pooling_cancelling_and_eviction_change_no_bit(void **state) {
    struct worker_process worker = worker_process_start();
    check_churn(state, rig_new(state, 6, 4096, 50, 1));
    check_churn(state, rig_new(state, 4, 360, 50, 1));
    check_churn(state, two_stages(state, &worker, 4, 360, 30));
    worker_process_stop(&worker);
}

/* A driver that has each row run twice, as a grammar may. */
struct repeater {
    struct request request;
    bool has_seen_row;
    float logits[TINY_VOCAB];
    int32_t token;
};

static struct row_needs ask_for_all(struct request *request, const int32_t *tokens,
                                    size_t position) {
    (void)request, (void)tokens, (void)position;
    return (struct row_needs){0};
}

static struct proposal take_second(struct request *request, const int32_t *tokens,
                                   const struct logits *result) {
    (void)tokens;
    struct repeater *repeater = (struct repeater *)request;
    if ((repeater->has_seen_row = !repeater->has_seen_row)) {
        memcpy(repeater->logits, result->values, sizeof repeater->logits);
        return (struct proposal){.repeats_row = true};
    }
    assert_memory_equal(repeater->logits, result->values, sizeof repeater->logits);
    repeater->token = (int32_t)(float_bits(result->values[0]) % TINY_VOCAB);
    return (struct proposal){.finish = ++request->n_generated == 70 ? FINISH_LENGTH : FINISH_NONE,
                             .tokens = &repeater->token,
                             .n_tokens = 1};
}

/* Steps have four rows, so computing more than the one row again would take further steps. */
static void a_row_runs_again_with_the_same_bits_in_one_step(void **state) {
    static const struct driver driver = {
        .port = PORT_LOGITS, .extends_prompt = true, .ask = ask_for_all, .take = take_second};
    const struct rig rig = rig_new(state, 1, 1024, 4, 1);
    struct error err;
    struct repeater repeater = {.request = {.prompt = (int32_t[]){5, 6, 7}, .n_prompt = 3}};
    assert_ok(scheduler_add(rig.scheduler, &repeater.request, &driver, 1, &err), err);
    run(rig, NULL, 0);
    assert_int_equal(repeater.request.finish, FINISH_LENGTH);
    struct pipeline *pipeline = cluster_pipeline(rig.cluster);
    const struct step_row row = {0};
    const struct state_run state_run = {.n_rows = 1, .from = SLOT_NONE};
    const struct step probe = {.rows = &row,
                               .n_rows = 1,
                               .runs = &state_run,
                               .n_runs = cluster_limits(rig.cluster)->n_slots > 0,
                               .port = PORT_LOGITS};
    uint64_t serial; /* counts the steps */
    assert_ok(pipeline_start(pipeline, &probe, &(const int32_t *){&repeater.token}, &serial, &err),
              err);
    assert_int_equal(serial, 2 * 70 + 1);
    rig_free(rig);
}

/* Runs a prompt alone, checks its bits, and returns how much of it was reused. */
static size_t reused_by(void **state, struct rig rig, struct client *client, const int32_t *prompt,
                        size_t n_prompt, size_t max_tokens) {
    add(rig, client, 0, prompt, n_prompt, max_tokens);
    run(rig, client, 1);
    assert_int_equal(client->digest, digest_alone(state, 0, client));
    return client->request.n_reused;
}

/* The first `n_kept` tokens of a text, and then others. Valid until the next call. */
static const int32_t *branch(const int32_t *text, size_t n_kept, uint64_t seed) {
    static int32_t tokens[MAX_TOKENS];
    for (size_t i = 0; i < MAX_TOKENS; i++)
        tokens[i] = i < n_kept ? text[i] : (int32_t)random_below(&seed, TINY_VOCAB);
    if (tokens[n_kept] == text[n_kept])
        tokens[n_kept] = (tokens[n_kept] + 1) % TINY_VOCAB;
    return tokens;
}

static void a_chat_resumes_at_its_answers_end_or_shortly_before_its_prompts(void **state) {
    for (uint32_t n_sequences = 1; n_sequences <= 3; n_sequences += 2) {
        const struct rig rig = rig_new(state, n_sequences, 2048, 64, 1);
        static struct client client;
        assert_int_equal(reused_by(state, rig, &client, NULL, 100, 80), 0);
        assert_int_equal(reused_by(state, rig, &client, branch(client.tokens, 180, 1), 230, 80),
                         179);
        /* More turns than there are slots, each without the thinking of the one before. */
        for (size_t n = 230; n < 230 + 9 * 50; n += 50)
            assert_int_equal(
                reused_by(state, rig, &client, branch(client.tokens, n - 2, n), n + 50, 70),
                n - 32);
        assert_int_equal(reused_by(state, rig, &client, client.tokens, 680, 5), 680 - 32);
        scheduler_clear_cache(rig.scheduler);
        assert_int_equal(reused_by(state, rig, &client, client.tokens, 100, 5), 0);
        rig_free(rig);
    }
}

static void a_snapshot_is_taken_where_prompts_part(void **state) {
    for (uint32_t n_sequences = 1; n_sequences <= 2; n_sequences++) {
        const struct rig rig = rig_new(state, n_sequences, 1024, 512, 1);
        static struct client client;
        reused_by(state, rig, &client, NULL, 200, 3);
        assert_int_equal(reused_by(state, rig, &client, branch(client.tokens, 90, 1), 200, 3), 0);
        for (uint64_t seed = 2; seed < 8; seed++)
            assert_int_equal(
                reused_by(state, rig, &client, branch(client.tokens, 90, seed), 200, 3), 90);
        rig_free(rig);
    }
}

static void a_long_prompt_leaves_snapshots_on_its_way(void **state) {
    const struct rig rig = rig_new(state, 1, 2048, 128, 1);
    static struct client client;
    reused_by(state, rig, &client, NULL, 1200, 1);
    assert_int_equal(reused_by(state, rig, &client, branch(client.tokens, 1100, 1), 1110, 1), 1024);
    assert_int_equal(reused_by(state, rig, &client, branch(client.tokens, 600, 2), 610, 1), 512);
    rig_free(rig);
}

static void a_busy_chat_leaves_an_idle_one_its_last_snapshot(void **state) {
    const struct rig rig = rig_new(state, 2, 2048, 512, 1);
    static struct client idle, busy;
    reused_by(state, rig, &idle, NULL, 500, 3);
    reused_by(state, rig, &busy, branch(idle.tokens, 0, 1), 60, 3);
    for (size_t n = 60; n < 60 + 12 * 40; n += 40)
        assert_int_equal(reused_by(state, rig, &busy, branch(busy.tokens, n + 3, n), n + 40, 3),
                         n + 2);
    assert_int_equal(reused_by(state, rig, &idle, branch(idle.tokens, 498, 2), 520, 3), 500 - 32);
    rig_free(rig);
}

/* The benchmark relies on it. */
static void texts_resume_at_their_ends_however_many_snapshots_they_took(void **state) {
    const struct rig rig = rig_new(state, 2, 4096, 64, 1);
    static struct client clients[2];
    reused_by(state, rig, &clients[0], NULL, 40, 1);
    reused_by(state, rig, &clients[1], branch(clients[0].tokens, 0, 1), 100, 1);
    for (size_t n = 100; n < 100 + 12 * 50; n += 50)
        reused_by(state, rig, &clients[1], branch(clients[1].tokens, n, n), n + 50, 1);
    assert_int_equal(reused_by(state, rig, &clients[0], clients[0].tokens, 41, 1), 40);
    rig_free(rig);
}

int main(void) {
    const struct CMUnitTest any_state[] = {
        cmocka_unit_test(requests_that_lose_their_pages_compute_them_again),
        cmocka_unit_test(a_pipeline_gives_each_request_the_bits_that_it_gets_alone),
        cmocka_unit_test(a_cancelled_request_makes_way_for_the_next),
        cmocka_unit_test(scoring_shares_steps_and_pages_with_generation),
        cmocka_unit_test(requests_with_a_common_prefix_share_its_pages_and_its_work),
        cmocka_unit_test(a_row_runs_again_with_the_same_bits_in_one_step),
        cmocka_unit_test(sharing_pooling_cancelling_and_eviction_change_no_bit),
    };
    const struct CMUnitTest paged[] = {
        cmocka_unit_test(batched_requests_get_the_bits_that_they_get_alone),
        cmocka_unit_test(requests_queue_for_sequences_and_rows),
        cmocka_unit_test(a_prompt_that_fills_a_pipeline_does_not_hold_up_an_answer),
        cmocka_unit_test(a_prompt_reuses_the_cache_that_it_starts_with),
        cmocka_unit_test(the_context_ends_an_answer_and_refuses_a_prompt),
        cmocka_unit_test(scoring_reuses_no_row_that_it_scores),
        cmocka_unit_test(a_long_prompt_makes_way_for_answers_and_short_prompts),
        cmocka_unit_test(pooling_holds_up_none_of_the_answers_in_a_pipeline),
    };
    const struct CMUnitTest recurrent[] = {
        cmocka_unit_test(a_chat_resumes_at_its_answers_end_or_shortly_before_its_prompts),
        cmocka_unit_test(a_snapshot_is_taken_where_prompts_part),
        cmocka_unit_test(texts_resume_at_their_ends_however_many_snapshots_they_took),
        cmocka_unit_test(a_long_prompt_leaves_snapshots_on_its_way),
        cmocka_unit_test(a_busy_chat_leaves_an_idle_one_its_last_snapshot),
    };
    return cmocka_run_group_tests(any_state, tiny_model_setup, tiny_model_teardown) +
           cmocka_run_group_tests(paged, tiny_model_setup, tiny_model_teardown) +
           cmocka_run_group_tests(any_state, tiny_recurrent_model_setup, tiny_model_teardown) +
           cmocka_run_group_tests(recurrent, tiny_recurrent_model_setup, tiny_model_teardown);
}
