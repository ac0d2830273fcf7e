/* A rig builds one segment on the GPU and on the CPU at once, and compares their steps. Anything
 * that either refuses ends the program. */
#pragma once

#include "engine/exec/executor.h"

enum side { GPU, CPU, N_SIDES };

/* The back ends, and how the checks have gone. Without a CPU, rigs only run. */
struct bench {
    struct backend *backends[N_SIDES];
    bool is_brief; /* smaller shapes, for an emulation or a sanitizer */
    uint32_t n_checks, n_failures;
    double worst_error; /* as a share of its tolerance, since this was last cleared */
};

bool bench_has_format(const struct bench *bench, uint32_t format);

enum { RIG_MAX_OPS = 2048, RIG_MAX_ROWS = 512, RIG_MAX_OUTPUTS = 64 };

struct rig {
    struct bench *bench;
    char name[128];
    uint64_t seed, weight_bytes; /* the latter are those that a row reads */
    struct memory_budget budget;
    struct executor *executors[N_SIDES];
    struct segment segment;
    struct op ops[RIG_MAX_OPS];
    uint32_t n_weights, n_caches;
    bool is_built;

    /* The next step. Pages are handed out from the end of the pool. The first step's port is
     * the last value. */
    struct step step;
    struct step_row rows[RIG_MAX_ROWS];
    struct step_output outputs[RIG_MAX_OUTPUTS];
    struct page_change changes[RIG_MAX_ROWS];
    struct page_copy copies[RIG_MAX_ROWS];
    struct state_run runs[RIG_MAX_ROWS];
    uint32_t slots[RIG_MAX_OUTPUTS], n_runs_made[RIG_MAX_OUTPUTS];
    uint32_t lengths[RIG_MAX_OUTPUTS], n_pages_used;
    uint32_t pages[RIG_MAX_OUTPUTS][RIG_MAX_ROWS];
    float *input; /* RIG_MAX_ROWS of the input's width, random at first */

    struct step_result results[N_SIDES];
};

struct rig *rig_new(struct bench *bench, uint32_t input_width, uint32_t n_pages, const char *name,
                    ...) PRINTF_LIKE(4);
void rig_free(struct rig *rig);

/* These return handles. A matrix keeps its input's magnitude, roughly. A cache is of rings if the
 * segment's limits have any. */
uint32_t rig_matrix(struct rig *rig, uint32_t format, uint32_t n_rows, uint32_t n_cols);
uint32_t rig_vector(struct rig *rig, uint32_t length);
uint32_t rig_rates(struct rig *rig, uint32_t length); /* a vector below zero */
uint32_t rig_cache(struct rig *rig, uint32_t format, uint32_t n_kv_heads, uint32_t head_size);
uint32_t rig_slots(struct rig *rig, uint32_t n_heads, uint32_t key_size, uint32_t value_size);
uint32_t rig_rope(struct rig *rig, uint32_t pairing, uint32_t head_size, uint32_t n_pairs);

/* Returns the operation's value. */
uint32_t rig_op(struct rig *rig, struct op op);
#define RIG_OP(rig, op_kind, ...) rig_op(rig, (struct op){.kind = (op_kind), __VA_ARGS__})

/* These add to the next step. With slots, each call is a run, and a sequence has at most two in a
 * step. The output is of the latest row. */
void rig_rows(struct rig *rig, uint32_t sequence, uint32_t n_rows);
void rig_output(struct rig *rig, uint32_t k, uint32_t n_named_ids);
/* `to` becomes `from`: it shares the whole pages, and gets copies of the last and of a ring.
 * It reads the same slot, so it must have rows in the next step. */
void rig_fork(struct rig *rig, uint32_t from, uint32_t to);

/* Each side exports a sequence's blocks of a state, and imports the other's. Then both must give
 * back what they were given. */
void rig_swap(struct rig *rig, uint32_t state, enum state_kind kind, uint32_t sequence);

/* Empties every sequence. The pages keep what they hold, and are handed out again. */
void rig_forget(struct rig *rig);

/* Runs the step into `results`, as if a second device's partial sums were all zero. */
void rig_run(struct rig *rig);

/* Runs it, and expects each row of the GPU's result within `tolerance` of the CPU's, as the length
 * of their difference over the latter's. Then draws new input. */
void rig_compare(struct rig *rig, uint32_t width, double tolerance);

void rig_expect(struct rig *rig, bool holds, const char *format, ...) PRINTF_LIKE(3);

/* Ends the program unless `holds`. */
void require(bool holds, const char *context, const struct error *err);
void *allocate(size_t bytes);
