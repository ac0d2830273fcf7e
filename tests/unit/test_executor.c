/* What an executor refuses, and that it works on afterwards. */
#include <math.h>

#include "kernels/activation.h"
#include "kernels/delta.h"
#include "kernels/numbers.h"
#include "tests/random.h"
#include "tests/unit/cpu_executor.h"

enum { WIDTH = 32, N_ROWS = 3, N_HEADS = 2, HEAD_SIZE = 16, N_TAPS = 4 };
enum { MATRIX = 1, VECTOR, UNWRITTEN, TALL_MATRIX, TAPS, HEAD_VECTOR };
enum { PAGES = 1, RINGS, CONVOLVED, SUMMARIES, N_STATES = SUMMARIES };

/* The sample's values, by the operation that makes each. */
enum {
    NORM = 1,
    MATMUL,
    ROPE,
    ATTENTION,
    ADD,
    SLICE,
    MODULATE,
    CONVOLVE,
    DELTA_NET,
    PICK,
    GATE,
    WINDOW,
    ROUTE,
    EXPERTS,
    FUSED,
    CAP,
    LOGITS,
    N_OPS = LOGITS,
};
#define OP(value) ops[(value)-1]
#define STATE(handle) states[(handle)-1]

/* A valid segment and step that use every operation but reduce and pad, as words that a test can
 * change. */
struct sample {
    struct segment segment;
    struct op ops[N_OPS];
    struct state_shape states[N_STATES];
    struct step_row rows[N_ROWS];
    struct step_output outputs[2];
    int32_t named_ids[1];
    struct page_change changes[2];
    struct page_copy copies[1];
    struct state_run runs[2];
    uint32_t port;
};

#define HEADS .n_heads = N_HEADS, .key_size = HEAD_SIZE, .value_size = HEAD_SIZE, .n_blocks = 3

static const struct sample valid = {
    .segment = {.limits = {.n_rows = 4,
                           .n_outputs = 2,
                           .n_sequences = 2,
                           .n_pages = 3,
                           .n_ring_pages = 1,
                           .n_slots = 3},
                .input_width = WIDTH,
                .outputs = {[PORT_HIDDEN] = LOGITS, [PORT_LOGITS] = LOGITS},
                .n_ropes = 1,
                .n_ops = N_OPS,
                .ropes = {{.pairing = ROPE_HALVES,
                           .head_size = HEAD_SIZE,
                           .n_pairs = 8,
                           .magnitude = 1,
                           .frequencies = {1}}}},
    .ops =
        {
            {OP_NORM, {0}, {VECTOR}, .norm.epsilon = 1e-5F},
            {OP_MATMUL, {NORM}, .weights = {MATRIX, VECTOR}},
            {OP_ROPE, .inputs = {MATMUL}},
            {OP_ATTENTION, {ROPE, ROPE, MATMUL}, .state = PAGES, .attention.scale = 0.25F},
            {OP_ADD, .inputs = {0, ATTENTION}},
            {OP_SLICE, {ADD}, .slice = {.period = HEAD_SIZE, .first = 4, .count = 1}},
            {OP_MODULATE, {ADD, MATMUL}, .modulate.function = MODULATE_SIGMOID},
            {OP_CONVOLVE, {MODULATE}, {TAPS}, .state = CONVOLVED},
            {OP_DELTA_NET,
             {CONVOLVE, ADD, CONVOLVE, SLICE, SLICE},
             {HEAD_VECTOR, HEAD_VECTOR},
             .state = SUMMARIES},
            {OP_PICK, .inputs = {DELTA_NET}},
            {OP_GATE, {PICK}, .weights = {MATRIX, 0, MATRIX, 0}},
            {OP_ATTENTION,
             {ROPE, ROPE, MATMUL},
             .state = RINGS,
             .attention = {.scale = 0.25F, .window = 2}},
            {OP_ROUTE, {PICK}, .route.n_used = WIDTH},
            {OP_EXPERTS,
             {GATE, ROUTE},
             {MATRIX, VECTOR, MATRIX, 0, MATRIX, VECTOR},
             .experts.first = 5},
            {OP_EXPERTS,
             {EXPERTS, ROUTE},
             {TALL_MATRIX, [DOWN_MATRIX] = MATRIX, VECTOR},
             .experts.is_fused = true},
            {OP_CAP, {FUSED}, .cap.limit = 3},
            {OP_MATMUL, {CAP}, .weights = {MATRIX}},
        },
    .states = {{.kind = STATE_PAGED, .formats = {FORMAT_F16, FORMAT_F16}, HEADS},
               {.kind = STATE_RING, .formats = {FORMAT_F16, FORMAT_F16}, HEADS},
               {.kind = STATE_RECURRENT,
                .formats = {FORMAT_F32, FORMAT_F32},
                .n_heads = 1,
                .key_size = N_TAPS - 1,
                .value_size = WIDTH,
                .n_blocks = 3},
               {.kind = STATE_RECURRENT, .formats = {FORMAT_F32, FORMAT_F32}, HEADS}},
    .rows = {{.position = 0}, {.position = 1}, {.sequence = 1}},
    .outputs = {{.row = 1}, {.row = 2, .k = 5, .n_named_ids = 1}},
    .named_ids = {7},
    .changes = {{.sequence = 0, .page = 2}, {.sequence = 1, .page = 1}},
    .copies = {{.kind = STATE_PAGED, .from = 2, .to = 0}},
    .runs = {{.n_rows = 2, .from = SLOT_NONE, .to = 0}, {.n_rows = 1, .from = 0, .to = 2}},
    .port = PORT_LOGITS,
};

struct rig {
    struct cpu_executor cpu;
    uint32_t n_segments;
    float numbers[2 * WIDTH * WIDTH];
};

static void add_weight(struct rig *rig, uint32_t handle, uint32_t n_rows, uint32_t n_cols) {
    const struct weight_shape shape = {.kind = n_rows > 1 ? WEIGHT_MATRIX : WEIGHT_VECTOR,
                                       .format = FORMAT_F32,
                                       .n_rows = n_rows,
                                       .n_cols = n_cols};
    struct error err;
    assert_ok(executor_add_weight(rig->cpu.executor, handle, &shape, &err), err);
    if (handle != UNWRITTEN)
        assert_ok(executor_write_weight(rig->cpu.executor, handle, 0, rig->numbers,
                                        sizeof(float) * n_rows * n_cols, &err),
                  err);
}

static bool add_states(struct rig *rig, const struct sample *sample, struct error *err) {
    for (uint32_t handle = 1; handle <= N_STATES; handle++)
        if (!executor_add_state(rig->cpu.executor, handle, &sample->STATE(handle), err))
            return false;
    return true;
}

static int setup(void **state) {
    static struct rig rig;
    struct error err;
    uint64_t seed = 0;
    cpu_executor_open(&rig.cpu);
    random_floats(&seed, rig.numbers, COUNT_OF(rig.numbers), 1);
    add_weight(&rig, MATRIX, WIDTH, WIDTH);
    add_weight(&rig, VECTOR, 1, WIDTH);
    add_weight(&rig, UNWRITTEN, WIDTH, WIDTH);
    add_weight(&rig, TALL_MATRIX, 2 * WIDTH, WIDTH);
    add_weight(&rig, TAPS, 1, N_TAPS * WIDTH);
    add_weight(&rig, HEAD_VECTOR, 1, N_HEADS);
    assert_ok(add_states(&rig, &valid, &err), err);
    *state = &rig;
    return 0;
}

static bool run(struct rig *rig, struct sample *s, struct step_result *result, struct error *err) {
    const struct step step = {.rows = s->rows,
                              .outputs = s->outputs,
                              .named_ids = s->named_ids,
                              .changes = s->changes,
                              .copies = s->copies,
                              .runs = s->runs,
                              .n_rows = N_ROWS,
                              .n_outputs = COUNT_OF(s->outputs),
                              .n_named_ids = COUNT_OF(s->named_ids),
                              .n_changes = COUNT_OF(s->changes),
                              .n_copies = COUNT_OF(s->copies),
                              .n_runs = COUNT_OF(s->runs),
                              .port = s->port};
    s->segment.ops = s->ops;
    return executor_add_segment(rig->cpu.executor, ++rig->n_segments, &s->segment, err) &&
           executor_run(rig->cpu.executor, rig->n_segments, &step, rig->numbers,
                        (size_t)N_ROWS * WIDTH, result, err);
}

static bool run_changed(struct rig *rig, size_t offset, uint32_t word, struct error *err) {
    static const uint32_t weights[] = {MATRIX, VECTOR, UNWRITTEN, TALL_MATRIX, TAPS, HEAD_VECTOR};
    struct sample sample = valid;
    struct step_result result;
    memcpy((char *)&sample + offset, &word, sizeof word);
    executor_release(rig->cpu.executor, weights, COUNT_OF(weights));
    rig->n_segments = 0;
    return add_states(rig, &sample, err) && run(rig, &sample, &result, err);
}

#define AT(member) offsetof(struct sample, member)

static void each_fault_is_named(void **state) {
    static const struct {
        size_t offset;
        uint32_t word;
        const char *message;
    } faults[] = {
        {AT(segment.limits.n_rows), 0, "a step's rows must be from 1"},
        {AT(segment.limits.n_rows), 2, "it has 3 rows"},
        {AT(segment.limits.n_outputs), 1, "it has 2 outputs"},
        {AT(segment.limits.n_pages), 4, "its state has 3 blocks"},
        {AT(segment.input_width), 64, "a matrix of 64 columns"},
        {AT(segment.outputs[PORT_LOGITS]), ADD, "logits must come from picked rows"},
        {AT(segment.outputs[PORT_RESIDUAL]), N_OPS + 1, "last output must be value 17, not 18"},
        {AT(segment.n_ops), 5, "last output must be value 5, not 17"},
        {AT(segment.outputs[PORT_LOGITS]), 0, "the segment has no output 2"},
        {AT(port), PORT_RESIDUAL, "the segment has no output 0"},
        {AT(port), PORT_COUNT, "the segment has no output 4"},
        {AT(segment.n_ropes), 0, "there is no rope 0"},
        {AT(segment.ropes[0].n_pairs), 9, "a rope's pairs"},
        {AT(segment.ropes[0].head_size), 48, "not whole heads"},
        {AT(segment.ropes[0].frequencies[1]), 0x7FC00000, "a rope frequency"},
        {AT(OP(NORM).kind), OP_KIND_COUNT, "unknown kind"},
        {AT(OP(NORM).weights[0]), MATRIX, "needs a vector"},
        {AT(OP(NORM).weights[1]), VECTOR, "too many weights"},
        {AT(OP(MATMUL).inputs[0]), 2, "cannot read value 2"},
        {AT(OP(MATMUL).weights[0]), UNWRITTEN, "not fully written"},
        {AT(OP(MATMUL).weights[0]), HANDLE_LIMIT, "unknown"},
        {AT(OP(MATMUL).weights[1]), MATRIX, "its bias"},
        {AT(OP(MATMUL).weights[FIRST_SCALE]), VECTOR, "scale must be a vector of length 1"},
        {AT(OP(MATMUL).weights[SCALE_OF(UP_MATRIX)]), VECTOR, "too many weights"},
        {AT(OP(NORM).weights[FIRST_SCALE]), VECTOR, "too many weights"},
        {AT(OP(GATE).weights[SCALE_OF(UP_MATRIX)]), MATRIX, "scale must be a vector"},
        {AT(OP(EXPERTS).weights[SCALE_OF(DOWN_MATRIX)]), HEAD_VECTOR, "scale must be a vector"},
        {AT(OP(ADD).inputs[2]), NORM, "cannot read value 1"},
        {AT(OP(ADD).state), PAGES, "it takes no state"},
        {AT(OP(ROPE).rope.follows_length), 1, "no like one after it"},
        {AT(OP(ATTENTION).state), N_STATES + 1, "there is no state 5"},
        {AT(OP(ATTENTION).state), SUMMARIES, "no state 4 of a kind that it takes"},
        {AT(OP(ATTENTION).attention.scale), 0, "its scale"},
        {AT(OP(GATE).weights[2]), HANDLE_NONE, "needs a matrix"},
        {AT(OP(GATE).gate.activation), ACTIVATION_COUNT, "no activation 3"},
        {AT(OP(WINDOW).weights[0]), VECTOR, "its sinks"},
        {AT(segment.limits.n_ring_pages), 2, "its state has 3 blocks, not 4"},
        {AT(segment.limits.n_ring_pages), 0, "its state has 3 blocks, not 0"},
        {AT(segment.limits.n_ring_pages), 1U << 31, "a ring cannot have"},
        {AT(OP(EXPERTS).weights[4]), HANDLE_NONE, "needs a matrix"},
        {AT(OP(EXPERTS).experts.first), MAX_EXPERTS, "cannot hold 1 experts from number 1024"},
        {AT(OP(EXPERTS).experts.activation), ACTIVATION_COUNT, "no activation 3"},
        {AT(OP(EXPERTS).inputs[EXPERTS_ROUTES]), GATE, "value 11 holds no routes"},
        {AT(OP(EXPERTS).inputs[EXPERTS_X]), ADD, "its inputs differ in rows"},
        {AT(OP(EXPERTS).experts.is_fused), true, "too many weights"},
        {AT(OP(FUSED).experts.is_fused), false, "needs a matrix"},
        {AT(OP(FUSED).weights[GATE_MATRIX]), MATRIX, "must stack the same experts"},
        {AT(OP(FUSED).weights[GATE_MATRIX + 1]), VECTOR, "its bias must be a vector of length 64"},
        {AT(OP(ROUTE).route.n_used), WIDTH + 1, "cannot use 33 of 32 experts"},
        {AT(OP(ROUTE).route.n_used), 0, "cannot use 0 of 32 experts"},
        {AT(OP(ROUTE).inputs[0]), SLICE, "cannot use 32 of 2 experts"},
        {AT(OP(SLICE).slice.period), 0, "in every 0 of 32"},
        {AT(OP(SLICE).slice.period), 5, "in every 5 of 32"},
        {AT(OP(SLICE).slice.first), HEAD_SIZE, "cannot take 1 columns from 16 on"},
        {AT(OP(SLICE).slice.first), UINT32_MAX, "cannot take 1 columns from 4294967295 on"},
        {AT(OP(SLICE).slice.count), 0, "cannot take 0 columns"},
        {AT(OP(MODULATE).modulate.function), MODULATE_SILU + 1, "no function 2"},
        {AT(OP(MODULATE).inputs[MODULATE_GATE]), SLICE, "its gate must be 1 or 32 wide"},
        {AT(OP(CONVOLVE).state), PAGES, "no state 1 of a kind that it takes"},
        {AT(OP(CONVOLVE).state), SUMMARIES, "its state must be rows of 32, for under 8 taps"},
        {AT(STATE(CONVOLVED).key_size), MAX_TAPS, "its state must be rows of 32, for under 8 taps"},
        {AT(STATE(CONVOLVED).value_size), 16, "its state must be rows of 32, for under 8 taps"},
        {AT(OP(CONVOLVE).weights[0]), VECTOR, "each of 4 taps and 32 columns"},
        {AT(OP(DELTA_NET).inputs[DELTA_QUERIES]), SLICE, "must be heads of 16"},
        {AT(STATE(SUMMARIES).key_size), 24, "must be heads of 24"},
        {AT(STATE(SUMMARIES).key_size), 8, "whose number divides 2"},
        {AT(OP(DELTA_NET).inputs[DELTA_VALUES]), SLICE, "its values must be 32 wide"},
        {AT(OP(DELTA_NET).inputs[DELTA_BETAS]), ADD, "for each of 2 heads"},
        {AT(OP(DELTA_NET).inputs[DELTA_ALPHAS]), ADD, "for each of 2 heads"},
        {AT(OP(DELTA_NET).weights[DELTA_RATES]), VECTOR, "for each of 2 heads"},
        {AT(OP(DELTA_NET).weights[DELTA_BIASES]), HANDLE_NONE, "for each of 2 heads"},
        {AT(STATE(PAGES).kind), STATE_KIND_COUNT, "no kind of state 3"},
        {AT(STATE(PAGES).value_size), 32, "its keys and values must be 32 and 64 wide"},
        {AT(STATE(PAGES).formats.keys), FORMAT_Q4_0, "a multiple of 32; use -ctk f16"},
        {AT(STATE(PAGES).formats.values), FORMAT_Q8_0, "a multiple of 32; use -ctv f16"},
        {AT(STATE(PAGES).formats.values), FORMAT_Q4_1, "Q8_0 or Q4_0, not type 3"},
        {AT(STATE(SUMMARIES).formats.values), FORMAT_F16, "recurrent state is F32"},
        {AT(STATE(SUMMARIES).value_size), 8, "cannot have 2 heads of 16 by 8"},
        {AT(STATE(SUMMARIES).key_size), MAX_HEAD_SIZE + 1, "cannot have 2 heads of 513 by 16"},
        {AT(STATE(SUMMARIES).n_blocks), MAX_SLOTS + 1, "from 1 to 8192 slots"},
        {AT(STATE(SUMMARIES).n_blocks), 2, "its state has 2 blocks, not 3"},
        {AT(segment.limits.n_slots), 0, "its state has 3 blocks, not 0"},
        {AT(segment.limits.n_slots), MAX_SLOTS + 1, "at most 8192 slots"},
        {AT(runs[0].n_rows), 0, "run 0 cannot have 0 rows"},
        {AT(runs[1].n_rows), 2, "run 1 cannot have 2 rows"},
        {AT(runs[0].n_rows), 1, "1 of its rows are in no run"},
        {AT(runs[1].from), 3, "cannot go from slot 3 to slot 2"},
        {AT(runs[1].to), 3, "cannot go from slot 0 to slot 3"},
        {AT(runs[1].to), 0, "cannot go from slot 0 to slot 0"},
        {AT(copies[0].kind), STATE_RING, "page 2 cannot be copied to page 0"},
        {AT(copies[0].kind), STATE_RECURRENT, "page 2 cannot be copied to page 0"},
        {AT(OP(CAP).cap.limit), 0, "its scale"},
        {AT(copies[0].from), 3, "page 3 cannot be copied to page 0"},
        {AT(rows[1].position), 64, "position 64 of sequence 0 has no page"},
        {AT(rows[1].sequence), 2, "has no page"},
        {AT(outputs[1].row), 1, "output 1 cannot be of row 1"},
        {AT(outputs[1].k), WIDTH + 1, "the top 33"},
        {AT(outputs[1].n_named_ids), 2, "its outputs name 2"},
        {AT(named_ids[0]), UINT32_MAX, "token -1 has no logit"},
        {AT(changes[0].index), 1, "cannot be entry 1"},
        {AT(changes[0].page), 3, "page 3 cannot be entry"},
        {AT(copies[0].to), 3, "cannot be copied to page 3"},
    };
    struct error err;
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        assert_refused(run_changed(*state, faults[i].offset, faults[i].word, &err), err,
                       faults[i].message);
    assert_ok(run_changed(*state, AT(named_ids[0]), 0, &err), err);
}

static void spoil_each_word(struct rig *rig, size_t first, size_t end) {
    static const uint32_t words[] = {0, 1, 2, 3, 5, 7, 63, 64, 1 << 16, 1U << 31, UINT32_MAX};
    struct error err;
    size_t n_refused = 0, n_tried = 0;
    for (size_t offset = first; offset + 4 <= end; offset += 4)
        for (size_t i = 0; i < COUNT_OF(words); i++, n_tried++)
            n_refused += !run_changed(rig, offset, words[i], &err);
    assert_in_range(n_refused, n_tried / 2, n_tried - 1);
}

static void any_one_word_can_be_wrong_without_a_crash(void **state) {
    spoil_each_word(*state, AT(segment.limits), AT(segment.input_is_picked));
    spoil_each_word(*state, AT(segment.outputs), AT(segment.allows_prompt_kernels));
    spoil_each_word(*state, AT(ops), sizeof valid);
}

static void what_a_back_end_lacks_is_refused_by_name(void **state) {
    struct rig *rig = *state;
    struct error err;
    rig->cpu.backend->info.features &= ~FEATURE(FEATURE_MIXED_CACHE);
    assert_refused(run_changed(rig, AT(STATE(PAGES).formats.values), FORMAT_F32, &err), err,
                   "(attention with keys and values of different types)");
    rig->cpu.backend->info.features &= ~FEATURE(FEATURE_FUSED_EXPERTS);
    assert_refused(run_changed(rig, AT(port), PORT_LOGITS, &err), err,
                   "CPU cannot run operation 14 (fused experts)");
    rig->cpu.backend->info.features &= ~FEATURE(OP_DELTA_NET);
    assert_refused(run_changed(rig, AT(port), PORT_LOGITS, &err), err,
                   "CPU cannot run operation 8 (delta net)");
}

static void a_step_ends_at_the_output_that_it_asks_for(void **state) {
    struct sample sample = valid;
    struct step_result hidden, residual;
    struct error err;
    sample.segment.outputs[PORT_HIDDEN] = PICK;
    sample.segment.outputs[PORT_RESIDUAL] = DELTA_NET;
    sample.port = PORT_HIDDEN;
    assert_ok(run(*state, &sample, &hidden, &err), err);
    sample.port = PORT_RESIDUAL;
    assert_ok(run(*state, &sample, &residual, &err), err);
    assert_int_equal(residual.n_values, N_ROWS * WIDTH);
    assert_int_equal(hidden.n_values, 2 * WIDTH);
    assert_memory_equal(hidden.values, residual.values + WIDTH, sizeof(float) * 2 * WIDTH);
}

static void a_tap_comes_in_front_of_a_later_output(void **state) {
    struct sample sample = valid;
    struct step_result logits, tap, both;
    struct error err;
    assert_ok(run(*state, &sample, &logits, &err), err);
    sample.segment.outputs[PORT_TAP] = FUSED;
    assert_ok(run(*state, &sample, &both, &err), err);
    sample.port = PORT_TAP;
    assert_ok(run(*state, &sample, &tap, &err), err);
    assert_int_equal(tap.n_values, 2 * WIDTH);
    assert_int_equal(both.n_values, tap.n_values + logits.n_values);
    assert_memory_equal(both.values, tap.values, tap.n_values * sizeof(float));
    assert_memory_equal(both.values + tap.n_values, logits.values, logits.n_values * sizeof(float));
    sample.segment.outputs[PORT_TAP] = EXPERTS;
    assert_refused(run(*state, &sample, &both, &err), err, "operation 14 follows the tap");
}

static void weights_are_written_in_whole_groups_and_once(void **state) {
    struct rig *rig = *state;
    struct error err;
    const size_t row = WIDTH * sizeof(float);
    assert_refused(executor_write_weight(rig->cpu.executor, 9, 0, rig->numbers, row, &err), err,
                   "no weight 9");
    assert_refused(
        executor_write_weight(rig->cpu.executor, MATRIX, 0, rig->numbers, 16 * row, &err), err,
        "written already");
    assert_refused(
        executor_write_weight(rig->cpu.executor, UNWRITTEN, 8, rig->numbers, 16 * row, &err), err,
        "cannot take");
    assert_refused(
        executor_write_weight(rig->cpu.executor, UNWRITTEN, 0, rig->numbers, 3 * row, &err), err,
        "cannot take");
    assert_refused(
        executor_write_weight(rig->cpu.executor, MATRIX, WIDTH, rig->numbers, 16 * row, &err), err,
        "cannot take");
    struct weight_shape shape = {WEIGHT_MATRIX, FORMAT_Q4_K, 16, 256};
    assert_refused(executor_add_weight(rig->cpu.executor, MATRIX, &shape, &err), err,
                   "already in use");
    shape.n_cols = 96;
    assert_refused(executor_add_weight(rig->cpu.executor, 9, &shape, &err), err,
                   "Q4_K needs a multiple of 256");
    shape.n_rows = shape.n_cols = 1 << 20;
    assert_refused(executor_add_weight(rig->cpu.executor, 9, &shape, &err), err,
                   "memory limit of 1.00 GiB");
}

static void the_top_of_the_logits_agrees_with_all_of_them(void **state) {
    struct sample sample = valid;
    struct step_result top, all;
    struct error err;
    assert_ok(run(*state, &sample, &top, &err), err);
    sample.outputs[0] = (struct step_output){1, 1, 1};
    sample.outputs[1] = (struct step_output){2, 0, 0};
    assert_ok(run(*state, &sample, &all, &err), err);
    const float *logits = all.values + 3, *cut = top.values + WIDTH;
    double total = 0;
    int n_above = 0;
    for (size_t i = 0; i < WIDTH; i++) {
        total += exp((double)logits[i]);
        n_above += logits[i] >= cut[5];
    }
    assert_int_equal(n_above, 5);
    assert_true(fabs(cut[0] - log(total)) < 1e-4);
    for (size_t i = 0; i < 5; i++)
        assert_true(cut[1 + i] == logits[top.ids[i]]);
    assert_true(cut[6] == logits[7]);
}

static void an_abandoned_step_is_not_finished(void **state) {
    struct rig *rig = *state;
    static atomic_bool is_abandoned;
    struct sample sample = valid;
    struct step_result result;
    struct error err;
    executor_watch(rig->cpu.executor, &is_abandoned);
    assert_ok(run(rig, &sample, &result, &err), err);
    is_abandoned = true;
    assert_ok(run(rig, &sample, &result, &err), err);
    assert_int_equal(result.n_values, 0);
    is_abandoned = false;
    assert_ok(run(rig, &sample, &result, &err), err);
    assert_true(result.n_values > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_fault_is_named, setup, cpu_executor_teardown),
        cmocka_unit_test_setup_teardown(any_one_word_can_be_wrong_without_a_crash, setup,
                                        cpu_executor_teardown),
        cmocka_unit_test_setup_teardown(what_a_back_end_lacks_is_refused_by_name, setup,
                                        cpu_executor_teardown),
        cmocka_unit_test_setup_teardown(a_step_ends_at_the_output_that_it_asks_for, setup,
                                        cpu_executor_teardown),
        cmocka_unit_test_setup_teardown(a_tap_comes_in_front_of_a_later_output, setup,
                                        cpu_executor_teardown),
        cmocka_unit_test_setup_teardown(weights_are_written_in_whole_groups_and_once, setup,
                                        cpu_executor_teardown),
        cmocka_unit_test_setup_teardown(the_top_of_the_logits_agrees_with_all_of_them, setup,
                                        cpu_executor_teardown),
        cmocka_unit_test_setup_teardown(an_abandoned_step_is_not_finished, setup,
                                        cpu_executor_teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
