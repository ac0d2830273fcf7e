/* What an executor refuses, and that it works on afterwards. */
#include <math.h>

#include "engine/exec/cpu.h"
#include "engine/exec/executor.h"
#include "kernels/activation.h"
#include "kernels/numbers.h"
#include "tests/random.h"
#include "tests/unit/unit.h"

enum { WIDTH = 32, N_OPS = 11, N_ROWS = 3, MATRIX = 1, VECTOR = 2, UNWRITTEN = 3 };

/* A valid segment and step that use every operation but reduce, as words that a test can change. */
struct sample {
    struct segment segment;
    struct op ops[N_OPS];
    struct step_row rows[N_ROWS];
    struct step_output outputs[2];
    int32_t named_ids[1];
    struct page_change changes[2];
    struct page_copy copies[1];
};

static const struct sample valid = {
    {{4, 2, 2, 3, 1},
     WIDTH,
     .ends_in_logits = true,
     .n_ropes = 1,
     N_OPS,
     {{ROPE_HALVES, 16, 8, 1, {1}}}},
    {{OP_NORM, {0}, {VECTOR}, .scalar = 1e-5F},
     {OP_MATMUL, {1}, .weights = {MATRIX, VECTOR}},
     {OP_ROPE, .inputs = {2}},
     {OP_ATTENTION, {3, 3, 2}, {0}, 1, .scalar = 0.25F},
     {OP_ADD, .inputs = {0, 4}},
     {OP_PICK, .inputs = {5}},
     {OP_GATE, {6}, .weights = {MATRIX, 0, MATRIX, 0}},
     {OP_ATTENTION, {3, 3, 2}, {0}, 1, 0.25F, ATTENTION_RING, 2},
     {OP_EXPERTS, {7, 6}, {MATRIX, VECTOR, MATRIX, 0, MATRIX, VECTOR}, 5, .count = WIDTH},
     {OP_CAP, {9}, .scalar = 3},
     {OP_MATMUL, {10}, .weights = {MATRIX}}},
    {{.position = 0}, {.position = 1}, {.sequence = 1}},
    {{1, 0, 0}, {2, 5, 1}},
    {7},
    {{0, 0, 2}, {1, 0, 1}},
    {{2, 0}},
};

struct rig {
    struct backend *backend;
    struct memory_budget budget;
    struct executor *executor;
    uint32_t n_segments;
    float numbers[WIDTH * WIDTH];
};

static int setup(void **state) {
    static struct rig rig;
    struct error err;
    uint64_t seed = 0;
    rig = (struct rig){cpu_backend_new(&(struct cpu_settings){.n_threads = 2}, &err),
                       .budget = {.limit_bytes = 1 << 30}};
    struct executor *executor = rig.executor = executor_new(rig.backend, &rig.budget, 0, &err);
    random_floats(&seed, rig.numbers, COUNT_OF(rig.numbers), 1);
    const struct weight_shape matrix = {WEIGHT_MATRIX, FORMAT_F32, WIDTH, WIDTH};
    assert_ok(
        executor_add_weight(executor, MATRIX, &matrix, &err) &&
            executor_add_weight(executor, UNWRITTEN, &matrix, &err) &&
            executor_add_weight(executor, VECTOR,
                                &(struct weight_shape){WEIGHT_VECTOR, FORMAT_F32, 1, WIDTH},
                                &err) &&
            executor_write_weight(executor, MATRIX, 0, rig.numbers, sizeof rig.numbers, &err) &&
            executor_write_weight(executor, VECTOR, 0, rig.numbers, WIDTH * sizeof(float), &err) &&
            executor_add_state(executor, 1, &(struct state_shape){FORMAT_F16, 2, 16, 3}, &err),
        err);
    *state = &rig;
    return 0;
}

static int teardown(void **state) {
    struct rig *rig = *state;
    executor_free(rig->executor);
    backend_free(rig->backend);
    return rig->budget.used_bytes != 0;
}

static bool run(struct rig *rig, struct sample *s, struct step_result *result, struct error *err) {
    const struct step step = {
        s->rows, s->outputs, s->named_ids, s->changes, s->copies, N_ROWS, 2, 1, 2, 1, false};
    s->segment.ops = s->ops;
    return executor_add_segment(rig->executor, ++rig->n_segments, &s->segment, err) &&
           executor_run(rig->executor, rig->n_segments, &step, rig->numbers, (size_t)N_ROWS * WIDTH,
                        result, err);
}

static bool run_changed(struct rig *rig, size_t offset, uint32_t word, struct error *err) {
    struct sample sample = valid;
    struct step_result result;
    memcpy((char *)&sample + offset, &word, sizeof word);
    return run(rig, &sample, &result, err);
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
        {AT(segment.limits.n_pages), 4, "its cache has 3 pages"},
        {AT(segment.input_width), 64, "a matrix of 64 columns"},
        {AT(segment.n_ops), 5, "logits must come from picked rows"},
        {AT(segment.n_ropes), 0, "there is no rope 0"},
        {AT(segment.ropes[0].n_pairs), 9, "a rope's pairs"},
        {AT(segment.ropes[0].head_size), 48, "not whole heads"},
        {AT(segment.ropes[0].frequencies[1]), 0x7FC00000, "a rope frequency"},
        {AT(ops[0].kind), OP_KIND_COUNT, "unknown kind"},
        {AT(ops[0].weights[0]), MATRIX, "needs a vector"},
        {AT(ops[0].weights[1]), VECTOR, "too many weights"},
        {AT(ops[1].inputs[0]), 2, "cannot read value 2"},
        {AT(ops[1].weights[0]), UNWRITTEN, "not fully written"},
        {AT(ops[1].weights[0]), HANDLE_LIMIT, "unknown"},
        {AT(ops[1].weights[1]), MATRIX, "its bias"},
        {AT(ops[3].resource), 2, "there is no cache 2"},
        {AT(ops[3].scalar), 0, "its scale"},
        {AT(ops[6].weights[2]), HANDLE_NONE, "needs a matrix"},
        {AT(ops[6].variant), ACTIVATION_COUNT, "no variant 3"},
        {AT(ops[7].weights[0]), VECTOR, "its sinks"},
        {AT(segment.limits.n_ring_pages), 2, "its cache has 3 pages, not 4"},
        {AT(segment.limits.n_ring_pages), 0, "its cache has 3 pages, not 0"},
        {AT(segment.limits.n_ring_pages), 1U << 31, "a ring cannot have"},
        {AT(ops[8].weights[4]), HANDLE_NONE, "needs a matrix"},
        {AT(ops[8].resource), WIDTH, "cannot hold 1 of 32 experts"},
        {AT(ops[8].count), WIDTH + 1, "cannot use 33 of 32 experts"},
        {AT(ops[9].scalar), 0, "its scale"},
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

static void any_one_word_can_be_wrong_without_a_crash(void **state) {
    static const uint32_t words[] = {0, 1, 2, 3, 5, 7, 63, 64, 1 << 16, 1U << 31, UINT32_MAX};
    struct error err;
    size_t n_refused = 0, n_tried = 0;
    for (size_t offset = AT(ops); offset + 4 <= sizeof valid; offset += 4)
        for (size_t i = 0; i < COUNT_OF(words); i++, n_tried++)
            n_refused += !run_changed(*state, offset, words[i], &err);
    assert_in_range(n_refused, n_tried / 2, n_tried - 1);
}

static void weights_are_written_in_whole_groups_and_once(void **state) {
    struct rig *rig = *state;
    struct error err;
    const size_t row = WIDTH * sizeof(float);
    assert_refused(executor_write_weight(rig->executor, 9, 0, rig->numbers, row, &err), err,
                   "no weight 9");
    assert_refused(executor_write_weight(rig->executor, MATRIX, 0, rig->numbers, 16 * row, &err),
                   err, "written already");
    assert_refused(executor_write_weight(rig->executor, UNWRITTEN, 8, rig->numbers, 16 * row, &err),
                   err, "cannot take");
    assert_refused(executor_write_weight(rig->executor, UNWRITTEN, 0, rig->numbers, 3 * row, &err),
                   err, "cannot take");
    assert_refused(
        executor_write_weight(rig->executor, MATRIX, WIDTH, rig->numbers, 16 * row, &err), err,
        "cannot take");
    struct weight_shape shape = {WEIGHT_MATRIX, FORMAT_Q4_K, 16, 256};
    assert_refused(executor_add_weight(rig->executor, MATRIX, &shape, &err), err, "already in use");
    shape.n_cols = 96;
    assert_refused(executor_add_weight(rig->executor, 9, &shape, &err), err,
                   "Q4_K needs a multiple of 256");
    shape.n_rows = shape.n_cols = 1 << 20;
    assert_refused(executor_add_weight(rig->executor, 9, &shape, &err), err,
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
    executor_watch(rig->executor, &is_abandoned);
    assert_ok(run(rig, &sample, &result, &err), err);
    is_abandoned = true;
    assert_refused(run(rig, &sample, &result, &err), err, "abandoned");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(each_fault_is_named, setup, teardown),
        cmocka_unit_test_setup_teardown(any_one_word_can_be_wrong_without_a_crash, setup, teardown),
        cmocka_unit_test_setup_teardown(weights_are_written_in_whole_groups_and_once, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(the_top_of_the_logits_agrees_with_all_of_them, setup,
                                        teardown),
        cmocka_unit_test_setup_teardown(an_abandoned_step_is_not_finished, setup, teardown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
