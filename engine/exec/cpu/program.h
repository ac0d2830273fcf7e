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
    size_t row_bytes; /* if it holds plain rows */
};

/* Rows of one sequence, at consecutive positions in one span, whose windows start in one span. */
struct attention_tile {
    uint32_t first_row, n_rows;
    uint32_t first_span; /* how many spans the earlier tiles see, together */
    uint32_t n_visible;  /* to its first row, but for a window */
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

/* Where an optional input or vector is left out, these give NULL. */
static inline const float *cpu_input_row(const struct cpu_program *program, const struct op *op,
                                         size_t place, size_t row) {
    const struct cpu_value value = cpu_value(program, op->inputs[place]);
    return operation_reads(op, place) ? value.data + row * value.width : NULL;
}
static inline const float *cpu_vector(const struct op_binding *binding, size_t place) {
    const struct cpu_weight *weight = binding->weights[place];
    return weight ? weight->data : NULL;
}

/* The state of the operation that made a value; NULL for value 0. */
static inline const struct cpu_state *cpu_cache_of(const struct cpu_program *program,
                                                   uint32_t value) {
    return value ? program->source.bindings[value - 1].state : NULL;
}

/* One head's part of the page with a sequence's positions from index * PAGE_TOKENS on. */
static inline char *cpu_page(const struct cpu_program *program, const struct cpu_state *cache,
                             size_t sequence, size_t index, size_t head) {
    const struct segment_limits *limits = &program->source.segment->limits;
    const uint32_t page = cache->shape.kind == STATE_RING
                              ? ring_page(limits, sequence, index)
                              : program->step.pages[sequence * limits->n_pages + index];
    return cache->data + page * cache->block_bytes + head * cache->head_bytes;
}

static inline float *cpu_slot(const struct cpu_state *state, uint32_t slot) {
    return (float *)(state->data + slot * state->block_bytes);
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
void cpu_weight_fill(void *weight, const struct weight_part *part, const void *rows);
void cpu_weight_free(struct backend *backend, void *weight);
void *cpu_state_new(struct backend *backend, const struct state_shape *shape, struct error *err);
bool cpu_state_copy(struct backend *backend, const struct block_copy *copy, struct error *err);
void cpu_state_free(struct backend *backend, void *state);

/* program.c */
void *cpu_program_new(struct backend *backend, const struct program_source *source,
                      struct error *err);
bool cpu_program_run(struct backend *backend, void *program, const struct program_step *step,
                     uint32_t first_op, const float *input, struct step_result *result,
                     struct error *err);
void cpu_program_free(struct backend *backend, void *program);

/* Each of these runs operation `index` and perhaps some that follow, and returns how many. */
uint32_t cpu_run_products(struct cpu_program *program, uint32_t index);      /* products.c */
uint32_t cpu_run_attention(struct cpu_program *program, uint32_t index);     /* attention.c */
uint32_t cpu_run_experts(struct cpu_program *program, uint32_t index);       /* experts.c */
uint32_t cpu_run_convolve(struct cpu_program *program, uint32_t index);      /* recurrent.c */
uint32_t cpu_run_delta_net(struct cpu_program *program, uint32_t index);     /* recurrent.c */
uint32_t cpu_run_pool(struct cpu_program *program, uint32_t index);          /* pooling.c */
uint32_t cpu_run_by_rows(struct cpu_program *program, uint32_t index);       /* rows.c */
uint32_t cpu_run_store(struct cpu_program *program, uint32_t index);         /* row_cache.c */
uint32_t cpu_run_index(struct cpu_program *program, uint32_t index);         /* indexer.c */
uint32_t cpu_run_row_attention(struct cpu_program *program, uint32_t index); /* row_attention.c */

void cpu_prepare_turns(struct cpu_program *program);            /* positions.c */
void cpu_copy_pages(struct cpu_program *program);               /* attention.c */
struct step_result cpu_cut_logits(struct cpu_program *program); /* logits.c */
