/* What the parts of the CPU back end share. */
#pragma once

#include "engine/exec/backend.h"
#include "engine/exec/cpu/pool.h"
#include "kernels/kernels.h"

enum {
    CPU_SCRATCH_BYTES = 2 << 20,   /* of each thread */
    CPU_PARTIALS_FLOATS = 8 << 20, /* for attention that is split by spans */
};

struct cpu {
    struct backend backend;
    struct kernels kernels;
    struct cores *cores;
    struct pool *pool;
    float *partials;
    char *slab; /* address space that the next weights will take */
    size_t slab_bytes;
};

struct cpu_weight {
    const struct format *format;
    struct weight_shape shape;
    void *data; /* packed groups, or a vector's floats */
    size_t bytes;
};

struct cpu_state {
    struct state_shape shape;
    char *data; /* [page or slot][head] */
    size_t head_bytes, block_bytes;
};

/* Rows of one sequence, at consecutive positions in one span, whose windows start in one span. */
struct attention_tile {
    uint32_t first_row, n_rows;
    uint32_t first_span; /* how many spans the earlier tiles see, together */
};

/* A row's way to one of its experts. Places are rows in the order of their experts. */
struct route {
    uint32_t expert; /* counted from the first that is held here, with wrapping */
    uint32_t place;
    float weight;
};

struct expert_batch {
    uint32_t expert, first_place, n_places;
};

struct cpu_program {
    struct cpu *cpu;
    struct program_source source;
    uint32_t n_threads;
    struct program_step step; /* the one under way */

    float *arena;
    void *quantised[N_QUANTISED_INPUTS]; /* a product's input */
    void *pairs;                         /* the same, for a prompt kernel */
    float *turns;                        /* [rope][row][MAX_HEAD_SIZE] */
    struct attention_tile *tiles;
    struct route *routes;
    struct expert_batch *batches;
    char *routed[3]; /* a row for each place */
    float *output_values;
    int32_t *output_ids;
    void *memory; /* all of those */
    size_t memory_bytes;
};

struct cpu_value {
    float *data;
    size_t n_rows, width;
};

static inline struct cpu_value cpu_value(const struct cpu_program *program, uint32_t index) {
    const struct value_layout *value = &program->source.layout->values[index];
    const struct step *step = program->step.step;
    return (struct cpu_value){program->arena + value->offset,
                              value->is_picked ? step->n_outputs : step->n_rows, value->width};
}

static inline bool cpu_is_abandoned(const struct cpu_program *program) {
    return program->step.is_abandoned && *program->step.is_abandoned;
}

/* Once the step is abandoned, the tasks that remain are skipped. */
void cpu_run_tasks(const struct cpu_program *program, size_t n_tasks, pool_task *task,
                   const void *job);

/* Rows that together are worth handing to another thread. */
static inline size_t cpu_rows_per_task(size_t width) {
    return 1 + 16384 / width;
}

/* memory.c */
void *cpu_weight_new(struct backend *backend, const struct weight_shape *shape, struct error *err);
bool cpu_weight_write(struct backend *backend, void *weight, const struct weight_part *part,
                      const void *rows, struct error *err);
void cpu_weight_free(struct backend *backend, void *weight);
void *cpu_state_new(struct backend *backend, const struct state_shape *shape, struct error *err);
void cpu_state_free(struct backend *backend, void *state);

/* program.c */
void *cpu_program_new(struct backend *backend, const struct program_source *source,
                      struct error *err);
bool cpu_program_run(struct backend *backend, void *program, const struct program_step *step,
                     uint32_t first_op, const float *input, struct step_result *result,
                     struct error *err);
void cpu_program_free(struct backend *backend, void *program);

/* Each of these runs operation `index` and perhaps some that follow, and returns how many. */
uint32_t cpu_run_products(struct cpu_program *program, uint32_t index);  /* products.c */
uint32_t cpu_run_attention(struct cpu_program *program, uint32_t index); /* attention.c */
uint32_t cpu_run_experts(struct cpu_program *program, uint32_t index);   /* experts.c */
uint32_t cpu_run_convolve(struct cpu_program *program, uint32_t index);  /* recurrent.c */
uint32_t cpu_run_delta_net(struct cpu_program *program, uint32_t index); /* recurrent.c */
uint32_t cpu_run_by_rows(struct cpu_program *program, uint32_t index);   /* rows.c */

void cpu_prepare_turns(struct cpu_program *program);            /* rows.c */
void cpu_copy_pages(struct cpu_program *program);               /* attention.c */
struct step_result cpu_cut_logits(struct cpu_program *program); /* logits.c */
