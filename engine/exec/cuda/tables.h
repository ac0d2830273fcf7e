/* A step as the kernels read it: one block of memory, which crosses the bus in one copy. */
#pragma once

#include "engine/exec/backend.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/logits.h"
#include "kernels/cuda/recurrent.h"

/* Steps of one shape queue the same kernels with the same arguments. */
struct step_shape {
    uint32_t n_rows, n_outputs, n_runs, longest_run, n_chains;
};

struct step_tables {
    struct gpu_request *requests; /* for each output */
    struct gpu_run *runs;
    struct gpu_row *rows;
    struct gpu_chain *chains;
    struct gpu_link *links; /* for each row, if there are chains */
    uint32_t *picks;        /* each output's row */
    uint32_t *lists; /* the named ids, and then the page numbers of each sequence in the step */
};

/* Returns the size of the step's block. */
size_t tables_measure(const struct step *step, struct step_shape *shape);

struct step_tables tables_within(void *block, const struct step_shape *shape);

/* `tables` are in host memory. */
void tables_fill(const struct step_tables *tables, const struct program_step *step,
                 const struct program_source *source);
