/* The operations that make each row by itself. rows.c runs them, and has most of them. */
#pragma once

#include "engine/exec/cpu/program.h"

struct rows_job;

typedef void row_function(const struct rows_job *job, size_t row, const float *x, float *out);

struct rows_job {
    const struct cpu_program *program;
    const struct op *op;
    const struct op_binding *binding;
    struct cpu_value x, out;
    row_function *run_row;
};

/* NULL if that input is optional, and left out. */
static inline const float *rows_input(const struct rows_job *job, size_t place, size_t row) {
    return cpu_input_row(job->program, job->op, place, row);
}

row_function rope_row, part_rope_row, temperature_row;     /* positions.c */
row_function stream_weights_row, collapse_row, expand_row; /* streams.c */
