#include "engine/exec/self_test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/exec/cpu.h"
#include "engine/exec/executor.h"
#include "kernels/format.h"

enum { WIDTH = 256, HEAD_SIZE = 64, PROMPT_ROWS = 33, BATCH_ROWS = 6 };
enum { N_ROWS = PROMPT_ROWS + BATCH_ROWS + 1, N_VALUES = N_ROWS * WIDTH };
enum { N_EXPERTS = 2, WINDOW = 20, N_HEADS = WIDTH / HEAD_SIZE, N_TAPS = 4, N_SLOTS = 2 };
enum { NORM_WEIGHT = 1, SINKS, DOWN_WEIGHT, TAPS, RATES, FIRST_MATRIX };
enum { CACHE = 1, TAP_SLOTS, DELTA_SLOTS, SEGMENT = 1 };
#define TOLERANCE 0.01

struct trial {
    uint64_t lacking_formats;
    bool has_delta_net;
    uint8_t weights[sizeof(float) * WIDTH * WIDTH];
    float input[N_VALUES], expected[N_VALUES], found[N_VALUES];
    struct op ops[3 * FORMAT_ID_LIMIT + 12];
};

/* With its top two bits clear, a byte is part of a small number in every format. The inputs have
 * one magnitude, so that no back end rounds them. */
static void draw_numbers(struct trial *trial) {
    uint32_t state = 1;
    for (size_t i = 0; i < sizeof trial->weights; i++) {
        state = state * 1664525 + 1013904223;
        trial->weights[i] = state >> 26;
        trial->input[i % N_VALUES] = state >> 25 & 1 ? 1 : -1;
    }
}

/* A block's own exponent is an exception: it needs the second bit. IQ1_M's is in its last nibble,
 * where a random one would leave most rows too small to count. */
static void set_exponents(struct trial *trial, const struct format *format) {
    for (size_t i = 0; i < WIDTH * WIDTH / format->block_size; i++) {
        uint8_t *block = trial->weights + i * format->block_bytes;
        block[0] |= format->fields.has_exponent ? 64 : 0;
        block[format->block_bytes - 1] |= format_id(format) == FORMAT_IQ1_M ? 48 : 0;
    }
}

static bool add_weight(struct executor *executor, uint32_t handle, struct weight_shape shape,
                       const void *rows, struct error *err) {
    const size_t bytes = shape.n_rows * format_bytes(format_get(shape.format), shape.n_cols);
    return executor_add_weight(executor, handle, &shape, err) &&
           executor_write_weight(executor, handle, 0, rows, bytes, err);
}

static uint32_t add_op(struct segment *segment, struct op op) {
    segment->ops[segment->n_ops] = op;
    return ++segment->n_ops;
}

/* The input is its own scores, so that back ends do not choose differently: its first four values
 * of 1 win. So many routes also bring out a GPU's kernel for long prompts. */
static uint32_t add_experts(struct segment *segment) {
    const uint32_t matrix = FIRST_MATRIX + FORMAT_F16;
    const uint32_t routes = add_op(segment, (struct op){.kind = OP_ROUTE, .route.n_used = 4});
    const struct op experts = {
        .kind = OP_EXPERTS, .inputs = {0, routes}, .weights = {matrix, 0, matrix, 0, DOWN_WEIGHT}};
    return add_op(segment, (struct op){.kind = OP_NORM,
                                       .inputs = {add_op(segment, experts)},
                                       .weights = {NORM_WEIGHT},
                                       .norm.epsilon = 1e-20F});
}

static bool add_slots(struct executor *executor, uint32_t handle, struct state_shape shape,
                      struct error *err) {
    shape.kind = STATE_RECURRENT;
    shape.formats = CACHE_OF(FORMAT_F32);
    shape.n_blocks = N_SLOTS;
    return executor_add_state(executor, handle, &shape, err);
}

static struct weight_shape vector_of(uint32_t length) {
    return (struct weight_shape){
        .kind = WEIGHT_VECTOR, .format = FORMAT_F32, .n_rows = 1, .n_cols = length};
}

/* Adds a delta net of the convolved input to `sum`. */
static bool add_delta_net(struct executor *executor, struct segment *segment,
                          const struct trial *trial, uint32_t *sum, struct error *err) {
    static const float rates[N_HEADS] = {-0.01F, -0.1F, -0.5F, -1};
    segment->limits.n_slots = N_SLOTS;
    const uint32_t x =
        add_op(segment, (struct op){.kind = OP_CONVOLVE, .weights = {TAPS}, .state = TAP_SLOTS});
    const uint32_t gates =
        add_op(segment, (struct op){.kind = OP_SLICE, .slice = {.period = HEAD_SIZE, .count = 1}});
    uint32_t y = add_op(segment, (struct op){.kind = OP_DELTA_NET,
                                             .inputs = {x, x, 0, gates, gates},
                                             .weights = {RATES, SINKS},
                                             .state = DELTA_SLOTS});
    y = add_op(segment, (struct op){.kind = OP_NORM, .inputs = {y}, .weights = {NORM_WEIGHT}});
    *sum = add_op(segment, (struct op){.kind = OP_ADD, .inputs = {*sum, y}});
    return add_weight(executor, TAPS, vector_of(N_TAPS * WIDTH), trial->input, err) &&
           add_weight(executor, RATES, vector_of(N_HEADS), rates, err) &&
           add_slots(
               executor, TAP_SLOTS,
               (struct state_shape){.n_heads = 1, .key_size = N_TAPS - 1, .value_size = WIDTH},
               err) &&
           add_slots(executor, DELTA_SLOTS,
                     (struct state_shape){
                         .n_heads = N_HEADS, .key_size = HEAD_SIZE, .value_size = HEAD_SIZE},
                     err);
}

/* The sum of each format's normalised product, of some experts and of a delta net, plus its
 * attention to itself. */
static bool build(struct executor *executor, struct trial *trial, struct error *err) {
    struct segment segment = {
        .limits = {.n_rows = PROMPT_ROWS, .n_outputs = 1, .n_sequences = 1, .n_pages = 1},
        .input_width = WIDTH,
        .n_ropes = 1,
        .ropes = {{ROPE_HALVES, HEAD_SIZE, 2, 1, {1, 0.1F}}},
        .ops = trial->ops};
    uint32_t sum = 0;
    for (uint32_t id = 0; id < FORMAT_ID_LIMIT; id++) {
        if (!format_get(id) || !format_is_runnable(format_get(id)) ||
            trial->lacking_formats >> id & 1)
            continue;
        const struct weight_shape shape = {
            .kind = WEIGHT_MATRIX, .format = id, .n_rows = WIDTH, .n_cols = WIDTH};
        set_exponents(trial, format_get(id));
        if (!add_weight(executor, FIRST_MATRIX + id, shape, trial->weights, err))
            return false;
        draw_numbers(trial);
        uint32_t x =
            add_op(&segment, (struct op){.kind = OP_MATMUL, .weights = {FIRST_MATRIX + id}});
        x = add_op(&segment, (struct op){.kind = OP_NORM, .inputs = {x}, .weights = {NORM_WEIGHT}});
        sum = add_op(&segment, (struct op){.kind = OP_ADD, .inputs = {sum, x}});
    }
    const uint32_t routed = add_experts(&segment);
    sum = add_op(&segment, (struct op){.kind = OP_ADD, .inputs = {sum, routed}});
    if (trial->has_delta_net && !add_delta_net(executor, &segment, trial, &sum, err))
        return false;
    const uint32_t turned = add_op(&segment, (struct op){.kind = OP_ROPE, .inputs = {sum}});
    const struct op attention = {.kind = OP_ATTENTION,
                                 .inputs = {turned, turned, sum},
                                 .weights = {SINKS},
                                 .state = CACHE,
                                 .attention = {.scale = 0.25F / HEAD_SIZE, .window = WINDOW}};
    const uint32_t mixed = add_op(&segment, attention);
    segment.outputs[PORT_RESIDUAL] =
        add_op(&segment, (struct op){.kind = OP_ADD, .inputs = {sum, mixed}});
    const struct state_shape cache = {.kind = STATE_PAGED,
                                      .formats = {FORMAT_F16, FORMAT_F16},
                                      .n_heads = N_HEADS,
                                      .key_size = HEAD_SIZE,
                                      .value_size = HEAD_SIZE,
                                      .n_blocks = 1};
    const struct weight_shape down = {.kind = WEIGHT_MATRIX,
                                      .format = FORMAT_F16,
                                      .n_rows = N_EXPERTS * WIDTH,
                                      .n_cols = WIDTH / N_EXPERTS};
    return add_weight(executor, NORM_WEIGHT, vector_of(WIDTH), trial->input, err) &&
           add_weight(executor, SINKS, vector_of(N_HEADS), trial->input, err) &&
           add_weight(executor, DOWN_WEIGHT, down, trial->weights, err) &&
           executor_add_state(executor, CACHE, &cache, err) &&
           executor_add_segment(executor, SEGMENT, &segment, err);
}

static bool run_rows(struct executor *executor, const struct trial *trial, uint32_t first,
                     uint32_t n_rows, float *out, struct error *err) {
    struct step_row rows[PROMPT_ROWS];
    for (uint32_t i = 0; i < n_rows; i++)
        rows[i] = (struct step_row){.position = first + i};
    const uint32_t slot = first == PROMPT_ROWS; /* the three steps take turns */
    const struct state_run run = {.n_rows = n_rows, .from = first ? !slot : SLOT_NONE, .to = slot};
    const struct step step = {.runs = &run,
                              .n_runs = trial->has_delta_net,
                              .rows = rows,
                              .n_rows = n_rows,
                              .changes = &(struct page_change){0},
                              .n_changes = 1};
    const size_t at = (size_t)first * WIDTH, n = (size_t)n_rows * WIDTH;
    struct step_result result;
    if (!executor_run(executor, SEGMENT, &step, trial->input + at, n, &result, err))
        return false;
    memcpy(out + at, result.values, n * sizeof *out);
    return true;
}

static bool run_on(struct backend *backend, struct trial *trial, float *out, struct error *err) {
    struct memory_budget budget = {.limit_bytes = UINT32_MAX};
    struct executor *executor = executor_new(backend, &budget, 0, err);
    const bool is_done = executor && build(executor, trial, err) &&
                         run_rows(executor, trial, 0, PROMPT_ROWS, out, err) &&
                         run_rows(executor, trial, PROMPT_ROWS, BATCH_ROWS, out, err) &&
                         run_rows(executor, trial, N_ROWS - 1, 1, out, err);
    executor_free(executor);
    return is_done;
}

static bool compare(const struct trial *trial, struct error *err) {
    for (size_t row = 0; row < N_ROWS; row++) {
        double difference = 0, length = 0;
        for (size_t i = row * WIDTH; i < (row + 1) * WIDTH; i++) {
            difference += pow(trial->found[i] - trial->expected[i], 2);
            length += pow(trial->expected[i], 2);
        }
        const double error = sqrt(difference / length);
        if (!(error <= TOLERANCE))
            return fail(err, "its results differ from the CPU's by %.3g%%", 100 * error);
    }
    return true;
}

bool self_test(struct backend *backend, struct error *err) {
    struct trial *trial = malloc(sizeof *trial);
    if (!trial)
        return fail_no_memory(err);
    trial->lacking_formats = backend->info.lacking_formats;
    trial->has_delta_net = backend->info.features & FEATURE(OP_DELTA_NET);
    draw_numbers(trial);
    struct backend *cpu = cpu_backend_new(&(struct cpu_settings){.n_threads = 1}, err);
    const bool agrees = cpu && run_on(cpu, trial, trial->expected, err) &&
                        run_on(backend, trial, trial->found, err) && compare(trial, err);
    backend_free(cpu);
    free(trial);
    return agrees || fail_within(err, "%s failed its self-test", backend->info.description);
}
