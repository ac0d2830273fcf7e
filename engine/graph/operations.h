/* What is known of each kind of operation: its shape rule, its cost and what it needs. */
#pragma once

#include "engine/graph/shapes.h"

/* Checks operation `index` against the values before it, and gives the next its shape. */
MUST_CHECK bool operation_check(const struct segment *segment, uint32_t index,
                                const struct shape_source *shapes, struct value_layout *values,
                                struct error *err);

/* How many of an operation's words its kind's parameters take; all, for an unknown kind. The rest
 * of the union may hold anything. */
uint32_t operation_n_words(uint32_t kind);

/* These take a checked operation. `state` is its own, or NULL if it has none. */
uint32_t operation_n_inputs(const struct op *op);
bool operation_reads(const struct op *op, size_t place); /* not an input that is left out */
uint64_t operation_features(const struct op *op, const struct state_shape *state);

/* What a feature is called in a message. */
const char *feature_name(uint32_t feature);

/* Attention's work for each row and each position that it sees. */
struct reach {
    double multiplies, bytes; /* the first of floats */
    uint32_t most;            /* positions, or 0 for all */
};
enum { MAX_REACHES = 3 };

/* The work of some operations. `{0}` is none. */
struct op_cost {
    /* Of the weights that every row uses, and of experts. Multiplies are for each row. */
    uint64_t weight_bytes, expert_bytes;
    double multiplies, expert_multiplies; /* the second as if a row used every expert */
    uint32_t n_experts, n_used_experts;   /* that a router chooses from, and chooses */

    uint64_t block_bytes[STATE_KIND_COUNT]; /* of its states, for each page or slot */
    struct reach reaches[MAX_REACHES];
    double state_multiplies; /* of floats, for each row */

    uint32_t n_sums, summed_floats; /* that they end in, in a tensor split; the second for a row */

    uint64_t features, formats; /* that a back end needs for them; bit i: format i */
};

void operation_add_cost(const struct segment *segment, uint32_t index,
                        const struct shape_source *shapes, const struct value_layout *values,
                        struct op_cost *cost);
