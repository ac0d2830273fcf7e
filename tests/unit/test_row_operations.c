/* What an executor refuses of the operations on streams and on caches of rows, and that no number
 * in a segment or in a step's input takes them out of their buffers. */
#include <math.h>

#include "kernels/numbers.h"
#include "kernels/streams.h"
#include "tests/random.h"
#include "tests/unit/cpu_executor.h"

enum { WIDTH = 32, SIZE = 16, N_ROWS = 3, N_PAGES = 5, RATIO = 2, N_USED = 2 };
enum { MATRIX = 1, STACK, VECTOR, SCALES, BASES, PLACES, PAIR, N_WEIGHTS = PAIR };
enum { ROWS = 1, RING_ROWS, BLOCKS, PAGES, MEANS, CONVOLVED, SUMMARIES, N_STATES = SUMMARIES };

/* The sample's values, by the operation that makes each. The first two are columns of the input. */
enum {
    NUMBERS = 1,
    HALF,
    GROUP_NORM,
    GROUPED,
    TURNED,
    TEMPERATURE,
    SCALE,
    ACTIVATE,
    DOT,
    KEYS,
    RING_KEYS,
    POOL,
    POOLED,
    INDEX,
    LATENT,
    COMPRESSED,
    ATTENTION,
    SHARED,
    CONVOLVE,
    DELTA_NET,
    MIXES,
    WEIGHTS,
    MATRICES,
    COLLAPSE,
    EXPAND,
    ROUTE,
    NAMED_ROUTE,
    EXPERTS,
    PICK,
    JOIN,
    N_OPS = JOIN,
};
#define OP(value) ops[(value)-1]
#define STATE(handle) states[(handle)-1]

struct sample {
    struct op ops[N_OPS];
    struct state_shape states[N_STATES];
    struct step_row rows[N_ROWS];
};

#define ROW_CACHE(own_kind, format, own_ratio)                                           \
    {                                                                                    \
        .kind = (own_kind), .formats = {format, format}, .n_heads = 1, .key_size = SIZE, \
        .n_blocks = N_PAGES, .ratio = (own_ratio)                                        \
    }
#define SLOTS(heads, n_rows, n_cols)                                                      \
    {                                                                                     \
        .kind = STATE_RECURRENT, .formats = {FORMAT_F32, FORMAT_F32}, .n_heads = (heads), \
        .key_size = (n_rows), .value_size = (n_cols), .n_blocks = 2                       \
    }
#define ROUTING \
    { .n_used = N_USED, .gating = GATING_SIGMOID, .n_groups = 4, .n_used_groups = 2, .scale = 1 }

static const struct sample valid =
    {
        .ops =
            {
                {OP_SLICE, .slice = {.period = WIDTH, .count = N_USED}},
                {OP_SLICE, .slice = {.period = WIDTH, .first = SIZE, .count = SIZE}},
                {OP_GROUP_NORM, {0}, {VECTOR, VECTOR}, .group_norm = {.epsilon = 1, .size = SIZE}},
                {OP_GROUPED_MATMUL, {GROUP_NORM}, {STACK}, .grouped.n_groups = 2},
                {OP_PART_ROPE, {GROUPED}, .part_rope = {.head_size = SIZE, .first = 8, .block = 2}},
                {OP_TEMPERATURE, {TURNED}, .temperature = {.slope = 1, .period = 7}},
                {OP_SCALE, {TEMPERATURE}, {VECTOR}, .scale.factor = 2},
                {OP_ACTIVATE, {SCALE, TURNED}, .activate = {.scale = 1, .gain = 1}},
                {OP_DOT, {ACTIVATE, SCALE}, .dot.size = SIZE},
                {OP_STORE, {HALF}, .state = ROWS},
                {OP_STORE, {HALF}, .state = RING_ROWS},
                {OP_POOL, {0, SCALE}, {PLACES}, MEANS, .pool = {.ratio = RATIO, .overlaps = true}},
                {OP_STORE, {POOL}, .state = BLOCKS},
                {OP_INDEX, {ACTIVATE, POOLED, DOT}, .index.top_k = 5},
                {OP_ROW_ATTENTION,
                 {ACTIVATE, KEYS, KEYS, TURNED, KEYS, [ATTENTION_SELECTION] = NUMBERS},
                 .row_attention = {.scale = 1, .block = 3}},
                {OP_ROW_ATTENTION,
                 {LATENT, RING_KEYS, RING_KEYS, [ATTENTION_POOLED] = POOLED, INDEX},
                 {PAIR},
                 .row_attention = {.scale = 1, .window = 9, .block = RATIO}},
                {OP_ATTENTION,
                 {COMPRESSED, HALF, HALF},
                 .state = PAGES,
                 .attention = {.scale = 1, .audience = AUDIENCE_SHARED}},
                {OP_SHARED_ATTENTION, .inputs = {ATTENTION, ATTENTION}},
                {OP_CONVOLVE, {SHARED}, {PLACES}, CONVOLVED, .convolve.gap = 2},
                {OP_DELTA_NET,
                 {CONVOLVE, CONVOLVE, CONVOLVE, DOT, SCALE},
                 {PAIR, VECTOR},
                 SUMMARIES,
                 .delta_net.floor = -1},
                {OP_SLICE, {DELTA_NET}, .slice = {.period = WIDTH, .count = 8}},
                {OP_STREAM_WEIGHTS,
                 {MIXES},
                 {SCALES, BASES},
                 .streams = {.n_streams = 2, .n_iterations = 3}},
                {OP_SLICE, {WEIGHTS}, .slice = {.period = 8, .first = 2, .count = 6}},
                {OP_COLLAPSE, {DELTA_NET, DOT}, .streams.n_streams = 2},
                {OP_EXPAND, {COLLAPSE, MATRICES, DELTA_NET}, .streams.n_streams = 2},
                {OP_BIASED_ROUTE, {0}, {VECTOR}, .biased_route = ROUTING},
                {OP_BIASED_ROUTE, {EXPAND, NUMBERS}, .biased_route = ROUTING},
                {OP_EXPERTS,
                 {EXPAND, NAMED_ROUTE},
                 {MATRIX, 0, MATRIX, 0, MATRIX},
                 .experts.limit = 1},
                {OP_PICK, .inputs = {EXPERTS}},
                {OP_JOIN, .inputs = {PICK, PICK}},
            },
        .states = {ROW_CACHE(STATE_PAGED, FORMAT_F32, 1),
                   ROW_CACHE(STATE_RING, FORMAT_F16, 1),
                   ROW_CACHE(STATE_PAGED, FORMAT_F16, RATIO),
                   {.kind = STATE_PAGED,
                    .formats = {FORMAT_F16, FORMAT_F16},
                    .n_heads = 1,
                    .key_size = SIZE,
                    .value_size = SIZE,
                    .n_blocks = N_PAGES},
                   SLOTS(1, 6, SIZE),
                   SLOTS(1, 3, WIDTH),
                   SLOTS(2, SIZE, SIZE)},
        .rows = {{.position = 0}, {.position = 1}, {.position = N_PAGES * PAGE_TOKENS - 1}},
};

struct rig {
    struct cpu_executor cpu;
    float input[N_ROWS * WIDTH];
};

static int setup(void **state) {
    static const struct {
        uint32_t n_rows, n_cols;
    } sizes[N_WEIGHTS] = {{WIDTH, WIDTH}, {WIDTH, SIZE},      {1, WIDTH}, {1, 3},
                          {1, 8},         {1, RATIO * WIDTH}, {1, 2}};
    static struct rig rig;
    static float numbers[WIDTH * WIDTH];
    struct error err;
    uint64_t seed = 0;
    cpu_executor_open(&rig.cpu);
    random_floats(&seed, numbers, COUNT_OF(numbers), 1);
    random_floats(&seed, rig.input, COUNT_OF(rig.input), 1);
    for (uint32_t i = 0; i < N_WEIGHTS; i++) {
        const struct weight_shape shape = {.kind =
                                               sizes[i].n_rows > 1 ? WEIGHT_MATRIX : WEIGHT_VECTOR,
                                           .format = FORMAT_F32,
                                           .n_rows = sizes[i].n_rows,
                                           .n_cols = sizes[i].n_cols};
        assert_ok(executor_add_weight(rig.cpu.executor, i + 1, &shape, &err), err);
        assert_ok(executor_write_weight(rig.cpu.executor, i + 1, 0, numbers,
                                        sizeof(float) * shape.n_rows * shape.n_cols, &err),
                  err);
    }
    *state = &rig;
    return 0;
}

/* As far as the value `last`, on new states. */
static bool run(struct rig *rig, struct sample *sample, uint32_t last, struct step_result *result,
                struct error *err) {
    static const uint32_t weights[] = {MATRIX, STACK, VECTOR, SCALES, BASES, PLACES, PAIR};
    const struct segment segment = {
        .limits = {.n_rows = N_ROWS,
                   .n_outputs = 1,
                   .n_sequences = 1,
                   .n_pages = N_PAGES,
                   .n_ring_pages = 2,
                   .n_slots = 2},
        .input_width = WIDTH,
        .outputs = {[PORT_RESIDUAL] = last},
        .n_ropes = 1,
        .n_ops = last,
        .ropes = {{.head_size = SIZE, .n_pairs = 4, .magnitude = 1, .frequencies = {1}}},
        .ops = sample->ops};
    struct page_change changes[N_PAGES];
    for (uint32_t i = 0; i < N_PAGES; i++)
        changes[i] = (struct page_change){.index = i, .page = i};
    const struct step step = {.rows = sample->rows,
                              .outputs = &(struct step_output){.row = N_ROWS - 1},
                              .changes = changes,
                              .runs = &(struct state_run){.n_rows = N_ROWS, .from = SLOT_NONE},
                              .n_rows = N_ROWS,
                              .n_outputs = 1,
                              .n_changes = N_PAGES,
                              .n_runs = 1,
                              .port = PORT_RESIDUAL};
    struct executor *executor = rig->cpu.executor;
    executor_release(executor, weights, COUNT_OF(weights));
    for (uint32_t handle = 1; handle <= N_STATES; handle++)
        if (!executor_add_state(executor, handle, &sample->STATE(handle), err))
            return false;
    return executor_add_segment(executor, 1, &segment, err) &&
           executor_run(executor, 1, &step, rig->input, COUNT_OF(rig->input), result, err);
}

static bool run_changed(struct rig *rig, size_t offset, uint32_t word, struct error *err) {
    struct sample sample = valid;
    memcpy((char *)&sample + offset, &word, sizeof word);
    return run(rig, &sample, N_OPS, &(struct step_result){0}, err);
}

#define AT(member) offsetof(struct sample, member)
#define FLOAT_NAN 0x7FC00000

static void each_fault_is_named(void **state) {
    static const struct {
        size_t offset;
        uint32_t word;
        const char *message;
    } faults[] = {
        {AT(OP(GROUP_NORM).group_norm.size), 0, "not whole runs of 0"},
        {AT(OP(GROUP_NORM).weights[1]), BASES, "its vectors must be of length 16 or 32"},
        {AT(OP(GROUPED).grouped.n_groups), 1U << 28, "not whole runs of 268435456"},
        {AT(OP(GROUPED).grouped.n_groups), 1, "a matrix of 32 columns"},
        {AT(OP(TURNED).part_rope.index), 1, "there is no rope 1"},
        {AT(OP(TURNED).part_rope.first), UINT32_MAX, "cannot turn 8 values from 4294967295 on"},
        {AT(OP(TURNED).part_rope.block), 0, "blocks of 0"},
        {AT(OP(TEMPERATURE).temperature.period), 0, "its period is 0"},
        {AT(OP(SCALE).weights[0]), PAIR, "its vector must be of length 1 or 32"},
        {AT(OP(ACTIVATE).activate.function), FUNCTION_COUNT, "no function"},
        {AT(OP(ACTIVATE).inputs[1]), HALF, "its input 1 must be 32 wide"},
        {AT(OP(DOT).inputs[1]), HALF, "its inputs differ in width"},
        {AT(OP(KEYS).state), PAGES, "its state must hold rows of 16"},
        {AT(OP(KEYS).state), MEANS, "no state 5 of a kind that it takes"},
        {AT(OP(KEYS).inputs[0]), 0, "its state must hold rows of 32"},
        {AT(OP(POOL).pool.ratio), 0, "cannot pool blocks of 0"},
        {AT(OP(POOL).pool.ratio), RATIO + (1U << 27), "cannot pool blocks of 134217730"},
        {AT(OP(POOL).pool.overlaps), false, "its state must be 3 rows of 32"},
        {AT(OP(POOL).inputs[1]), HALF, "its input 1 must be 32 wide"},
        {AT(OP(INDEX).inputs[INDEX_KEYS]), POOL, "names no cache with one head"},
        {AT(OP(INDEX).inputs[INDEX_WEIGHTS]), HALF, "its input 2 must be 2 wide"},
        {AT(OP(INDEX).index.top_k), 0, "it picks 0 rows"},
        {AT(OP(INDEX).index.top_k), MAX_SELECTED + 1, "it picks 16385 rows"},
        {AT(OP(LATENT).inputs[ATTENTION_QUERIES]), DOT, "the same number of query heads"},
        {AT(OP(LATENT).inputs[ATTENTION_KEYS]), 0, "caches of the same heads and positions"},
        {AT(OP(LATENT).inputs[ATTENTION_VALUES]), POOLED, "caches of the same heads and positions"},
        {AT(OP(LATENT).inputs[ATTENTION_ROTARY_QUERIES]), 0, "do not go together"},
        {AT(OP(LATENT).inputs[ATTENTION_ROTARY_QUERIES]), HALF, "do not go together"},
        {AT(OP(LATENT).inputs[ATTENTION_ROTARY_KEYS]), POOLED, "do not go together"},
        {AT(OP(LATENT).row_attention.block), 0, "cannot select 2 blocks of 0"},
        {AT(OP(COMPRESSED).inputs[ATTENTION_POOLED]), KEYS, "pooled rows must be like its keys"},
        {AT(OP(COMPRESSED).inputs[ATTENTION_POOLED]), POOL, "pooled rows must be like its keys"},
        {AT(OP(COMPRESSED).weights[0]), SCALES, "its sinks"},
        {AT(OP(ATTENTION).state), ROWS, "its state must hold keys and values"},
        {AT(OP(ATTENTION).attention.audience), AUDIENCE_COUNT, "no audience 3"},
        {AT(OP(SHARED).inputs[1]), KEYS, "is not of an attention"},
        {AT(OP(CONVOLVE).convolve.gap), UINT32_MAX, "its state must be rows of 32"},
        {AT(OP(DELTA_NET).inputs[DELTA_ALPHAS]), DOT, "for each of 2 heads"},
        {AT(OP(DELTA_NET).delta_net.floor), FLOAT_NAN, "its floor"},
        {AT(OP(WEIGHTS).streams.n_streams), MAX_STREAMS + 1, "it has 9 streams"},
        {AT(OP(WEIGHTS).streams.n_streams), 3, "its input must be 3 or 15 wide"},
        {AT(OP(WEIGHTS).streams.n_iterations), UINT32_MAX, "at most 1000 iterations"},
        {AT(OP(WEIGHTS).weights[0]), PAIR, "a scale for each part"},
        {AT(OP(COLLAPSE).streams.n_streams), 4, "its input 1 must be 4 wide"},
        {AT(OP(EXPAND).inputs[EXPAND_STREAMS]), 0, "cannot weight 2 streams with 6 numbers"},
        {AT(OP(EXPAND).inputs[EXPAND_STREAMS]), HALF, "its input 2 must be 32 wide"},
        {AT(OP(ROUTE).biased_route.n_groups), 0, "not whole runs of 0"},
        {AT(OP(ROUTE).biased_route.n_used_groups), 1U << 29, "from 536870912 of 4 groups"},
        {AT(OP(ROUTE).biased_route.gating), GATING_COUNT, "no gating 3"},
        {AT(OP(ROUTE).weights[0]), BASES, "its bias must be a vector of length 32"},
        {AT(OP(NAMED_ROUTE).inputs[1]), KEYS, "its input 1 must be 2 wide"},
        {AT(OP(EXPERTS).experts.limit), FLOAT_NAN, "its limit"},
        {AT(OP(JOIN).inputs[1]), EXPERTS, "its inputs differ in rows"},
        {AT(STATE(BLOCKS).ratio), 3, "stands for 3 positions"},
        {AT(STATE(BLOCKS).ratio), 2 * MAX_RATIO, "stands for 2048 positions"},
        {AT(STATE(BLOCKS).formats.values), 99, "has one type, and no values"},
        {AT(STATE(PAGES).ratio), 1, "has one type, and no values"},
        {AT(STATE(MEANS).ratio), 1, "recurrent state has no rows"},
    };
    struct error err;
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        assert_refused(run_changed(*state, faults[i].offset, faults[i].word, &err), err,
                       faults[i].message);
    assert_ok(run_changed(*state, AT(rows[0].position), 0, &err), err);
}

/* The sanitizers' builds see an overrun. Words that are 0 are mostly unused, and get less. */
static void any_one_word_can_be_wrong_without_a_crash(void **state) {
    static const uint32_t words[] = {1, UINT32_MAX, KEYS, 0, 2, 3, POOLED, 64, 1024, 1U << 31};
    struct error err;
    size_t n_refused = 0, n_tried = 0;
    for (size_t offset = 0; offset < sizeof valid; offset += 4) {
        const bool is_zero = memcmp((const char *)&valid + offset, &(uint32_t){0}, 4) == 0;
        for (size_t i = 0; i < (is_zero ? 3 : COUNT_OF(words)); i++, n_tried++)
            n_refused += !run_changed(*state, offset, words[i], &err);
    }
    assert_in_range(n_refused, n_tried / 2, n_tried - 1);
}

/* A copy of `last`, where the input starts with two numbers in each row. */
static void run_with_numbers(struct rig *rig, float first, float second, uint32_t last,
                             float out[N_ROWS * WIDTH]) {
    struct sample sample = valid;
    struct step_result result;
    struct error err;
    sample.OP(GROUP_NORM) = (struct op){OP_JOIN, .inputs = {HALF, HALF}}; /* without the numbers */
    sample.OP(POOL).inputs[0] = sample.OP(ROUTE).inputs[0] = GROUP_NORM;
    sample.OP(NAMED_ROUTE).inputs[0] = GROUP_NORM;
    for (size_t row = 0; row < N_ROWS; row++)
        memcpy(rig->input + row * WIDTH, (float[]){first, second}, sizeof(float[2]));
    assert_ok(run(rig, &sample, last, &result, &err), err);
    memset(out, 0, sizeof(float[N_ROWS * WIDTH]));
    memcpy(out, result.values, result.n_values * sizeof *out);
}

static void a_number_that_names_nothing_ends_a_selection_or_is_expert_0(void **state) {
    static const float strays[] = {NAN, INFINITY, -INFINITY, -0.5F, 106, 1e30F, 0x1p32F};
    float expected[N_ROWS * WIDTH], actual[N_ROWS * WIDTH];
    for (size_t i = 0; i < COUNT_OF(strays); i++) {
        run_with_numbers(*state, 0, -1, LATENT, expected);
        run_with_numbers(*state, 0, strays[i], LATENT, actual);
        assert_memory_equal(actual, expected, sizeof actual);
        run_with_numbers(*state, 0, 0, NAMED_ROUTE, expected);
        run_with_numbers(*state, 0, strays[i], NAMED_ROUTE, actual);
        assert_memory_equal(actual, expected, sizeof actual);
        run_with_numbers(*state, strays[i], strays[i], EXPERTS, actual);
    }
    run_with_numbers(*state, 0, -1, LATENT, expected);
    run_with_numbers(*state, 0, 105, LATENT, actual); /* the last row's last finished block */
    assert_memory_not_equal(actual, expected, sizeof actual);
}

static void inputs_that_are_not_finite_spoil_only_the_results(void **state) {
    static const float oddities[] = {NAN, INFINITY, -3e38F};
    struct rig *rig = *state;
    struct sample sample = valid;
    struct step_result result;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(oddities); i++) {
        for (size_t at = 0; at < COUNT_OF(rig->input); at += 3)
            rig->input[at] = oddities[i];
        assert_ok(run(rig, &sample, INDEX, &result, &err), err);
        for (size_t at = 0; at < result.n_values; at++)
            assert_true(result.values[at] >= -1 && result.values[at] < 160);
        assert_ok(run(rig, &sample, ROUTE, &result, &err), err);
        for (size_t row = 0; row < N_ROWS; row++)
            assert_in_range(result.values[(2 * row + 1) * N_USED], 0, WIDTH - 1);
        assert_ok(run(rig, &sample, N_OPS, &result, &err), err);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_fault_is_named, setup, cpu_executor_teardown),
        cmocka_unit_test_setup_teardown(any_one_word_can_be_wrong_without_a_crash, setup,
                                        cpu_executor_teardown),
        cmocka_unit_test_setup_teardown(a_number_that_names_nothing_ends_a_selection_or_is_expert_0,
                                        setup, cpu_executor_teardown),
        cmocka_unit_test_setup_teardown(inputs_that_are_not_finite_spoil_only_the_results, setup,
                                        cpu_executor_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
