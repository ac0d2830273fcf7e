/* Slots of recurrent state on the CPU: a convolution and a delta net, however runs cut a sequence.
 */
#include "kernels/numbers.h"
#include "tests/random.h"
#include "tests/unit/cpu_executor.h"

/* More columns and tokens than one task takes at a time. Two value heads share each key head. */
enum { N_HEADS = 12, KEY_SIZE = 21, VALUE_SIZE = 48, WIDTH = N_HEADS * VALUE_SIZE };
enum { N_TAPS = 4, N_TOKENS = 150, N_SLOTS = 4, SEGMENT = 1 };
enum { TAPS = 1, RATES, BIASES };

struct rig {
    struct cpu_executor cpu;
    float x[N_TOKENS][WIDTH], whole[N_TOKENS][WIDTH];
};

static void add_vector(struct rig *rig, uint32_t handle, const float *values, uint32_t length) {
    const struct weight_shape shape = {
        .kind = WEIGHT_VECTOR, .format = FORMAT_F32, .n_rows = 1, .n_cols = length};
    struct error err;
    assert_ok(executor_add_weight(rig->cpu.executor, handle, &shape, &err) &&
                  executor_write_weight(rig->cpu.executor, handle, 0, values,
                                        length * sizeof *values, &err),
              err);
}

static uint32_t add_slots(struct rig *rig, uint32_t handle, struct state_shape shape) {
    struct error err;
    shape.kind = STATE_RECURRENT;
    shape.formats = CACHE_OF(FORMAT_F32);
    shape.n_blocks = N_SLOTS;
    assert_ok(executor_add_state(rig->cpu.executor, handle, &shape, &err), err);
    return handle;
}

static void add_segment(struct rig *rig) {
    enum { CONVOLVED = 1, QUERIES, KEYS, GATES, OUT, KEY_PERIOD = 2 * VALUE_SIZE };
    const struct state_shape inputs = {.n_heads = 1, .key_size = N_TAPS - 1, .value_size = WIDTH};
    const struct state_shape heads = {
        .n_heads = N_HEADS, .key_size = KEY_SIZE, .value_size = VALUE_SIZE};
    struct op ops[] = {
        {OP_CONVOLVE, .weights = {TAPS}, .state = add_slots(rig, 1, inputs)},
        {OP_SLICE, {CONVOLVED}, .slice = {.period = KEY_PERIOD, .count = KEY_SIZE}},
        {OP_SLICE, {CONVOLVED}, .slice = {.period = KEY_PERIOD, .first = 50, .count = KEY_SIZE}},
        {OP_SLICE, .slice = {.period = VALUE_SIZE, .count = 1}},
        {OP_DELTA_NET,
         {QUERIES, KEYS, CONVOLVED, GATES, GATES},
         {RATES, BIASES},
         .state = add_slots(rig, 2, heads)},
    };
    const struct segment segment = {.limits = {.n_rows = N_TOKENS,
                                               .n_outputs = 1,
                                               .n_sequences = 1,
                                               .n_pages = 1,
                                               .n_slots = N_SLOTS},
                                    .input_width = WIDTH,
                                    .outputs = {[PORT_RESIDUAL] = OUT},
                                    .n_ops = COUNT_OF(ops),
                                    .ops = ops};
    struct error err;
    assert_ok(executor_add_segment(rig->cpu.executor, SEGMENT, &segment, &err), err);
}

/* Runs the tokens from `first` on. Only the runs say where they stand, so all have position 0. */
static struct step_result run(struct rig *rig, size_t first, const struct state_run *runs,
                              uint32_t n_runs) {
    static const struct step_row rows[N_TOKENS];
    struct step step = {.rows = rows,
                        .changes = &(struct page_change){0},
                        .n_changes = 1,
                        .runs = runs,
                        .n_runs = n_runs};
    for (uint32_t i = 0; i < n_runs; i++)
        step.n_rows += runs[i].n_rows;
    struct step_result result;
    struct error err;
    assert_ok(executor_run(rig->cpu.executor, SEGMENT, &step, rig->x[first],
                           (size_t)step.n_rows * WIDTH, &result, &err),
              err);
    return result;
}

static bool gives_the_whole(struct rig *rig, size_t first, const struct state_run *runs,
                            uint32_t n_runs) {
    const struct step_result result = run(rig, first, runs, n_runs);
    return memcmp(result.values, rig->whole[first], result.n_values * sizeof(float)) == 0;
}

static int setup(void **state) {
    static struct rig rig;
    uint64_t seed = 0;
    cpu_executor_open(&rig.cpu);
    float numbers[N_TAPS * WIDTH];
    random_floats(&seed, numbers, COUNT_OF(numbers), 1);
    add_vector(&rig, TAPS, numbers, COUNT_OF(numbers));
    add_vector(&rig, BIASES, numbers, N_HEADS);
    for (size_t head = 0; head < N_HEADS; head++)
        numbers[head] = -0.01F * (float)head;
    add_vector(&rig, RATES, numbers, N_HEADS);
    add_segment(&rig);
    for (size_t token = 0; token < N_TOKENS; token++)
        random_floats(&seed, rig.x[token], WIDTH, 1);
    const struct state_run all = {.n_rows = N_TOKENS, .from = SLOT_NONE, .to = 0};
    memcpy(rig.whole, run(&rig, 0, &all, 1).values, sizeof rig.whole);
    *state = &rig;
    return 0;
}

/* Some runs are shorter than the convolution, and each first one writes a slot that was in use. */
static void any_cut_gives_the_same_bits_in_one_step_or_in_many(void **state) {
    for (uint32_t length = 1; length < N_TOKENS; length += length < N_TAPS ? 1 : 31) {
        struct state_run runs[N_TOKENS];
        uint32_t n_runs = 0;
        for (uint32_t first = 0; first < N_TOKENS; first += length, n_runs++) {
            runs[n_runs] =
                (struct state_run){.n_rows = (uint32_t)min_size(length, N_TOKENS - first),
                                   .from = n_runs ? runs[n_runs - 1].to : SLOT_NONE,
                                   .to = n_runs % N_SLOTS};
            assert_true(gives_the_whole(*state, first, &runs[n_runs], 1));
        }
        assert_true(gives_the_whole(*state, 0, runs, n_runs));
    }
}

static void a_slot_that_was_read_remains_as_a_snapshot(void **state) {
    const struct state_run both[] = {{.n_rows = 70, .from = SLOT_NONE, .to = 1},
                                     {.n_rows = 9, .from = 1, .to = 2}};
    const struct state_run from_snapshot = {.n_rows = 5, .from = 1, .to = 3};
    const struct state_run from_latest = {.n_rows = 5, .from = 2, .to = 3};
    assert_true(gives_the_whole(*state, 0, both, COUNT_OF(both)));
    assert_false(gives_the_whole(*state, 70, &from_latest, 1));
    assert_true(gives_the_whole(*state, 70, &from_snapshot, 1));
    assert_true(gives_the_whole(*state, 79, &from_latest, 1));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_cut_gives_the_same_bits_in_one_step_or_in_many),
        cmocka_unit_test(a_slot_that_was_read_remains_as_a_snapshot),
    };
    return cmocka_run_group_tests(tests, setup, cpu_executor_teardown);
}
