#include "tests/gpu/rig.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/numbers.h"
#include "tests/random.h"

enum { SEGMENT = 1, WRITE_ROWS = 1024, SPARE_BLOCKS = 4096, SEQUENCE_SLOTS = 3 };

static int n_sides(const struct rig *rig) {
    return rig->bench->backends[CPU] ? N_SIDES : 1;
}

bool bench_has_format(const struct bench *bench, uint32_t format) {
    return format_get(format) && format_is_runnable(format_get(format)) &&
           !(bench->backends[GPU]->info.lacking_formats >> format & 1);
}

void require(bool holds, const char *context, const struct error *err) {
    if (holds)
        return;
    printf("FAILED %s: %s\n", context, err->message);
    exit(1);
}

void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes);
    require(memory, "check_gpu", &(struct error){"out of memory"});
    return memory;
}

struct rig *rig_new(struct bench *bench, uint32_t input_width, uint32_t n_pages, const char *name,
                    ...) {
    struct rig *rig = allocate(sizeof *rig);
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(rig->name, sizeof rig->name, name, arguments);
    va_end(arguments);
    rig->bench = bench;
    rig->seed = input_width;
    rig->budget.limit_bytes = UINT64_MAX / 2;
    rig->segment = (struct segment){.limits = {.n_rows = RIG_MAX_ROWS,
                                               .n_outputs = RIG_MAX_OUTPUTS,
                                               .n_sequences = RIG_MAX_OUTPUTS,
                                               .n_pages = n_pages},
                                    .input_width = input_width,
                                    .ops = rig->ops};
    rig->step = (struct step){.rows = rig->rows,
                              .outputs = rig->outputs,
                              .changes = rig->changes,
                              .copies = rig->copies,
                              .runs = rig->runs};
    rig->input = allocate(sizeof(float) * RIG_MAX_ROWS * input_width);
    random_floats(&rig->seed, rig->input, (size_t)RIG_MAX_ROWS * input_width, 1);
    struct error err;
    for (int side = 0; side < n_sides(rig); side++) {
        rig->executors[side] = executor_new(bench->backends[side], &rig->budget, 0, &err);
        require(rig->executors[side], rig->name, &err);
    }
    return rig;
}

void rig_free(struct rig *rig) {
    for (int side = 0; side < n_sides(rig); side++)
        executor_free(rig->executors[side]);
    free(rig->input);
    free(rig);
}

static uint32_t new_weight(struct rig *rig, struct weight_shape shape) {
    struct error err;
    const uint32_t handle = ++rig->n_weights;
    for (int side = 0; side < n_sides(rig); side++)
        require(executor_add_weight(rig->executors[side], handle, &shape, &err), rig->name, &err);
    return handle;
}

static void write_rows(struct rig *rig, uint32_t handle, uint32_t first_row, const void *rows,
                       size_t bytes) {
    struct error err;
    for (int side = 0; side < n_sides(rig); side++)
        require(executor_write_weight(rig->executors[side], handle, first_row, rows, bytes, &err),
                rig->name, &err);
    rig->weight_bytes += bytes;
}

/* Each write is another window on the same random blocks, so that a large model is quickly made. */
static uint32_t add_weight(struct rig *rig, struct weight_shape shape, float scale) {
    const struct format *format = format_get(shape.format);
    const size_t row_bytes = format_bytes(format, shape.n_cols);
    const size_t n_values = min_size(shape.n_rows, WRITE_ROWS) * shape.n_cols +
                            (size_t)SPARE_BLOCKS * format->block_size;
    char *blocks = allocate(format_bytes(format, n_values));
    random_weights(&rig->seed, format, n_values, scale, -1, blocks);
    const uint32_t handle = new_weight(rig, shape);
    for (uint32_t row = 0; row < shape.n_rows; row += WRITE_ROWS)
        write_rows(rig, handle, row,
                   blocks + random_below(&rig->seed, SPARE_BLOCKS) * format->block_bytes,
                   min_size(shape.n_rows - row, WRITE_ROWS) * row_bytes);
    free(blocks);
    return handle;
}

uint32_t rig_matrix(struct rig *rig, uint32_t format, uint32_t n_rows, uint32_t n_cols) {
    return add_weight(rig, (struct weight_shape){WEIGHT_MATRIX, format, n_rows, n_cols},
                      2 / sqrtf((float)n_cols));
}

uint32_t rig_vector(struct rig *rig, uint32_t length) {
    return add_weight(rig, (struct weight_shape){WEIGHT_VECTOR, FORMAT_F32, 1, length}, 1.5F);
}

uint32_t rig_rates(struct rig *rig, uint32_t length) {
    const uint32_t handle = new_weight(
        rig, (struct weight_shape){
                 .kind = WEIGHT_VECTOR, .format = FORMAT_F32, .n_rows = 1, .n_cols = length});
    float *rates = allocate(length * sizeof *rates);
    for (uint32_t i = 0; i < length; i++)
        rates[i] = -expf(3 * random_float(&rig->seed) - 2);
    write_rows(rig, handle, 0, rates, length * sizeof *rates);
    free(rates);
    return handle;
}

static uint32_t add_state(struct rig *rig, const struct state_shape *shape) {
    const uint32_t handle = ++rig->n_caches;
    struct error err;
    for (int side = 0; side < n_sides(rig); side++)
        require(executor_add_state(rig->executors[side], handle, shape, &err), rig->name, &err);
    return handle;
}

uint32_t rig_slots(struct rig *rig, uint32_t n_heads, uint32_t key_size, uint32_t value_size) {
    rig->segment.limits.n_slots = SEQUENCE_SLOTS * rig->segment.limits.n_sequences;
    return add_state(rig, &(struct state_shape){.kind = STATE_RECURRENT,
                                                .formats = {FORMAT_F32, FORMAT_F32},
                                                .n_heads = n_heads,
                                                .key_size = key_size,
                                                .value_size = value_size,
                                                .n_blocks = rig->segment.limits.n_slots});
}

uint32_t rig_cache(struct rig *rig, uint32_t format, uint32_t n_kv_heads, uint32_t head_size) {
    const struct segment_limits *limits = &rig->segment.limits;
    const enum state_kind kind = limits->n_ring_pages ? STATE_RING : STATE_PAGED;
    const struct state_shape shape = {.kind = kind,
                                      .formats = {format, format},
                                      .n_heads = n_kv_heads,
                                      .key_size = head_size,
                                      .value_size = head_size,
                                      .n_blocks = limits_blocks(limits, kind)};
    return add_state(rig, &shape);
}

uint32_t rig_rope(struct rig *rig, uint32_t pairing, uint32_t head_size, uint32_t n_pairs) {
    struct rope *rope = &rig->segment.ropes[rig->segment.n_ropes];
    *rope = (struct rope){pairing, head_size, n_pairs, 1.125F, {0}};
    for (uint32_t i = 0; i < n_pairs; i++)
        rope->frequencies[i] = powf(10000, -(float)i / (float)n_pairs);
    return rig->segment.n_ropes++;
}

uint32_t rig_op(struct rig *rig, struct op op) {
    rig->ops[rig->segment.n_ops] = op;
    return ++rig->segment.n_ops;
}

static void map_page(struct rig *rig, uint32_t sequence, uint32_t index, uint32_t page) {
    rig->pages[sequence][index] = page;
    rig->changes[rig->step.n_changes++] = (struct page_change){sequence, index, page};
}

static uint32_t take_page(struct rig *rig) {
    return rig->segment.limits.n_pages - ++rig->n_pages_used;
}

void rig_rows(struct rig *rig, uint32_t sequence, uint32_t n_rows) {
    if (rig->segment.limits.n_slots) {
        const uint32_t from = rig->lengths[sequence] ? rig->slots[sequence] : SLOT_NONE;
        rig->slots[sequence] =
            sequence * SEQUENCE_SLOTS + rig->n_runs_made[sequence]++ % SEQUENCE_SLOTS;
        rig->runs[rig->step.n_runs++] = (struct state_run){n_rows, from, rig->slots[sequence]};
    }
    for (uint32_t i = 0; i < n_rows; i++) {
        const uint32_t position = rig->lengths[sequence]++;
        if (position % PAGE_TOKENS == 0)
            map_page(rig, sequence, position / PAGE_TOKENS, take_page(rig));
        rig->rows[rig->step.n_rows++] =
            (struct step_row){.sequence = (uint16_t)sequence, .position = position};
    }
}

void rig_forget(struct rig *rig) {
    memset(rig->lengths, 0, sizeof rig->lengths);
    rig->n_pages_used = 0;
}

void rig_output(struct rig *rig, uint32_t k, uint32_t n_named_ids) {
    rig->outputs[rig->step.n_outputs++] =
        (struct step_output){rig->step.n_rows - 1, k, n_named_ids};
    rig->step.n_named_ids += n_named_ids;
}

void rig_fork(struct rig *rig, uint32_t from, uint32_t to) {
    const uint32_t length = rig->lengths[to] = rig->lengths[from], n_whole = length / PAGE_TOKENS;
    rig->slots[to] = rig->slots[from];
    for (uint32_t index = 0; index < n_whole; index++)
        map_page(rig, to, index, rig->pages[from][index]);
    const struct segment_limits *limits = &rig->segment.limits;
    for (uint32_t index = 0; index < limits->n_ring_pages; index++)
        rig->copies[rig->step.n_copies++] =
            (struct page_copy){.kind = STATE_RING,
                               .from = ring_page(limits, from, index),
                               .to = ring_page(limits, to, index)};
    if (length % PAGE_TOKENS == 0)
        return;
    map_page(rig, to, n_whole, take_page(rig));
    rig->copies[rig->step.n_copies++] = (struct page_copy){
        .kind = STATE_PAGED, .from = rig->pages[from][n_whole], .to = rig->pages[to][n_whole]};
}

static void swap_block(struct rig *rig, struct block_id block) {
    const struct transfer export = {.blocks = &block, .n_blocks = 1};
    struct buffer before[N_SIDES] = {0}, after = {0};
    struct error err;
    for (int side = 0; side < N_SIDES; side++)
        require(executor_transfer(rig->executors[side], &export, &before[side], &err), rig->name,
                &err);
    for (int side = 0; side < N_SIDES; side++) {
        const struct buffer *others = &before[N_SIDES - 1 - side];
        const struct transfer import = {.blocks = &block,
                                        .n_blocks = 1,
                                        .is_import = true,
                                        .bytes = others->data,
                                        .size = others->size};
        require(executor_transfer(rig->executors[side], &import, &after, &err) &&
                    executor_transfer(rig->executors[side], &export, &after, &err),
                rig->name, &err);
        rig_expect(rig, after.size == others->size && !memcmp(after.data, others->data, after.size),
                   "block %u of state %u comes back changed", block.index, block.state);
        buffer_free(&after);
    }
    for (int side = 0; side < N_SIDES; side++)
        buffer_free(&before[side]);
}

void rig_swap(struct rig *rig, uint32_t state, enum state_kind kind, uint32_t sequence) {
    const uint32_t n_pages = divide_up(rig->lengths[sequence], PAGE_TOKENS);
    const struct segment_limits *limits = &rig->segment.limits;
    if (kind == STATE_RECURRENT)
        swap_block(rig, (struct block_id){.state = state, .index = rig->slots[sequence]});
    for (uint32_t i = 0; kind == STATE_PAGED && i < n_pages; i++)
        swap_block(rig, (struct block_id){.state = state, .index = rig->pages[sequence][i]});
    for (uint32_t i = 0; kind == STATE_RING && i < min_size(n_pages, limits->n_ring_pages); i++)
        swap_block(rig, (struct block_id){.state = state, .index = ring_page(limits, sequence, i)});
}

static bool run_side(struct rig *rig, struct executor *executor, struct step_result *result,
                     struct error *err) {
    if ((!rig->is_built && !executor_add_segment(executor, SEGMENT, &rig->segment, err)) ||
        !executor_run(executor, SEGMENT, &rig->step, rig->input,
                      (size_t)rig->step.n_rows * rig->segment.input_width, result, err))
        return false;
    bool is_ok = true;
    while (is_ok && result->suspended) {
        const size_t n = result->n_values;
        float *sum = memcpy(allocate(sizeof(float) * (n + 1)), result->values, sizeof(float) * n);
        is_ok = executor_resume(executor, SEGMENT, &(struct sum){sum, .n_values = n}, result, err);
        free(sum);
    }
    return is_ok;
}

void rig_run(struct rig *rig) {
    struct error err;
    if (!rig->is_built)
        rig->segment.outputs[rig->step.port] = rig->segment.n_ops;
    for (int side = 0; side < n_sides(rig); side++)
        require(run_side(rig, rig->executors[side], &rig->results[side], &err), rig->name, &err);
    rig->is_built = true;
    struct step *step = &rig->step;
    step->n_rows = step->n_outputs = step->n_named_ids = step->n_changes = step->n_copies = 0;
    step->n_runs = 0;
}

static double relative_error(const float *values, const float *expected, size_t n) {
    double difference = 0, length = 0;
    for (size_t i = 0; i < n; i++) {
        difference += pow((double)values[i] - expected[i], 2);
        length += pow(expected[i], 2);
    }
    return length > 0 && !isnan(difference) ? sqrt(difference / length) : INFINITY;
}

void rig_compare(struct rig *rig, uint32_t width, double tolerance) {
    const uint32_t n_rows = rig->step.n_rows;
    rig_run(rig);
    const struct step_result *gpu = &rig->results[GPU], *cpu = &rig->results[CPU];
    double worst = gpu->n_values == cpu->n_values ? 0 : INFINITY;
    for (size_t at = 0; at < gpu->n_values && worst < INFINITY; at += width)
        worst = fmax(worst, relative_error(gpu->values + at, cpu->values + at, width));
    rig->bench->worst_error = fmax(rig->bench->worst_error, worst / tolerance);
    rig_expect(rig, worst <= tolerance, "%u rows are off by %.2g, above %.2g", n_rows, worst,
               tolerance);
    random_floats(&rig->seed, rig->input, (size_t)n_rows * rig->segment.input_width, 1);
}

void rig_expect(struct rig *rig, bool holds, const char *format, ...) {
    rig->bench->n_checks++;
    if (holds)
        return;
    rig->bench->n_failures++;
    va_list arguments;
    va_start(arguments, format);
    printf("FAILED %s: ", rig->name);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}
