/* OP_ROW_ATTENTION. What a row sees is a list of cached rows, which is cut into spans from its
 * start. A task is one row and the query heads of one KV head. When those are too few to keep the
 * threads busy, it is a batch of those heads, and perhaps only one span. A second job then merges
 * the spans. Where there are many rows with few heads, a task is a tile of rows instead, whose
 * heads go through the spans that they share together. */
#include <assert.h>

#include "engine/exec/cpu/row_cache.h"
#include "kernels/numbers.h"

enum { TASKS_PER_THREAD = 4, FULL_SPEED_HEADS = 64 };

struct scratch {
    struct row_scratch kernel;
    float partials[MAX_SHARING_HEADS * (MAX_HEAD_SIZE + GROUP_ROWS)];
    float latest[MAX_SHARING_HEADS * (MAX_HEAD_SIZE + GROUP_ROWS)]; /* those of one span */
};
static_assert(sizeof(struct scratch) <= CPU_SCRATCH_BYTES, "a span fits a thread's scratch");

struct attention_job {
    const struct cpu_program *program;
    const struct op *op;
    const struct cpu_state *keys, *values, *rotary, *pooled; /* the last two are optional */
    const float *sinks;                                      /* optional */
    struct row_attention attention;
    struct cpu_value out;
    size_t n_kv_heads;
    size_t batch_heads, n_batches; /* of each KV head */
    size_t tile_rows;
    size_t most_spans; /* of any row */
};

/* A row's list: first some consecutive positions, then rows that lie in blocks. */
struct sight {
    size_t sequence;
    size_t first_position, n_positions;
    size_t block, n_rows; /* the rows of each block, and of the whole list */
    const float *blocks;  /* their numbers, or NULL for the first ones */
};

/* A selection may have come over the wire, so it ends at the first number that is out of range. */
static size_t count_selected(const float *numbers, size_t width, size_t n_finished) {
    size_t count = 0;
    while (count < width && numbers[count] >= 0 && (double)numbers[count] < (double)n_finished)
        count++;
    return count;
}

static struct sight sight_of(const struct attention_job *job, size_t index) {
    const struct step_row row = job->program->step.step->rows[index];
    const size_t end = (size_t)row.position + 1, window = job->op->row_attention.window;
    struct sight sight = {.sequence = row.sequence,
                          .first_position = window && end > window ? end - window : 0,
                          .block = 1,
                          .blocks =
                              cpu_input_row(job->program, job->op, ATTENTION_SELECTION, index)};
    size_t n_blocks = job->pooled ? end / job->pooled->shape.ratio : 0;
    if (sight.blocks && !job->pooled) {
        sight.block = job->op->row_attention.block;
        n_blocks = end / sight.block;
        sight.first_position = n_blocks * sight.block;
    }
    if (sight.blocks)
        n_blocks = count_selected(
            sight.blocks, cpu_value(job->program, job->op->inputs[ATTENTION_SELECTION]).width,
            n_blocks);
    sight.n_positions = end - sight.first_position;
    sight.n_rows = sight.n_positions + n_blocks * sight.block;
    return sight;
}

/* Some query heads of one KV head, in one row. */
struct batch {
    size_t row, kv_head, first_head;
    struct row_attention attention;
    struct sight sight;
};

static struct batch batch_of(const struct attention_job *job, size_t index) {
    const size_t n_heads = job->attention.plain.n_heads;
    const size_t first = index % job->n_batches * job->batch_heads;
    struct batch batch = {.row = index / job->n_batches % job->out.n_rows,
                          .kv_head = index / job->n_batches / job->out.n_rows,
                          .attention = job->attention};
    batch.first_head = batch.kv_head * n_heads + first;
    batch.attention.plain.n_heads = min_size(job->batch_heads, n_heads - first);
    batch.sight = sight_of(job, batch.row);
    return batch;
}

/* Where one cache has rows [first, end) of the batch's list. */
static void list_rows(const struct attention_job *job, const struct batch *batch,
                      const struct cpu_state *cache, size_t first, size_t end, const void **out) {
    const struct sight *sight = &batch->sight;
    if (first < sight->n_positions) {
        const struct row_run run = {.first = sight->first_position + first,
                                    .count = min_size(end, sight->n_positions) - first};
        cpu_list_rows(job->program, cache, sight->sequence, batch->kv_head, run, out);
        out += run.count;
        first += run.count;
    }
    if (first == end)
        return;
    size_t block = (first - sight->n_positions) / sight->block;
    for (size_t passed = (first - sight->n_positions) % sight->block; first < end; passed = 0) {
        struct row_run run = {.first = block, .count = end - first};
        if (sight->blocks)
            run = (struct row_run){.first = (size_t)sight->blocks[block++] * sight->block + passed,
                                   .count = min_size(sight->block - passed, end - first)};
        cpu_list_rows(job->program, job->pooled ? job->pooled : cache, sight->sequence,
                      batch->kv_head, run, out);
        out += run.count;
        first += run.count;
    }
}

static void take_queries(const struct attention_job *job, const struct batch *batch,
                         struct scratch *scratch) {
    const struct row_attention *a = &batch->attention;
    const float *plain = cpu_input_row(job->program, job->op, ATTENTION_QUERIES, batch->row);
    const float *rotary =
        cpu_input_row(job->program, job->op, ATTENTION_ROTARY_QUERIES, batch->row);
    row_take_queries(a, plain + batch->first_head * a->plain.page.keys.size,
                     rotary ? rotary + batch->first_head * a->rotary.size : NULL, &scratch->kernel);
}

static size_t count_spans(const struct sight *sight) {
    return divide_up(sight->n_rows, ROW_SPAN);
}

static void attend(const struct attention_job *job, const struct batch *batch, size_t span,
                   struct scratch *scratch, float *partials) {
    const size_t first = span * ROW_SPAN;
    const size_t end = min_size(first + ROW_SPAN + ROW_CHUNK, batch->sight.n_rows);
    struct row_list list;
    list.n_rows = min_size(ROW_SPAN, end - first);
    list.n_ahead = end - first - list.n_rows;
    list_rows(job, batch, job->keys, first, end, list.parts[ROW_KEYS]);
    if (job->rotary)
        list_rows(job, batch, job->rotary, first, end, list.parts[ROW_ROTARY]);
    if (job->values == job->keys)
        memcpy(list.parts[ROW_VALUES], list.parts[ROW_KEYS], (end - first) * sizeof(void *));
    else
        list_rows(job, batch, job->values, first, end, list.parts[ROW_VALUES]);
    row_attend(&batch->attention, &list, &scratch->kernel, partials);
}

/* `partial` is NULL for a row that sees nothing. */
static void finish(const struct attention_job *job, size_t row, size_t head, const float *partial) {
    const struct attention *a = &job->attention.plain;
    float *out = job->out.data + row * job->out.width + head * a->page.values.size;
    if (partial)
        attention_finish(a, partial, job->sinks ? job->sinks[head] : -INFINITY, out);
    else
        memset(out, 0, a->page.values.size * sizeof *out);
}

/* Carries `partials` on through those spans. */
static void attend_to_spans(const struct attention_job *job, const struct batch *batch,
                            size_t first, size_t end, struct scratch *scratch, float *partials) {
    const struct attention *a = &batch->attention.plain;
    const size_t stride = attention_partial_floats(a);
    if (first < end)
        take_queries(job, batch, scratch);
    for (size_t span = first; span < end; span++) {
        attend(job, batch, span, scratch, span > 0 ? scratch->latest : partials);
        for (size_t at = 0; span > 0 && at < a->n_heads * stride; at += stride)
            attention_merge(a, partials + at, scratch->latest + at);
    }
}

static void run_rest(const struct attention_job *job, size_t index, size_t first_span,
                     struct scratch *scratch, float *partials) {
    const struct batch batch = batch_of(job, index);
    const struct attention *a = &batch.attention.plain;
    attend_to_spans(job, &batch, first_span, count_spans(&batch.sight), scratch, partials);
    for (size_t i = 0; i < a->n_heads; i++)
        finish(job, batch.row, batch.first_head + i,
               batch.sight.n_rows ? partials + i * attention_partial_floats(a) : NULL);
}

static void run_batch(const void *job, size_t index, void *memory) {
    struct scratch *scratch = memory;
    run_rest(job, index, 0, scratch, scratch->partials);
}

/* The queries of a tile's rows lie end to end, as those of one row with more heads would. */
static void run_tile(const void *context, size_t index, void *memory) {
    const struct attention_job *job = context;
    struct scratch *scratch = memory;
    const struct attention *a = &job->attention.plain;
    const size_t first = index * job->tile_rows;
    const size_t n_rows = min_size(job->tile_rows, job->out.n_rows - first);
    struct batch all = batch_of(job, first);
    size_t n_shared = SIZE_MAX;
    for (size_t i = 0; i < n_rows; i++) {
        const struct sight sight = sight_of(job, first + i);
        n_shared =
            sight.sequence == all.sight.sequence ? min_size(n_shared, sight.n_rows / ROW_SPAN) : 0;
    }
    all.attention.plain.n_heads *= n_rows;
    attend_to_spans(job, &all, 0, n_shared, scratch, scratch->partials);
    for (size_t i = 0; i < n_rows; i++)
        run_rest(job, first + i, n_shared, scratch,
                 scratch->partials + i * a->n_heads * attention_partial_floats(a));
}

static size_t count_heads(const struct attention_job *job) {
    return job->n_kv_heads * job->attention.plain.n_heads;
}

static float *partial_at(const struct attention_job *job, size_t row, size_t span, size_t head) {
    return job->program->cpu->partials +
           ((row * job->most_spans + span) * count_heads(job) + head) *
               attention_partial_floats(&job->attention.plain);
}

static void run_one_span(const void *context, size_t index, void *scratch) {
    const struct attention_job *job = context;
    const struct batch batch = batch_of(job, index / job->most_spans);
    const size_t span = index % job->most_spans;
    if (span >= count_spans(&batch.sight))
        return;
    take_queries(job, &batch, scratch);
    attend(job, &batch, span, scratch, partial_at(job, batch.row, span, batch.first_head));
}

/* A task is a group of heads in one row. */
static void merge_spans(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct attention_job *job = context;
    const size_t n_groups = divide_up(count_heads(job), GROUP_ROWS);
    const size_t row = index / n_groups, first = index % n_groups * GROUP_ROWS;
    const size_t end = min_size(first + GROUP_ROWS, count_heads(job));
    const struct sight sight = sight_of(job, row);
    for (size_t span = 1; span < count_spans(&sight); span++)
        for (size_t head = first; head < end; head++)
            attention_merge(&job->attention.plain, partial_at(job, row, 0, head),
                            partial_at(job, row, span, head));
    for (size_t head = first; head < end; head++)
        finish(job, row, head, sight.n_rows ? partial_at(job, row, 0, head) : NULL);
}

static size_t count_batches(const struct attention_job *job) {
    return job->out.n_rows * job->n_kv_heads * job->n_batches;
}

static bool has_few_tasks(const struct attention_job *job) {
    const size_t n_threads = job->program->n_threads;
    return n_threads > 1 && count_batches(job) * job->most_spans < TASKS_PER_THREAD * n_threads;
}

static void shrink_batches(struct attention_job *job, size_t fewest_heads) {
    while (has_few_tasks(job) && job->batch_heads > fewest_heads) {
        job->batch_heads = round_up(divide_up(job->batch_heads, 2), GROUP_ROWS);
        job->n_batches = divide_up(job->attention.plain.n_heads, job->batch_heads);
    }
}

/* Cuts the work in the ways that cost least first. */
static void plan_tasks(struct attention_job *job) {
    job->batch_heads = job->attention.plain.n_heads;
    job->n_batches = job->most_spans = 1;
    if (job->n_kv_heads == 1 && !job->op->row_attention.window && !job->pooled &&
        !job->op->inputs[ATTENTION_SELECTION])
        job->tile_rows = min_size(MAX_SHARING_HEADS / job->batch_heads,
                                  job->out.n_rows / TASKS_PER_THREAD / job->program->n_threads);
    shrink_batches(job, FULL_SPEED_HEADS);
    if (!has_few_tasks(job))
        return;
    for (size_t row = 0; row < job->out.n_rows; row++) {
        const struct sight sight = sight_of(job, row);
        job->most_spans = max_size(job->most_spans, count_spans(&sight));
    }
    if (job->out.n_rows * job->most_spans * count_heads(job) >
        CPU_PARTIALS_FLOATS / attention_partial_floats(&job->attention.plain))
        job->most_spans = 1;
    shrink_batches(job, GROUP_ROWS);
}

uint32_t cpu_run_row_attention(struct cpu_program *program, uint32_t index) {
    const struct op *op = &program->source.segment->ops[index];
    struct attention_job job = {.program = program,
                                .op = op,
                                .keys = cpu_cache_of(program, op->inputs[ATTENTION_KEYS]),
                                .values = cpu_cache_of(program, op->inputs[ATTENTION_VALUES]),
                                .rotary = cpu_cache_of(program, op->inputs[ATTENTION_ROTARY_KEYS]),
                                .pooled = cpu_cache_of(program, op->inputs[ATTENTION_POOLED]),
                                .sinks = cpu_vector(&program->source.bindings[index], 0),
                                .out = cpu_value(program, index + 1)};
    assert(job.keys && job.values);
    job.n_kv_heads = job.keys->shape.n_heads;
    job.attention = (struct row_attention){
        .plain = {.page = {.kernels = &program->cpu->kernels,
                           .keys = cpu_row_side(job.keys),
                           .values = cpu_row_side(job.values)},
                  .n_heads = job.out.width / job.n_kv_heads / job.values->shape.key_size,
                  .scale = op->row_attention.scale},
        .rotary = cpu_row_side(job.rotary)};
    plan_tasks(&job);
    if (job.most_spans > 1) {
        cpu_run_tasks(program, count_batches(&job) * job.most_spans, run_one_span, &job);
        cpu_run_tasks(program, job.out.n_rows * divide_up(count_heads(&job), GROUP_ROWS),
                      merge_spans, &job);
    } else if (job.tile_rows > 1) {
        cpu_run_tasks(program, divide_up(job.out.n_rows, job.tile_rows), run_tile, &job);
    } else {
        cpu_run_tasks(program, count_batches(&job), run_batch, &job);
    }
    return 1;
}
