#include "engine/exec/speed.h"

#include <math.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "kernels/format.h"
#include "kernels/numbers.h"

enum {
    CPU_BYTES = 144 << 20, /* more than most caches hold, and still little for a master */
    GPU_BYTES = 1 << 30,
    CPU_PROMPT_ROWS = 48,
    GPU_PROMPT_ROWS = 256,
    MIN_WIDTH = MAX_BLOCK_SIZE,
    FULL_WIDTH = 2048,
    FFN_FACTOR = 2,
    MAX_BLOCKS = 128,
    OPS_PER_BLOCK = 4,
    NORM_WEIGHT = 1,
    FIRST_MATRIX,
};
enum { ONE_BLOCK = 1, ALL_BLOCKS }; /* the segments */

#define LONGEST_TIMING_S 0.15
#define SHORTEST_TIMING_S 0.004
#define LEAST_CONTENTION 0.15 /* less is a passing load */
/* At this speed memory is no limit, and a full trial would be long. */
#define SLOW_BYTES_PER_S 5e8

struct rig {
    struct executor *executor;
    uint32_t format, width, n_blocks, n_prompt_rows;
    bool is_cpu;
    double timing_s;
    void *zeros; /* enough for a strip of weights, or an input */
    struct op ops[MAX_BLOCKS * OPS_PER_BLOCK];
};

static size_t block_weights(uint32_t width) {
    return (size_t)3 * FFN_FACTOR * width * width;
}

static size_t block_bytes(uint32_t format, uint32_t width) {
    return format_bytes(format_get(format), block_weights(width));
}

static bool add_blank(struct rig *rig, uint32_t handle, struct weight_shape shape,
                      struct error *err) {
    bool ok = executor_add_weight(rig->executor, handle, &shape, err);
    for (uint32_t row = 0; ok && row < shape.n_rows; row += STRIP_LENGTH) {
        const struct weight_part part =
            strip_part(&shape, false, row, (uint32_t)min_size(shape.n_rows, STRIP_LENGTH));
        ok = executor_write_part(rig->executor, handle, &part, rig->zeros, err);
    }
    return ok;
}

static bool add_block(struct rig *rig, uint32_t block, struct error *err) {
    const uint32_t x = block * OPS_PER_BLOCK, gate = FIRST_MATRIX + 3 * block;
    rig->ops[x] =
        (struct op){.kind = OP_NORM, .inputs = {x}, .weights = {NORM_WEIGHT}, .norm.epsilon = 1};
    rig->ops[x + 1] =
        (struct op){.kind = OP_GATE, .inputs = {x + 1}, .weights = {gate, HANDLE_NONE, gate + 1}};
    rig->ops[x + 2] = (struct op){.kind = OP_MATMUL, .inputs = {x + 2}, .weights = {gate + 2}};
    rig->ops[x + 3] = (struct op){.kind = OP_ADD, .inputs = {x, x + 3}};
    const struct weight_shape up = {.kind = WEIGHT_MATRIX,
                                    .format = rig->format,
                                    .n_rows = FFN_FACTOR * rig->width,
                                    .n_cols = rig->width};
    const struct weight_shape down = {
        .kind = WEIGHT_MATRIX, .format = rig->format, .n_rows = up.n_cols, .n_cols = up.n_rows};
    return add_blank(rig, gate, up, err) && add_blank(rig, gate + 1, up, err) &&
           add_blank(rig, gate + 2, down, err);
}

static bool add_segment(struct rig *rig, uint32_t handle, uint32_t n_blocks, uint32_t n_rows,
                        struct error *err) {
    const struct segment segment = {
        .limits = {.n_rows = n_rows, .n_outputs = 1, .n_sequences = 1, .n_pages = 1},
        .outputs = {[PORT_RESIDUAL] = n_blocks * OPS_PER_BLOCK},
        .input_width = rig->width,
        .allows_prompt_kernels = !format_is_quantised(format_get(rig->format)),
        .n_ops = n_blocks * OPS_PER_BLOCK,
        .ops = rig->ops};
    return executor_add_segment(rig->executor, handle, &segment, err);
}

/* The mean time of a step, so that whatever else uses the device counts. The first is left out
 * unless it is long. */
static bool time_steps(struct rig *rig, uint32_t segment, uint32_t n_rows, double timing_s,
                       double *seconds, struct error *err) {
    static const struct step_row rows[GPU_PROMPT_ROWS];
    const struct step step = {
        .rows = rows, .n_rows = n_rows, .changes = &(struct page_change){0}, .n_changes = 1};
    double start = clock_seconds();
    for (unsigned n_timed = 0;; n_timed++) {
        struct step_result result;
        if (!executor_run(rig->executor, segment, &step, rig->zeros, (size_t)n_rows * rig->width,
                          &result, err))
            return false;
        const double elapsed = clock_seconds() - start;
        *seconds = elapsed / (n_timed ? n_timed : 1);
        if (n_timed ? elapsed > timing_s : elapsed > 2 * LONGEST_TIMING_S)
            return true;
        start += n_timed ? 0 : elapsed;
    }
}

/* Keeps the better of this timing and any before it. */
static bool time_prompt(struct rig *rig, struct speed *speed, struct error *err) {
    double seconds;
    if (!time_steps(rig, ONE_BLOCK, rig->n_prompt_rows, rig->timing_s, &seconds, err))
        return false;
    const double n_multiplies = rig->n_prompt_rows * (double)block_weights(rig->width);
    speed->multiplies_per_s = fmax(speed->multiplies_per_s, n_multiplies / seconds);
    return true;
}

/* A core that was idle can take a few tenths of a second to reach its pace, so what is timed first
 * is also timed last. */
static bool run_trial(struct rig *rig, struct speed *speed, struct error *err) {
    const double bytes = (double)block_bytes(rig->format, rig->width);
    const double n_weights = (double)block_weights(rig->width);
    double seconds;
    if (!add_blank(
            rig, NORM_WEIGHT,
            (struct weight_shape){
                .kind = WEIGHT_VECTOR, .format = FORMAT_F32, .n_rows = 1, .n_cols = rig->width},
            err) ||
        !add_block(rig, 0, err) || !add_segment(rig, ONE_BLOCK, 1, rig->n_prompt_rows, err) ||
        !time_steps(rig, ONE_BLOCK, 1, SHORTEST_TIMING_S, &seconds, err))
        return false;
    if (bytes / seconds < SLOW_BYTES_PER_S && /* or it was only held up */
        !time_steps(rig, ONE_BLOCK, 1, LONGEST_TIMING_S, &seconds, err))
        return false;
    *speed = (struct speed){.read_bytes_per_s = bytes / seconds,
                            .multiplies_per_s = n_weights / seconds,
                            .contention = 0};
    if (speed->read_bytes_per_s < SLOW_BYTES_PER_S)
        return true;
    speed->multiplies_per_s = 0;
    if (!time_prompt(rig, speed, err))
        return false;
    for (uint32_t block = 1; block < rig->n_blocks; block++)
        if (!add_block(rig, block, err))
            return false;
    if (!add_segment(rig, ALL_BLOCKS, rig->n_blocks, 1, err))
        return false;
    const double started_at = clock_seconds(), had_s = clock_thread_seconds();
    if (!time_steps(rig, ALL_BLOCKS, 1, rig->timing_s, &seconds, err))
        return false;
    const double lost = 1 - (clock_thread_seconds() - had_s) / (clock_seconds() - started_at);
    speed->contention = rig->is_cpu && lost > LEAST_CONTENTION ? lost : 0;
    speed->read_bytes_per_s = rig->n_blocks * bytes / seconds;
    return time_prompt(rig, speed, err);
}

/* The values of a block, and a rounded copy, are about eight times as wide as its input. */
static size_t work_bytes(const struct rig *rig) {
    return (size_t)12 * rig->n_prompt_rows * rig->width * sizeof(float) + (1 << 19);
}

static bool size_rig(struct rig *rig, const struct backend *backend,
                     const struct memory_budget *budget, uint64_t model_bytes) {
    const bool is_cpu = rig->is_cpu = backend_info_is_cpu(&backend->info);
    uint64_t room = budget->limit_bytes - min_size(budget->used_bytes, budget->limit_bytes);
    if (backend->ops->available_bytes)
        room = min_size(room, backend->ops->available_bytes(backend));
    const uint64_t bytes =
        min_size(min_size(model_bytes, is_cpu ? CPU_BYTES : GPU_BYTES), room / 2);
    rig->width = FULL_WIDTH;
    while (rig->width > MIN_WIDTH && 4 * block_bytes(rig->format, rig->width) > bytes)
        rig->width /= 2;
    const size_t each = block_bytes(rig->format, rig->width);
    rig->n_blocks = (uint32_t)min_size(max_size(bytes / each, 1), MAX_BLOCKS);
    rig->n_prompt_rows = is_cpu || rig->width < FULL_WIDTH ? CPU_PROMPT_ROWS : GPU_PROMPT_ROWS;
    rig->timing_s = fmax(LONGEST_TIMING_S * fmin((double)bytes / CPU_BYTES, 1), SHORTEST_TIMING_S);
    return rig->n_blocks * each + work_bytes(rig) <= room;
}

bool speed_measure(struct backend *backend, struct memory_budget *budget, uint32_t max_threads,
                   const struct speed_trial *trial, struct speed *speed, struct error *err) {
    *speed = (struct speed){0};
    if (!weight_shape_check(
            &(struct weight_shape){
                .kind = WEIGHT_MATRIX, .format = trial->format, .n_rows = 1, .n_cols = MIN_WIDTH},
            err))
        return false;
    struct rig rig = {.format = trial->format};
    if (!size_rig(&rig, backend, budget, trial->model_bytes))
        return true;
    rig.zeros = calloc((size_t)STRIP_LENGTH * FFN_FACTOR * rig.width, sizeof(float));
    rig.executor = executor_new(backend, budget, max_threads, err);
    const bool ok = rig.executor && (rig.zeros ? run_trial(&rig, speed, err) : fail_no_memory(err));
    executor_free(rig.executor);
    free(rig.zeros);
    return ok || fail_within(err, "measuring its speed");
}
