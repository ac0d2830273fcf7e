#include "engine/exec/cuda/tables.h"

#include <string.h>

#include "kernels/numbers.h"

_Static_assert((int)PAGE_TOKENS == GPU_PAGE_TOKENS && (int)STEP_MAX_TOP_K <= GPU_MAX_TOP_K &&
                   SLOT_NONE == GPU_NO_SLOT,
               "the kernels agree with the graph");

/* The rows from `first` on that are of its sequence, up to `limit` of them. */
static struct gpu_run find_run(const struct step *step, uint32_t first, uint32_t limit) {
    struct gpu_run run = {
        .first_row = first, .first_position = UINT32_MAX, .sequence = step->rows[first].sequence};
    for (const struct step_row *row = step->rows + first;
         run.n_rows < limit && first + run.n_rows < step->n_rows && row->sequence == run.sequence;
         row++, run.n_rows++) {
        run.first_position = min_size(run.first_position, row->position);
        run.last_position = max_size(run.last_position, row->position);
    }
    return run;
}

static uint32_t pages_of(const struct gpu_run *run) {
    return run->last_position / PAGE_TOKENS + 1;
}

static bool starts_chain(const struct step *step, uint32_t run) {
    return run == 0 || step->runs[run].from != step->runs[run - 1].to;
}

static uint32_t count_links(const struct step_shape *shape) {
    return shape->n_chains ? shape->n_rows : 0;
}

size_t tables_measure(const struct step *step, struct step_shape *shape) {
    *shape = (struct step_shape){.n_rows = step->n_rows, .n_outputs = step->n_outputs};
    size_t n_listed = step->n_named_ids;
    for (uint32_t row = 0; row < step->n_rows;) {
        const struct gpu_run stretch = find_run(step, row, MAX_STEP_ROWS);
        shape->n_runs += divide_up(stretch.n_rows, GPU_RUN_ROWS);
        shape->longest_run = max_size(shape->longest_run, min_size(stretch.n_rows, GPU_RUN_ROWS));
        n_listed += pages_of(&stretch);
        row += stretch.n_rows;
    }
    for (uint32_t run = 0; run < step->n_runs; run++)
        shape->n_chains += starts_chain(step, run);
    return shape->n_outputs * (sizeof(struct gpu_request) + sizeof(uint32_t)) +
           shape->n_runs * sizeof(struct gpu_run) + shape->n_rows * sizeof(struct gpu_row) +
           shape->n_chains * sizeof(struct gpu_chain) +
           count_links(shape) * sizeof(struct gpu_link) + n_listed * sizeof(uint32_t);
}

struct step_tables tables_within(void *block, const struct step_shape *shape) {
    struct step_tables tables = {.requests = block};
    tables.runs = (struct gpu_run *)(tables.requests + shape->n_outputs);
    tables.rows = (struct gpu_row *)(tables.runs + shape->n_runs);
    tables.chains = (struct gpu_chain *)(tables.rows + shape->n_rows);
    tables.links = (struct gpu_link *)(tables.chains + shape->n_chains);
    tables.picks = (uint32_t *)(tables.links + count_links(shape));
    tables.lists = tables.picks + shape->n_outputs;
    return tables;
}

static void fill_outputs(const struct step_tables *tables, const struct step *step,
                         uint32_t n_logits) {
    struct gpu_request next = {0};
    for (uint32_t i = 0; i < step->n_outputs; i++) {
        const struct step one = {.outputs = &step->outputs[i], .n_outputs = 1};
        next.k = one.outputs->k;
        next.n_named = one.outputs->n_named_ids;
        tables->requests[i] = next;
        tables->picks[i] = one.outputs->row;
        next.first_named += next.n_named;
        next.first_id += next.k;
        next.first_value += step_logits_size(&one, n_logits).n_values;
    }
    if (step->n_named_ids)
        memcpy(tables->lists, step->named_ids, step->n_named_ids * sizeof *step->named_ids);
}

static void fill_chains(const struct step_tables *tables, const struct step *step) {
    for (uint32_t i = 0, row = 0, n_chains = 0; i < step->n_runs; i++) {
        const struct state_run run = step->runs[i];
        if (starts_chain(step, i))
            tables->chains[n_chains++] = (struct gpu_chain){.first_row = row, .from = run.from};
        tables->chains[n_chains - 1].n_rows += run.n_rows;
        for (const uint32_t end = row + run.n_rows; row < end; row++)
            tables->links[row] =
                (struct gpu_link){n_chains - 1, row + 1 < end ? GPU_NO_SLOT : run.to};
    }
}

void tables_fill(const struct step_tables *tables, const struct program_step *step,
                 const struct program_source *source) {
    const struct step *batch = step->step;
    fill_outputs(tables, batch, source->layout->values[step->last_value].width);
    fill_chains(tables, batch);
    struct gpu_run *run = tables->runs;
    for (uint32_t first = 0, table = batch->n_named_ids; first < batch->n_rows;) {
        const struct gpu_run stretch = find_run(batch, first, MAX_STEP_ROWS);
        const size_t sequence = batch->rows[first].sequence;
        memcpy(tables->lists + table, step->pages + sequence * source->segment->limits.n_pages,
               pages_of(&stretch) * sizeof *step->pages);
        for (uint32_t row = first; row < first + stretch.n_rows; row++) {
            tables->rows[row] = (struct gpu_row){.position = batch->rows[row].position,
                                                 .sequence = stretch.sequence,
                                                 .table = table,
                                                 .is_long = batch->rows[row].is_long};
            if ((row - first) % GPU_RUN_ROWS == 0) {
                *run = find_run(batch, row, GPU_RUN_ROWS);
                run++->table = table;
            }
        }
        table += pages_of(&stretch);
        first += stretch.n_rows;
    }
}
