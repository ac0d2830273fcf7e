/* OP_ATTENTION, and its shared and lent kinds. A task is one tile of rows and one KV head; when
 * those are too few to keep the threads busy, it is one span of that, and a second job merges the
 * spans. */
#include "kernels/attention.h"

#include <assert.h>
#include <string.h>

#include "engine/exec/cpu/program.h"
#include "kernels/numbers.h"

enum {
    TILE_QUERIES = 72,
    MAX_TILE_ROWS = 16,
    MAX_QUERIES = MAX_SHARING_HEADS,
    TASKS_PER_THREAD = 4,
    STORES_PER_TASK = 32, /* of one head's key and value, which mostly wait for memory */
};

struct scratch {
    float queries[MAX_QUERIES * MAX_HEAD_SIZE];
    float scores[MAX_QUERIES * SPAN_TOKENS];
    float widened[KV_PAGE_TOKENS * MAX_HEAD_SIZE];
    float partials[2][MAX_QUERIES * (MAX_HEAD_SIZE + GROUP_ROWS)];
};
static_assert(sizeof(struct scratch) <= CPU_SCRATCH_BYTES, "a tile fits a thread's scratch");

struct attention_job {
    const struct cpu_program *program;
    const struct cpu_state *cache;
    const struct cpu_weight *sinks; /* optional */
    struct attention attention;
    uint32_t audience;
    bool is_lent; /* a row's own position is not in the cache */
    struct cpu_value queries, keys, values, out;
    size_t n_tiles, n_spans; /* the spans of all tiles, for one KV head */
    size_t stored_heads;     /* by one task, for up to GROUP_ROWS rows */
    size_t span_floats;      /* the partial results of the largest tile */
};

void cpu_copy_pages(struct cpu_program *program) {
    const struct segment *segment = program->source.segment;
    const struct step *step = program->step.step;
    for (uint32_t op = 0; step->n_copies && op < segment->n_ops; op++) {
        const struct cpu_state *cache = program->source.bindings[op].state;
        for (uint32_t i = 0; cache && i < step->n_copies; i++) {
            const struct page_copy copy = step->copies[i];
            if (copy.kind == cache->shape.kind)
                memcpy(cache->data + copy.to * cache->block_bytes,
                       cache->data + copy.from * cache->block_bytes, cache->block_bytes);
        }
    }
}

static void *page_of(const struct attention_job *job, size_t sequence, size_t index, size_t head) {
    return cpu_page(job->program, job->cache, sequence, index, head);
}

static uint32_t last_seen(const struct attention_job *job, uint32_t position) {
    return position - (job->is_lent && position > 0);
}

static size_t n_passed_spans(const struct attention_job *job, uint32_t position) {
    return attention_n_passed(&job->attention, (size_t)last_seen(job, position) + 1) / SPAN_TOKENS;
}

static void store_rows(const void *context, size_t index, void *scratch) {
    const struct attention_job *job = context;
    const struct page_shape *page = &job->attention.page;
    const size_t n_groups = divide_up(job->keys.n_rows, GROUP_ROWS);
    const size_t first = index % n_groups * GROUP_ROWS;
    const size_t first_head = index / n_groups * job->stored_heads;
    const size_t end_head = min_size(first_head + job->stored_heads, job->cache->shape.n_heads);
    for (size_t head = first_head; head < end_head; head++)
        for (size_t i = first; i < min_size(first + GROUP_ROWS, job->keys.n_rows); i++) {
            const struct step_row row = job->program->step.step->rows[i];
            const size_t n_queries = job->attention.n_heads;
            const struct page_entry entry = {
                .key = job->keys.data + i * job->keys.width + head * page->keys.size,
                .value = job->values.data + i * job->values.width + head * page->values.size,
                .queries =
                    job->queries.data + i * job->queries.width + head * n_queries * page->keys.size,
                .n_queries = job->audience == AUDIENCE_LATER ? n_queries : 0};
            page_store(page, page_of(job, row.sequence, row.position / PAGE_TOKENS, head),
                       row.position % PAGE_TOKENS, &entry, scratch);
        }
}

static bool follows(const struct step_row *rows, size_t index) {
    return rows[index].sequence == rows->sequence && rows[index].position == rows->position + index;
}

static uint32_t count_visible(const struct attention_job *job, size_t row) {
    const struct step *step = job->program->step.step;
    uint32_t n_own = 1;
    while (job->audience == AUDIENCE_ALL && row + n_own < step->n_rows &&
           follows(step->rows + row, n_own))
        n_own++;
    return last_seen(job, step->rows[row].position) + n_own;
}

/* Ends the list with a tile of no rows. */
static void cut_into_tiles(struct attention_job *job, struct attention_tile *tiles) {
    const struct step *step = job->program->step.step;
    const size_t max_rows =
        job->is_lent ? 1
                     : max_size(1, min_size(TILE_QUERIES / job->attention.n_heads, MAX_TILE_ROWS));
    for (uint32_t first = 0, n_rows; first < step->n_rows; first += n_rows) {
        const struct step_row *rows = step->rows + first;
        for (n_rows = 1; n_rows < max_rows && first + n_rows < step->n_rows; n_rows++)
            if (!follows(rows, n_rows) || rows[n_rows].position % SPAN_TOKENS == 0 ||
                n_passed_spans(job, rows[n_rows].position) != n_passed_spans(job, rows->position))
                break;
        const uint32_t n_visible = count_visible(job, first);
        tiles[job->n_tiles++] = (struct attention_tile){.first_row = first,
                                                        .n_rows = n_rows,
                                                        .first_span = (uint32_t)job->n_spans,
                                                        .n_visible = n_visible};
        job->n_spans += divide_up(n_visible, SPAN_TOKENS) - n_passed_spans(job, rows->position);
        job->span_floats =
            max_size(job->span_floats,
                     n_rows * job->attention.n_heads * attention_partial_floats(&job->attention));
    }
    tiles[job->n_tiles] =
        (struct attention_tile){.first_row = step->n_rows, .first_span = (uint32_t)job->n_spans};
}

static void gather_queries(const struct attention_job *job, const struct attention_tile *tile,
                           size_t head, struct scratch *scratch) {
    const struct page_side *keys = &job->attention.page.keys;
    const size_t n = job->attention.n_heads * keys->size;
    for (size_t i = 0; i < tile->n_rows; i++)
        memcpy(scratch->queries + i * n,
               job->queries.data + (tile->first_row + i) * job->queries.width + head * n,
               n * sizeof(float));
    for (size_t at = 0; at < tile->n_rows * n; at += keys->size)
        page_change_basis(keys, scratch->queries + at);
}

/* `span_index` counts the spans that the tile sees. */
static void attend(const struct attention_job *job, const struct attention_tile *tile, size_t head,
                   size_t span_index, struct scratch *scratch, float *partials) {
    const struct step_row row = job->program->step.step->rows[tile->first_row];
    span_index += n_passed_spans(job, row.position);
    /* Rows that all see the same are as one row with more heads. */
    struct attention attention = job->attention;
    attention.n_heads *= job->audience == AUDIENCE_ALL ? tile->n_rows : 1;
    struct attention_span span = {
        .queries = scratch->queries,
        .n_rows = job->audience == AUDIENCE_ALL ? 1 : tile->n_rows,
        .n_visible = tile->n_visible - span_index * SPAN_TOKENS,
        .scores = scratch->scores,
        .widened = scratch->widened,
        .partials = partials,
    };
    for (size_t i = 0; i < SPAN_PAGES && i * PAGE_TOKENS < span.n_visible + span.n_rows - 1; i++)
        span.pages[i] = page_of(job, row.sequence, span_index * SPAN_PAGES + i, head);
    if (span.n_visible > SPAN_TOKENS)
        span.next_page = page_of(job, row.sequence, (span_index + 1) * SPAN_PAGES, head);
    attention_run_span(&attention, &span);
}

static void merge(const struct attention_job *job, const struct attention_tile *tile,
                  float *partials, const float *next) {
    const size_t stride = attention_partial_floats(&job->attention);
    for (size_t query = 0; query < tile->n_rows * job->attention.n_heads; query++)
        attention_merge(&job->attention, partials + query * stride, next + query * stride);
}

static void finish(const struct attention_job *job, const struct attention_tile *tile, size_t head,
                   const float *partials) {
    const struct attention *a = &job->attention;
    for (size_t row = tile->first_row; row < tile->first_row + tile->n_rows; row++)
        for (size_t i = head * a->n_heads; i < (head + 1) * a->n_heads; i++) {
            attention_finish(a, partials,
                             job->sinks ? ((const float *)job->sinks->data)[i] : -INFINITY,
                             job->out.data + row * job->out.width + i * a->page.values.size);
            partials += attention_partial_floats(a);
        }
}

static void run_whole_tile(const void *context, size_t index, void *memory) {
    const struct attention_job *job = context;
    const struct attention_tile *tile = &job->program->tiles[index % job->n_tiles];
    const size_t head = index / job->n_tiles;
    struct scratch *scratch = memory;
    gather_queries(job, tile, head, scratch);
    attend(job, tile, head, 0, scratch, scratch->partials[0]);
    for (size_t span = 1; span < tile[1].first_span - tile->first_span; span++) {
        attend(job, tile, head, span, scratch, scratch->partials[1]);
        merge(job, tile, scratch->partials[0], scratch->partials[1]);
    }
    finish(job, tile, head, scratch->partials[0]);
}

static void run_one_span(const void *context, size_t index, void *scratch) {
    const struct attention_job *job = context;
    const size_t head = index / job->n_spans, span = index % job->n_spans;
    const struct attention_tile *tile = job->program->tiles;
    while (tile[1].first_span <= span)
        tile++;
    gather_queries(job, tile, head, scratch);
    attend(job, tile, head, span - tile->first_span, scratch,
           job->program->cpu->partials + index * job->span_floats);
}

static void merge_spans(const void *context, size_t index, void *scratch) {
    (void)scratch;
    const struct attention_job *job = context;
    const struct attention_tile *tile = &job->program->tiles[index % job->n_tiles];
    const size_t head = index / job->n_tiles;
    float *partials =
        job->program->cpu->partials + (head * job->n_spans + tile->first_span) * job->span_floats;
    for (size_t span = 1; span < tile[1].first_span - tile->first_span; span++)
        merge(job, tile, partials, partials + span * job->span_floats);
    finish(job, tile, head, partials);
}

static void store(struct attention_job *job, const struct op *op) {
    const size_t n_heads = job->cache->shape.n_heads, n_rows = job->queries.n_rows;
    job->keys = cpu_value(job->program, op->inputs[ATTENTION_KEYS]);
    job->values = cpu_value(job->program, op->inputs[ATTENTION_VALUES]);
    job->stored_heads = n_rows > GROUP_ROWS ? n_heads : divide_up(STORES_PER_TASK, n_rows);
    cpu_run_tasks(job->program,
                  divide_up(n_rows, GROUP_ROWS) * divide_up(n_heads, job->stored_heads), store_rows,
                  job);
}

uint32_t cpu_run_attention(struct cpu_program *program, uint32_t index) {
    const struct op *ops = program->source.segment->ops;
    const uint32_t owner =
        ops[index].kind == OP_SHARED_ATTENTION ? ops[index].inputs[1] - 1 : index;
    const struct op *op = &ops[owner];
    struct attention_job job = {
        .program = program,
        .cache = program->source.bindings[owner].state,
        .audience = op->attention.audience,
        .is_lent = op->kind == OP_LENT_ATTENTION,
        .sinks = program->source.bindings[index].weights[0],
        .queries = cpu_value(program, ops[index].inputs[ATTENTION_QUERIES]),
        .out = cpu_value(program, index + 1),
    };
    const struct state_shape *shape = &job.cache->shape;
    job.attention = (struct attention){
        .page = {.kernels = &program->cpu->kernels,
                 .keys = {.format = format_get(shape->formats.keys), .size = shape->key_size},
                 .values = {.format = format_get(shape->formats.values),
                            .size = shape->value_size}},
        .n_heads = job.queries.width / shape->n_heads / shape->key_size,
        .scale = op->attention.scale,
        .window = op->attention.window};
    const size_t n_heads = shape->n_heads;
    if (ops[index].kind == OP_ATTENTION)
        store(&job, op);
    cut_into_tiles(&job, program->tiles);
    const size_t n_tasks = n_heads * job.n_tiles;
    if (program->n_threads > 1 && n_tasks < (size_t)TASKS_PER_THREAD * program->n_threads &&
        job.n_spans > job.n_tiles &&
        n_heads * job.n_spans * job.span_floats <= CPU_PARTIALS_FLOATS) {
        cpu_run_tasks(program, n_heads * job.n_spans, run_one_span, &job);
        cpu_run_tasks(program, n_tasks, merge_spans, &job);
    } else {
        cpu_run_tasks(program, n_tasks, run_whole_tile, &job);
    }
    return 1;
}
