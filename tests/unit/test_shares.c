/* Shares that divide each layer, with their partial sums added at every reduce. */
#include <math.h>

#include "engine/arch/subgraph.h"
#include "engine/exec/cpu.h"
#include "engine/exec/executor.h"
#include "kernels/narrow.h"
#include "tests/unit/tiny_model.h"

enum { N_ROWS = 20, SEGMENT = 1 };
static const struct segment_limits limits = {
    .n_rows = N_ROWS, .n_outputs = 1, .n_sequences = 1, .n_pages = 1};

enum sums { WIDE_SUMS, SUMS_AS_BUILT };

static struct executor *load(const struct model *model, struct share share, enum sums sums,
                             struct backend *backend, struct memory_budget *budget) {
    struct error err;
    struct subgraph subgraph;
    struct buffer scratch = {0};
    struct executor *executor = executor_new(backend, budget, 0, &err);
    assert_ok(subgraph_init(&subgraph, model, &share, &limits, CACHE_OF(FORMAT_F32), &err), err);
    for (uint32_t i = 0; sums == WIDE_SUMS && i < subgraph.segment.n_ops; i++)
        if (subgraph.segment.ops[i].kind == OP_REDUCE)
            subgraph.segment.ops[i].reduce.is_narrow = false;
    for (size_t i = 0; i < BUFFER_COUNT(&subgraph.weights, struct weight_source); i++) {
        const struct weight_source *w = &BUFFER_ITEMS(&subgraph.weights, struct weight_source)[i];
        const struct weight_part whole = strip_part(&w->shape, false, 0, w->shape.n_rows);
        assert_ok(executor_add_weight(executor, w->handle, &w->shape, &err), err);
        assert_ok(executor_write_part(executor, w->handle, &whole,
                                      weight_source_read(w, &whole, &scratch, &err), &err),
                  err);
    }
    for (size_t i = 0; i < BUFFER_COUNT(&subgraph.states, struct state_source); i++) {
        const struct state_source *cache = &BUFFER_ITEMS(&subgraph.states, struct state_source)[i];
        assert_ok(executor_add_state(executor, cache->handle, &cache->shape, &err), err);
    }
    assert_ok(executor_add_segment(executor, SEGMENT, &subgraph.segment, &err), err);
    assert_int_equal(executor_used_bytes(executor),
                     subgraph.weight_bytes + subgraph.state_bytes + subgraph.work_bytes);
    buffer_free(&scratch);
    subgraph_clear(&subgraph);
    return executor;
}

static struct step_result start(struct executor *executor, const struct model *model) {
    struct error err;
    struct step_row rows[N_ROWS];
    float input[N_ROWS][TINY_WIDTH];
    for (uint32_t i = 0; i < N_ROWS; i++) {
        rows[i] = (struct step_row){.position = i};
        assert_true(model_embed(model, (int32_t)(7 * i), input[i], &(struct error){""}));
    }
    const struct step step = {.rows = rows,
                              .n_rows = N_ROWS,
                              .outputs = &(struct step_output){N_ROWS - 1, 0, 0},
                              .n_outputs = 1,
                              .changes = &(struct page_change){0, 0, 0},
                              .n_changes = 1,
                              .port = PORT_LOGITS};
    struct step_result result;
    assert_ok(
        executor_run(executor, SEGMENT, &step, *input, sizeof input / sizeof(float), &result, &err),
        err);
    return result;
}

static struct share partial(struct range heads, struct range ffn, struct range vocabulary) {
    return (struct share){
        .layers = {0, TINY_LAYERS},
        .has_output = true,
        .is_partial = true,
        .parts = {[AXIS_KV_HEADS] = heads, [AXIS_FFN] = ffn, [AXIS_VOCABULARY] = vocabulary}};
}

/* The first share is given the whole sum, and the second only the other's part. Narrow sums would
 * make more activations round the other way, which would hide a small fault in a cut. */
static void check_pair(const struct model *model, struct range heads, struct range ffn,
                       double n_steps) {
    const struct share shares[] = {
        partial(heads, ffn, (struct range){0, 50}),
        partial((struct range){heads.count, 3 - heads.count},
                (struct range){ffn.count, TINY_FFN - ffn.count}, (struct range){50, 100}),
        {.layers = {0, TINY_LAYERS}, .has_output = true},
    };
    struct error err;
    struct memory_budget budget = {.limit_bytes = 1 << 30};
    struct backend *backend = cpu_backend_new(&(struct cpu_settings){.n_threads = 2}, &err);
    struct executor *executors[3];
    struct step_result results[3];
    for (size_t i = 0; i < 3; i++) {
        executors[i] = load(model, shares[i], WIDE_SUMS, backend, &budget);
        results[i] = start(executors[i], model);
    }
    int n_exchanges = 0;
    for (; results[0].suspended; n_exchanges++) {
        float sum[N_ROWS * TINY_WIDTH] = {0};
        const size_t n = max_size(results[0].n_values, results[1].n_values);
        for (size_t share = 0; share < 2; share++)
            for (size_t i = 0; i < results[share].n_values; i++)
                sum[i] += results[share].values[i];
        const struct sum rest = {results[0].values, results[0].n_values, .lacks_own_part = true};
        assert_ok(executor_resume(executors[1], SEGMENT, &rest, &results[1], &err), err);
        assert_refused(executor_resume(executors[0], SEGMENT, &(struct sum){sum, .n_values = n - 1},
                                       &results[0], &err),
                       err, "needs");
        assert_ok(executor_resume(executors[0], SEGMENT, &(struct sum){sum, .n_values = n},
                                  &results[0], &err),
                  err);
    }
    assert_int_equal(n_exchanges, 2 * TINY_LAYERS);
    assert_int_equal(results[0].n_values + results[1].n_values, TINY_VOCAB);

    /* Sums in another order can round an activation to the next int8, one part in 127 of a block.
     */
    double error = 0, size = 0;
    for (size_t i = 0; i < TINY_VOCAB; i++) {
        error += pow(
            (i < 50 ? results[0].values[i] : results[1].values[i - 50]) - results[2].values[i], 2);
        size += pow(results[2].values[i], 2);
    }
    assert_true(sqrt(error) < n_steps * sqrt(size) / 127);
    for (size_t i = 0; i < 3; i++)
        executor_free(executors[i]);
    assert_int_equal(budget.used_bytes, 0);
    backend_free(backend);
}

static void two_uneven_shares_give_the_logits_of_the_whole(void **state) {
    check_pair(((struct tiny_model *)*state)->model, (struct range){0, 1}, (struct range){0, 96},
               1);
}

/* Each side rounds its part of the block with a scale of its own, so more activations differ. */
static void a_cut_may_fall_inside_a_block(void **state) {
    check_pair(((struct tiny_model *)*state)->model, (struct range){0, 2}, (struct range){0, 80},
               2);
}

static void a_share_may_lack_heads_or_ffn_rows(void **state) {
    check_pair(((struct tiny_model *)*state)->model, (struct range){0, 0},
               (struct range){0, TINY_FFN}, 1);
}

static void a_quantised_models_part_is_the_wide_one_rounded(void **state) {
    const struct model *model = ((struct tiny_model *)*state)->model;
    const struct share share =
        partial((struct range){0, 1}, (struct range){0, 96}, (struct range){0, 50});
    struct error err;
    struct memory_budget budget = {.limit_bytes = 1 << 30};
    struct backend *backend = cpu_backend_new(&(struct cpu_settings){.n_threads = 1}, &err);
    struct executor *wide = load(model, share, WIDE_SUMS, backend, &budget);
    struct executor *narrow = load(model, share, SUMS_AS_BUILT, backend, &budget);
    struct step_result exact = start(wide, model), rounded = start(narrow, model);
    while (exact.suspended) {
        float expected[N_ROWS * TINY_WIDTH];
        const size_t n = exact.n_values;
        narrow_round(exact.values, n, expected);
        assert_true(rounded.is_narrow && !exact.is_narrow && rounded.n_values == n);
        assert_memory_equal(rounded.values, expected, n * sizeof(float));
        /* What it adds as its own part must be what it handed out, or nodes would drift apart. */
        assert_ok(
            executor_resume(narrow, SEGMENT, &(struct sum){.lacks_own_part = true}, &rounded, &err),
            err);
        assert_ok(
            executor_resume(wide, SEGMENT, &(struct sum){expected, .n_values = n}, &exact, &err),
            err);
    }
    assert_memory_equal(rounded.values, exact.values,
                        share.parts[AXIS_VOCABULARY].count * sizeof(float));
    executor_free(wide);
    executor_free(narrow);
    backend_free(backend);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_uneven_shares_give_the_logits_of_the_whole),
        cmocka_unit_test(a_cut_may_fall_inside_a_block),
        cmocka_unit_test(a_share_may_lack_heads_or_ffn_rows),
        cmocka_unit_test(a_quantised_models_part_is_the_wide_one_rounded),
    };
    return cmocka_run_group_tests(tests, tiny_model_setup, tiny_model_teardown);
}
