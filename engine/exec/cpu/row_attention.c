/* OP_ROW_ATTENTION. What a row sees is a list of cached rows, which is cut into spans from its
 * start. A task is one row and one KV head; when those are too few to keep the threads busy, it is
 * one span of that, and a second job merges the spans. */
#include <assert.h>

#include "engine/exec/cpu/row_cache.h"
#include "kernels/numbers.h"

enum { TASKS_PER_THREAD = 4 };

struct scratch {
    struct row_scratch kernel;
    float partials[2][MAX_SHARING_HEADS * (MAX_HEAD_SIZE + GROUP_ROWS)];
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
    size_t most_spans;  /* of any row */
    size_t span_floats; /* the partial results of one KV head */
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

static struct row_places places_of(const struct attention_job *job, const struct sight *sight,
                                   size_t head, size_t index) {
    const struct cpu_program *program = job->program;
    size_t number = sight->first_position + index;
    if (index >= sight->n_positions) {
        number = index - sight->n_positions;
        if (sight->blocks)
            number =
                (size_t)sight->blocks[number / sight->block] * sight->block + number % sight->block;
        if (job->pooled) {
            const void *row = cpu_cached_row(program, job->pooled, sight->sequence, number, head);
            return (struct row_places){.key = row, .value = row};
        }
    }
    return (struct row_places){
        .key = cpu_cached_row(program, job->keys, sight->sequence, number, head),
        .rotary = job->rotary ? cpu_cached_row(program, job->rotary, sight->sequence, number, head)
                              : NULL,
        .value = cpu_cached_row(program, job->values, sight->sequence, number, head)};
}

static void take_queries(const struct attention_job *job, size_t row, size_t head,
                         struct scratch *scratch) {
    const struct row_attention *a = &job->attention;
    const size_t first = head * a->plain.n_heads;
    const float *rotary = cpu_input_row(job->program, job->op, ATTENTION_ROTARY_QUERIES, row);
    row_take_queries(a,
                     cpu_input_row(job->program, job->op, ATTENTION_QUERIES, row) +
                         first * a->plain.page.keys.size,
                     rotary ? rotary + first * a->rotary.size : NULL, &scratch->kernel);
}

static size_t count_spans(const struct sight *sight) {
    return divide_up(sight->n_rows, SPAN_TOKENS);
}

static void attend(const struct attention_job *job, const struct sight *sight, size_t head,
                   size_t span, struct scratch *scratch, float *partials) {
    const size_t first = span * SPAN_TOKENS, n = min_size(SPAN_TOKENS, sight->n_rows - first);
    struct row_places places[SPAN_TOKENS];
    for (size_t i = 0; i < n; i++)
        places[i] = places_of(job, sight, head, first + i);
    row_attend(&job->attention, places, n, &scratch->kernel, partials);
}

static void merge(const struct attention_job *job, float *partials, const float *next) {
    const struct attention *a = &job->attention.plain;
    for (size_t at = 0; at < job->span_floats; at += attention_partial_floats(a))
        attention_merge(a, partials + at, next + at);
}

/* `partials` is NULL for a row that sees nothing. */
static void finish(const struct attention_job *job, size_t row, size_t head,
                   const float *partials) {
    const struct attention *a = &job->attention.plain;
    const size_t size = a->page.values.size;
    for (size_t i = 0; i < a->n_heads; i++) {
        const size_t own = head * a->n_heads + i;
        float *out = job->out.data + row * job->out.width + own * size;
        if (partials)
            attention_finish(a, partials + i * attention_partial_floats(a),
                             job->sinks ? job->sinks[own] : -INFINITY, out);
        else
            memset(out, 0, size * sizeof *out);
    }
}

static void run_whole_row(const void *context, size_t index, void *memory) {
    const struct attention_job *job = context;
    struct scratch *scratch = memory;
    const size_t row = index / job->n_kv_heads, head = index % job->n_kv_heads;
    const struct sight sight = sight_of(job, row);
    take_queries(job, row, head, scratch);
    for (size_t span = 0; span < count_spans(&sight); span++) {
        attend(job, &sight, head, span, scratch, scratch->partials[span > 0]);
        if (span > 0)
            merge(job, scratch->partials[0], scratch->partials[1]);
    }
    finish(job, row, head, sight.n_rows ? scratch->partials[0] : NULL);
}

static void run_one_span(const void *context, size_t index, void *scratch) {
    const struct attention_job *job = context;
    const size_t span = index % job->most_spans, row = index / job->most_spans / job->n_kv_heads;
    const size_t head = index / job->most_spans % job->n_kv_heads;
    const struct sight sight = sight_of(job, row);
    if (span >= count_spans(&sight))
        return;
    take_queries(job, row, head, scratch);
    attend(job, &sight, head, span, scratch,
           job->program->cpu->partials + index * job->span_floats);
}

static void merge_spans(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct attention_job *job = context;
    const struct sight sight = sight_of(job, index / job->n_kv_heads);
    float *partials = job->program->cpu->partials + index * job->most_spans * job->span_floats;
    for (size_t span = 1; span < count_spans(&sight); span++)
        merge(job, partials, partials + span * job->span_floats);
    finish(job, index / job->n_kv_heads, index % job->n_kv_heads, sight.n_rows ? partials : NULL);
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
    job.n_kv_heads = job.keys->shape.n_heads;
    job.attention = (struct row_attention){
        .plain = {.page = {.kernels = &program->cpu->kernels,
                           .keys = cpu_row_side(job.keys),
                           .values = cpu_row_side(job.values)},
                  .n_heads = job.out.width / job.n_kv_heads / job.values->shape.key_size,
                  .scale = op->row_attention.scale},
        .rotary = cpu_row_side(job.rotary)};
    job.span_floats = job.attention.plain.n_heads * attention_partial_floats(&job.attention.plain);
    const size_t n_tasks = job.out.n_rows * job.n_kv_heads;
    const bool has_few_tasks =
        program->n_threads > 1 && n_tasks < (size_t)TASKS_PER_THREAD * program->n_threads;
    for (size_t row = 0; has_few_tasks && row < job.out.n_rows; row++) {
        const struct sight sight = sight_of(&job, row);
        job.most_spans = max_size(job.most_spans, count_spans(&sight));
    }
    if (job.most_spans > 1 && n_tasks * job.most_spans * job.span_floats <= CPU_PARTIALS_FLOATS) {
        cpu_run_tasks(program, n_tasks * job.most_spans, run_one_span, &job);
        cpu_run_tasks(program, n_tasks, merge_spans, &job);
    } else {
        cpu_run_tasks(program, n_tasks, run_whole_row, &job);
    }
    return 1;
}
