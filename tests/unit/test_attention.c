/* Paged attention on the CPU, against the formula in double precision. */
#include <math.h>

#include "kernels/numbers.h"
#include "tests/random.h"
#include "tests/unit/cpu_executor.h"

/* A row is its own query, key and value. */
enum { HEAD_SIZE = 96, WIDTH = 2 * HEAD_SIZE, N_TOKENS = 600, N_PAGES = 12, SEGMENT = 1 };

struct rig {
    struct cpu_executor cpu;
    float cached[N_TOKENS][WIDTH]; /* `x`, rounded as the cache holds it */
    uint32_t window;
    float sinks[2];
    float x[N_TOKENS][WIDTH], out[N_TOKENS][WIDTH];
};

static void round_for_cache(enum format_id format, const float x[32], float out[32]) {
    float largest = 0;
    for (size_t i = 0; i < 32; i++)
        largest = fmaxf(largest, fabsf(x[i]));
    const float scale = half_to_float(half_from_float(largest / 127));
    for (size_t i = 0; i < 32; i++)
        out[i] = format == FORMAT_Q8_0 ? rintf(x[i] * (127 / largest)) * scale
                                       : half_to_float(half_from_float(x[i]));
}

static int setup(void **state, enum format_id format, uint32_t window) {
    static struct rig rig;
    struct error err;
    uint64_t seed = 0;
    cpu_executor_open(&rig.cpu);
    rig.window = window;
    rig.sinks[0] = window ? 9 : -INFINITY;
    rig.sinks[1] = window ? -1 : -INFINITY;
    struct op attention = {.kind = OP_ATTENTION,
                           .weights = {window > 0},
                           .state = 1,
                           .attention = {.scale = 0.3F, .window = window}};
    const struct segment segment = {
        .limits = {.n_rows = N_TOKENS, .n_outputs = 1, .n_sequences = 2, .n_pages = N_PAGES},
        .input_width = WIDTH,
        .outputs = {[PORT_RESIDUAL] = 1},
        .n_ops = 1,
        .ops = &attention};
    const struct state_shape pages = {.kind = STATE_PAGED,
                                      .format = format,
                                      .n_heads = 2,
                                      .key_size = HEAD_SIZE,
                                      .value_size = HEAD_SIZE,
                                      .n_blocks = N_PAGES};
    const struct weight_shape sinks = {WEIGHT_VECTOR, FORMAT_F32, 1, 2};
    assert_ok(executor_add_weight(rig.cpu.executor, 1, &sinks, &err) &&
                  executor_write_weight(rig.cpu.executor, 1, 0, rig.sinks, sizeof rig.sinks, &err),
              err);
    assert_ok(executor_add_state(rig.cpu.executor, 1, &pages, &err) &&
                  executor_add_segment(rig.cpu.executor, SEGMENT, &segment, &err),
              err);
    for (size_t i = 0; i < N_TOKENS; i++)
        random_floats(&seed, rig.x[i], WIDTH, 1);
    for (size_t i = 0; i < N_TOKENS; i++)
        for (size_t first = 0; first < WIDTH; first += 32)
            round_for_cache(format, rig.x[i] + first, rig.cached[i] + first);
    *state = &rig;
    return 0;
}

static int setup_f16(void **state) {
    return setup(state, FORMAT_F16, 0);
}

static int setup_q8_0(void **state) {
    return setup(state, FORMAT_Q8_0, 0);
}

static int setup_narrow_window(void **state) {
    return setup(state, FORMAT_Q8_0, 5);
}

static int setup_wide_window(void **state) {
    return setup(state, FORMAT_F16, 290);
}

/* `step` brings any table changes and copies. */
static const float *run(struct rig *rig, struct step step, uint32_t sequence, uint32_t first,
                        uint32_t n_rows, const float *input) {
    struct step_row rows[N_TOKENS];
    for (uint32_t i = 0; i < n_rows; i++)
        rows[i] = (struct step_row){.sequence = (uint16_t)sequence, .position = first + i};
    step.rows = rows;
    step.n_rows = n_rows;
    struct step_result result;
    struct error err;
    assert_ok(executor_run(rig->cpu.executor, SEGMENT, &step, input, (size_t)n_rows * WIDTH,
                           &result, &err),
              err);
    return result.values;
}

/* Sequence 0 gets scattered pages, which earlier rows have filled with NaN. */
static void run_whole_prompt(struct rig *rig) {
    struct page_change changes[10];
    for (uint32_t i = 0; i < COUNT_OF(changes); i++)
        changes[i] = (struct page_change){0, i, i * 7 % 10};
    memset(rig->out, 0xFF, sizeof rig->out);
    run(rig, (struct step){.changes = changes, .n_changes = COUNT_OF(changes)}, 0, 0, N_TOKENS,
        *rig->out);
    memcpy(rig->out, run(rig, (struct step){0}, 0, 0, N_TOKENS, *rig->x), sizeof rig->out);
}

static void check_head(const struct rig *rig, size_t position, size_t first) {
    double sums[HEAD_SIZE] = {0}, total = exp((double)rig->sinks[first / HEAD_SIZE]);
    const size_t n_seen = rig->window ? min_size(rig->window, position + 1) : position + 1;
    for (size_t seen = position + 1 - n_seen; seen <= position; seen++) {
        double score = 0;
        for (size_t i = first; i < first + HEAD_SIZE; i++)
            score += rig->x[position][i] * (double)rig->cached[seen][i];
        total += exp(0.3 * score);
        for (size_t i = 0; i < HEAD_SIZE; i++)
            sums[i] += exp(0.3 * score) * rig->cached[seen][first + i];
    }
    for (size_t i = 0; i < HEAD_SIZE; i++)
        assert_true(fabs(rig->out[position][first + i] - sums[i] / total) < 1e-5);
}

static void attention_follows_its_formula_across_pages_and_spans(void **state) {
    run_whole_prompt(*state);
    for (size_t position = 0; position < N_TOKENS; position += position % 64 < 2 ? 1 : 61)
        for (size_t first = 0; first < WIDTH; first += HEAD_SIZE)
            check_head(*state, position, first);
}

static void any_chunking_gives_the_same_bits_over_stale_pages(void **state) {
    struct rig *rig = *state;
    static float stale[N_TOKENS][WIDTH];
    memset(stale, 0xFF, sizeof stale);
    run_whole_prompt(rig);
    for (uint32_t chunk = 1; chunk < 200; chunk = 3 * chunk + 2) {
        run(rig, (struct step){0}, 0, 0, N_TOKENS, *stale);
        for (uint32_t first = 0; first < N_TOKENS; first += chunk) {
            const uint32_t n_rows = (uint32_t)min_size(chunk, N_TOKENS - first);
            assert_memory_equal(run(rig, (struct step){0}, 0, first, n_rows, rig->x[first]),
                                rig->out[first], n_rows * sizeof *rig->out);
        }
    }
}

static void a_sequence_goes_on_from_a_shared_page_and_a_copied_one(void **state) {
    struct rig *rig = *state;
    run_whole_prompt(rig);
    const struct step fork = {.changes = (struct page_change[]){{1, 0, 0}, {1, 1, 11}},
                              .n_changes = 2,
                              .copies =
                                  &(struct page_copy){.kind = STATE_PAGED, .from = 7, .to = 11},
                              .n_copies = 1};
    assert_memory_equal(run(rig, fork, 1, 100, 9, rig->x[100]), rig->out[100],
                        9 * sizeof *rig->out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_follows_its_formula_across_pages_and_spans),
        cmocka_unit_test(any_chunking_gives_the_same_bits_over_stale_pages),
        cmocka_unit_test(a_sequence_goes_on_from_a_shared_page_and_a_copied_one),
    };
    return cmocka_run_group_tests(tests, setup_f16, cpu_executor_teardown) +
           cmocka_run_group_tests(tests, setup_q8_0, cpu_executor_teardown) +
           cmocka_run_group_tests(tests, setup_narrow_window, cpu_executor_teardown) +
           cmocka_run_group_tests(tests, setup_wide_window, cpu_executor_teardown);
}
