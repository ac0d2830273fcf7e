/* Whatever is restored from the store, a request gets the logits that it gets alone. */
#include <fcntl.h>
#include <math.h>

#include "master/scheduler/generation.h"
#include "tests/unit/tiny_model.h"
#include "tests/unit/worker_process.h"

enum { MAX_TOKENS = 420, N_CLIENTS = 10, N_ROWS = 80, MOST_DRAFTS = 4, WINDOW = 70 };
enum { LONG_WINDOW = 1500 };

struct client {
    struct generation_request generation;
    int32_t tokens[MAX_TOKENS]; /* the prompt, then the answer */
    uint64_t digest;            /* of every logit that it was shown */
};

/* What each gets alone. Later prompts go on from earlier texts, or part from them. */
static struct client expected[N_CLIENTS];

struct rig {
    struct cluster *cluster;
    struct scheduler *scheduler;
};

struct rig_settings {
    const char *nodes;
    uint32_t n_sequences;
    int32_t n_more_context;
    struct store *store;
    struct drafter *drafter;
    double link_bytes_per_s; /* if not 0, it heeds the cost, and takes the links to be that fast */
    bool ignores_cost;       /* even so */
    const struct cache_formats *cache;
};

static struct rig rig_new(void **state, struct rig_settings own) {
    const struct cluster_settings settings = {
        .nodes = own.nodes,
        .remote.timeout_s = 30,
        .cpu.n_threads = 1,
        .max_offloaded_layers = -1,
        .n_context = MAX_TOKENS + PAGE_TOKENS + own.n_more_context,
        .cache = own.cache ? *own.cache : CACHE_OF(FORMAT_F16),
        .max_step_rows = N_ROWS,
        .n_sequences = own.n_sequences,
        .max_step_outputs = N_ROWS,
        .recovers = true};
    const struct draft_settings drafts = {.drafters = {own.drafter},
                                          .n_drafters = own.drafter != NULL,
                                          .max_drafts = MOST_DRAFTS,
                                          .ignores_cost = true};
    const struct saving_settings saving = {
        .store = own.store, .ignores_cost = own.ignores_cost || own.link_bytes_per_s == 0};
    const struct model *model = ((struct tiny_model *)*state)->model;
    struct error err;
    struct rig rig;
    assert_ok(rig.cluster = cluster_new(model, &settings, &err), err);
    assert_ok(cluster_load(rig.cluster, &err), err);
    size_t n_candidates;
    struct candidate *candidates =
        (struct candidate *)cluster_candidates(rig.cluster, &n_candidates);
    for (size_t i = 0; own.link_bytes_per_s > 0 && i < n_candidates; i++)
        candidates[i].profile.link.bytes_per_s = own.link_bytes_per_s;
    assert_ok(rig.scheduler = scheduler_new(rig.cluster, &drafts, &err), err);
    assert_ok(!own.store || scheduler_use_store(rig.scheduler, &saving, &err), err);
    assert_int_equal(cluster_limits(rig.cluster)->n_ring_pages > 0, model_info(model)->window > 0);
    return rig;
}

static void rig_free(struct rig rig) {
    scheduler_free(rig.scheduler);
    cluster_free(rig.cluster);
}

static struct store *store_of(uint64_t bytes) {
    struct error err;
    struct store *store = store_new(&(struct store_settings){.memory_bytes = bytes}, &err);
    assert_ok(store, err);
    return store;
}

static bool note_token(void *context, int32_t token, const float *logits) {
    struct client *client = context;
    const struct request *request = &client->generation.request;
    client->tokens[request->n_prompt + request->n_generated - 1] = token;
    for (size_t i = 0; i < TINY_VOCAB; i++)
        client->digest = client->digest * 31 + float_bits(logits[i]);
    return true;
}

static void add_prompt(struct rig rig, struct client *client, const int32_t *prompt,
                       size_t n_prompt, size_t max_tokens, size_t owner) {
    struct error err;
    struct sampler_settings settings = sampler_defaults();
    settings.seed = (uint32_t)n_prompt;
    memmove(client->tokens, prompt, n_prompt * sizeof *prompt);
    client->digest = 0;
    client->generation = (struct generation_request){
        .request = {.prompt = client->tokens, .n_prompt = n_prompt, .cache_owner = owner},
        .max_tokens = max_tokens,
        .sampler = sampler_new(&settings, TINY_VOCAB, &err),
        .wants_logits = true,
        .on_token = note_token,
        .context = client};
    assert_ok(generation_add(rig.scheduler, &client->generation, &err), err);
}

static void add(struct rig rig, struct client *client, size_t number, size_t owner) {
    const struct generation_request *like = &expected[number].generation;
    add_prompt(rig, client, expected[number].tokens, like->request.n_prompt, like->max_tokens,
               owner);
}

static void advance(struct rig rig, size_t n_times) {
    struct error err;
    for (; n_times > 0 && scheduler_is_busy(rig.scheduler); n_times--)
        assert_ok(scheduler_advance(rig.scheduler, &err), err);
}

static void finish_all(struct rig rig) {
    advance(rig, 100000);
    assert_false(scheduler_is_busy(rig.scheduler));
}

static void rest(struct rig rig, bool is_last) {
    for (size_t round = 0; scheduler_rest(rig.scheduler, is_last, -1); round++)
        assert_in_range(round, 0, 10000);
}

static void check(struct client *client, size_t number) {
    sampler_free(client->generation.sampler);
    assert_int_equal(client->generation.request.finish, FINISH_LENGTH);
    assert_int_equal(client->digest, expected[number].digest);
}

static size_t length_of(size_t number) {
    return expected[number].generation.request.n_prompt + expected[number].generation.max_tokens;
}

static void find_expected(void **state) {
    static const struct {
        size_t source, n_taken, n_prompt, max_tokens;
    } texts[N_CLIENTS] = {{0, 0, 200, 30},   {0, 230, 260, 70}, {0, 0, 128, 9},  {0, 168, 210, 20},
                          {1, 330, 390, 12}, {2, 137, 192, 70}, {0, 0, 20, 120}, {6, 140, 150, 5},
                          {0, 100, 300, 8},  {5, 262, 263, 20}};
    const struct rig rig = rig_new(state, (struct rig_settings){.n_sequences = 1});
    uint64_t seed = 7;
    for (size_t i = 0; i < N_CLIENTS; i++) {
        int32_t prompt[MAX_TOKENS];
        for (size_t k = 0; k < texts[i].n_prompt; k++)
            prompt[k] = k < texts[i].n_taken ? expected[texts[i].source].tokens[k]
                                             : (int32_t)random_below(&seed, TINY_VOCAB);
        scheduler_clear_cache(rig.scheduler);
        add_prompt(rig, &expected[i], prompt, texts[i].n_prompt, texts[i].max_tokens, 0);
        finish_all(rig);
        sampler_free(expected[i].generation.sampler);
    }
    rig_free(rig);
}

/* Returns the tokens that it did not compute. */
static size_t answer(struct rig rig, size_t number, size_t owner) {
    static struct client client;
    add(rig, &client, number, owner);
    finish_all(rig);
    check(&client, number);
    rest(rig, false);
    return client.generation.request.n_reused;
}

static bool is_recurrent(void **state) {
    return model_info(((struct tiny_model *)*state)->model)->is_recurrent;
}

static void a_text_that_was_pushed_out_comes_back_for_its_owner_alone(void **state) {
    struct store *store = store_of(UINT64_MAX);
    const struct rig rig = rig_new(state, (struct rig_settings){.n_sequences = 1, .store = store});
    assert_int_equal(answer(rig, 0, 1), 0);
    assert_int_equal(answer(rig, 1, 2), 0);
    assert_int_equal(answer(rig, 1, 1), is_recurrent(state) ? 200 - 32 : length_of(0) - 1);
    answer(rig, 2, 1);
    assert_int_equal(answer(rig, 3, 1), is_recurrent(state) ? 200 - 32 : 2 * PAGE_TOKENS);
    rig_free(rig);
    store_free(store);
}

static void another_plan_goes_on_after_the_last_token(void **state) {
    struct worker_process worker = worker_process_start();
    char nodes[96];
    snprintf(nodes, sizeof nodes, "local,%s", worker.address);
    struct store *store = store_of(UINT64_MAX);
    static const size_t numbers[] = {0, 1, 4};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        const struct rig rig = rig_new(
            state,
            (struct rig_settings){.nodes = i % 2 ? nodes : NULL, .n_sequences = 2, .store = store});
        assert_int_equal(answer(rig, numbers[i], 0), i ? length_of(numbers[i - 1]) - 1 : 0);
        rest(rig, true);
        rig_free(rig);
    }
    store_free(store);
    worker_process_stop(&worker);
}

static void a_full_store_keeps_the_start_of_the_latest_text(void **state) {
    enum { PAGE_BYTES = TINY_LAYERS * 2 * TINY_KV_WIDTH * PAGE_TOKENS * 2 };
    struct store *store = store_of(2 * PAGE_BYTES);
    const struct rig rig = rig_new(state, (struct rig_settings){.n_sequences = 1, .store = store});
    answer(rig, 5, 0);
    answer(rig, 4, 0);
    assert_int_equal(store_use(store).memory_bytes, 2 * PAGE_BYTES);
    scheduler_clear_cache(rig.scheduler);
    assert_int_equal(answer(rig, 4, 0), 2 * PAGE_TOKENS);
    assert_int_equal(answer(rig, 5, 0), 0);
    rig_free(rig);
    store_free(store);
}

static void nothing_passes_a_link_that_is_slower_than_computing(void **state) {
    struct worker_process worker = worker_process_start();
    struct store *store = store_of(UINT64_MAX);
    struct rig rig = rig_new(state, (struct rig_settings){.n_sequences = 1, .store = store});
    answer(rig, 0, 0);
    rig_free(rig);
    const uint64_t bytes = store_use(store).memory_bytes;
    rig = rig_new(state, (struct rig_settings){.nodes = worker.address,
                                               .n_sequences = 1,
                                               .store = store,
                                               .link_bytes_per_s = 10});
    answer(rig, 2, 0);
    assert_int_equal(answer(rig, 1, 0), 0);
    assert_int_equal(store_use(store).memory_bytes, bytes);
    rig_free(rig);
    store_free(store);
    worker_process_stop(&worker);
}

static bool ignore_token(void *context, int32_t token, const float *logits) {
    (void)context, (void)token, (void)logits;
    return true;
}

/* Slow links take a checkpoint in more batches than can be under way at once. */
static void saving_ends_though_the_folder_keeps_nothing(void **state) {
    char folder[] = "/tmp/shoal-saver-XXXXXX", subfolder[64];
    struct error err;
    assert_non_null(mkdtemp(folder));
    struct store *store =
        store_new(&(struct store_settings){.folder = folder, .folder_bytes = UINT64_MAX}, &err);
    assert_ok(store, err);
    snprintf(subfolder, sizeof subfolder, "%s/" STORE_SUBFOLDER, folder);
    assert_true(rmdir(subfolder) == 0 && close(creat(subfolder, 0600)) == 0);
    struct worker_process worker = worker_process_start();
    const struct rig rig = rig_new(state, (struct rig_settings){.nodes = worker.address,
                                                                .n_sequences = 1,
                                                                .store = store,
                                                                .link_bytes_per_s = 10,
                                                                .n_more_context = LONG_WINDOW,
                                                                .ignores_cost = true});
    static const int32_t prompt[LONG_WINDOW];
    const struct sampler_settings settings = sampler_defaults();
    struct generation_request generation = {.request = {.prompt = prompt, .n_prompt = LONG_WINDOW},
                                            .max_tokens = 1,
                                            .sampler = sampler_new(&settings, TINY_VOCAB, &err),
                                            .on_token = ignore_token};
    assert_ok(generation_add(rig.scheduler, &generation, &err), err);
    finish_all(rig);
    sampler_free(generation.sampler);
    rest(rig, true);
    assert_int_equal(store_use(store).folder_bytes, 0);
    rig_free(rig);
    store_free(store);
    worker_process_stop(&worker);
    assert_true(unlink(subfolder) == 0 && rmdir(folder) == 0);
}

/* The last layer's keys have that bias. */
static struct tiny_model model_with_bias(float bias) {
    struct error err;
    struct tiny_model tiny;
    char path[] = "/tmp/shoal-tiny-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    tiny_model_write(path, false, 0);
    assert_ok(tiny.file = gguf_open(path, &err), err);
    const struct gguf_tensor *tensor = gguf_find_tensor(tiny.file, "blk.1.attn_k.bias");
    const off_t offset = tensor->data - tensor->file.data;
    gguf_free(tiny.file);
    const int file = open(path, O_WRONLY);
    const off_t last = offset + (off_t)((TINY_KV_WIDTH - 1) * sizeof bias);
    assert_true(pwrite(file, &bias, sizeof bias, last) == sizeof bias && close(file) == 0);
    assert_ok(tiny.file = gguf_open(path, &err), err);
    unlink(path);
    assert_ok(tiny.model = model_new(tiny.file, &err), err);
    return tiny;
}

static void nan_that_no_result_has_shown_is_not_saved(void **state) {
    (void)state;
    static const struct cache_formats caches[] = {{FORMAT_F16, FORMAT_F16},
                                                  {FORMAT_F32, FORMAT_F32},
                                                  {FORMAT_Q8_0, FORMAT_F32},
                                                  {FORMAT_Q4_0, FORMAT_Q8_0}};
    static struct client client;
    for (size_t i = 0; i < 2 * COUNT_OF(caches); i++) {
        const bool is_sound = i % 2;
        struct tiny_model tiny = model_with_bias(is_sound ? 1 : NAN);
        void *own = &tiny;
        struct store *store = store_of(UINT64_MAX);
        const struct rig rig = rig_new(
            &own, (struct rig_settings){.n_sequences = 1, .store = store, .cache = &caches[i / 2]});
        add(rig, &client, 4, 0);
        while (client.generation.request.n_computed < PAGE_TOKENS)
            advance(rig, 1);
        scheduler_cancel(rig.scheduler, &client.generation.request);
        sampler_free(client.generation.sampler);
        rest(rig, true);
        assert_int_equal(store_use(store).memory_bytes > 0, is_sound);
        rig_free(rig);
        store_free(store);
        tiny_model_teardown(&own);
    }
}

/* It knows the answers, and gives two tokens in three away. */
static struct guess guess(struct drafter *drafter, const struct draft_text *text) {
    (void)drafter;
    int32_t token = 0;
    for (const struct client *c = expected; c < expected + N_CLIENTS; c++)
        if (text->n_tokens >= c->generation.request.n_prompt && text->n_tokens < MAX_TOKENS &&
            memcmp(c->tokens, text->tokens, text->n_tokens * sizeof token) == 0)
            token = c->tokens[text->n_tokens];
    return (struct guess){.state = GUESS_MADE,
                          .token = (token + (text->n_tokens % 3 == 0)) % TINY_VOCAB,
                          .odds = 0.9F};
}

/* The pool holds little more than one text. Some requests have a twin that is given up. */
static void run_crowd(struct rig rig, uint64_t seed, struct worker_process *to_lose) {
    static struct client clients[N_CLIENTS], twin;
    size_t numbers[N_CLIENTS];
    for (size_t i = 0; i < N_CLIENTS; i++) {
        numbers[i] = random_below(&seed, N_CLIENTS);
        if (random_below(&seed, 3) == 0) {
            add(rig, &twin, numbers[i], 0);
            advance(rig, random_below(&seed, 8));
            scheduler_cancel(rig.scheduler, &twin.generation.request);
            sampler_free(twin.generation.sampler);
        }
        add(rig, &clients[i], numbers[i], 0);
        advance(rig, random_below(&seed, 2) * random_below(&seed, 30));
        if (random_below(&seed, 3) == 0)
            scheduler_clear_cache(rig.scheduler);
        if (to_lose && i == N_CLIENTS / 2)
            kill(to_lose->pid, SIGKILL);
    }
    finish_all(rig);
    for (size_t i = 0; i < N_CLIENTS; i++)
        check(&clients[i], numbers[i]);
}

/* $SHOAL_TEST_SEED picks other crowds. */
static void evictions_drafts_cancels_and_a_loss_change_no_bit(void **state) {
    static const struct drafter_ops ops = {.guess = guess};
    const char *chosen = getenv("SHOAL_TEST_SEED");
    const uint64_t seed = chosen ? 10 * strtoull(chosen, NULL, 10) : 0;
    struct drafter drafter = {.ops = &ops};
    struct worker_process worker = worker_process_start();
    char nodes[96];
    snprintf(nodes, sizeof nodes, "local,%s", worker.address);
    for (uint64_t round = 0; round < 2; round++) {
        struct store *store = store_of(round ? UINT64_MAX : 500000);
        const struct rig rig =
            rig_new(state, (struct rig_settings){.nodes = nodes,
                                                 .n_sequences = 3,
                                                 .store = store,
                                                 .drafter = round ? &drafter : NULL});
        run_crowd(rig, seed + 2 * round + 1, NULL);
        run_crowd(rig, seed + 2 * round + 2, round ? &worker : NULL);
        assert_true(round == 0 || scheduler_saved_counts(rig.scheduler).n_restored > 0);
        rig_free(rig);
        store_free(store);
    }
    worker_process_stop(&worker);
}

static int windowed_model_setup(void **state) {
    return tiny_model_open(state, false, WINDOW);
}

static int long_window_setup(void **state) {
    return tiny_model_open(state, false, LONG_WINDOW);
}

int main(void) {
    const struct CMUnitTest any_state[] = {
        cmocka_unit_test(find_expected),
        cmocka_unit_test(a_text_that_was_pushed_out_comes_back_for_its_owner_alone),
        cmocka_unit_test(another_plan_goes_on_after_the_last_token),
        cmocka_unit_test(evictions_drafts_cancels_and_a_loss_change_no_bit),
    };
    const struct CMUnitTest paged[] = {
        cmocka_unit_test(find_expected),
        cmocka_unit_test(a_full_store_keeps_the_start_of_the_latest_text),
        cmocka_unit_test(nothing_passes_a_link_that_is_slower_than_computing),
        cmocka_unit_test(nan_that_no_result_has_shown_is_not_saved),
    };
    const struct CMUnitTest long_window[] = {
        cmocka_unit_test(saving_ends_though_the_folder_keeps_nothing),
    };
    return cmocka_run_group_tests(any_state, tiny_model_setup, tiny_model_teardown) +
           cmocka_run_group_tests(paged, tiny_model_setup, tiny_model_teardown) +
           cmocka_run_group_tests(any_state, windowed_model_setup, tiny_model_teardown) +
           cmocka_run_group_tests(long_window, long_window_setup, tiny_model_teardown) +
           cmocka_run_group_tests(any_state, tiny_recurrent_model_setup, tiny_model_teardown);
}
