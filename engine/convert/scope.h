/* Plans GGUF's tensors from a checkpoint's, within one module, such as a layer.
 *
 * The first error stays in the manifest, and all later calls do nothing. A source may list several
 * spellings, as in "mlp.gate|block_sparse_moe.gate", of which the checkpoint needs one. */
#pragma once

#include "engine/convert/manifest.h"

struct scope {
    struct manifest *manifest;
    const struct config *config;
    struct tensor_name source, target; /* what names start with: "model.layers.3." and "blk.3." */
};

/* The source is the first spelling that some tensor's name starts with. */
struct scope scope_within(const struct scope *at, const char *source, const char *target);

/* For names outside the text model's root. */
static inline struct scope scope_top(const struct scope *at) {
    return (struct scope){.manifest = at->manifest, .config = at->config};
}

enum precision {
    PRECISION_ANY,   /* the type that the user asked for */
    PRECISION_FLOAT, /* but F16 in place of a quantised one */
    PRECISION_F32,
};

enum { TRANSFER_MAX_PARTS = 3 };

/* A tensor of GGUF, from some of the rows of one of the checkpoint. Both names are complete. */
struct transfer {
    const char *source, *target;
    size_t n_rows, n_columns; /* the source's; a vector has 0 rows, and is always F32 */
    struct rows {
        size_t first, count;
        struct reordering order;
    } parts[TRANSFER_MAX_PARTS]; /* or none, for all rows as they are */
    size_t n_matrices;           /* if not 0, the rows are divided among this many */

    /* As in a sheet. */
    struct reordering column_order;
    size_t paired_rows;
    float offset, gain;
    bool is_log_of_negative;

    enum precision precision;
};

void scope_transfer(const struct scope *at, struct transfer transfer);

/* Both names are complete here too. */
void scope_vector(const struct scope *at, const char *source, const char *target, size_t size);

/* These add ".weight" to both names. A norm gets the family's offset. */
void scope_matrix(const struct scope *at, const char *source, const char *target, size_t n_rows,
                  size_t n_columns);
void scope_f32_matrix(const struct scope *at, const char *source, const char *target, size_t n_rows,
                      size_t n_columns);
void scope_norm(const struct scope *at, const char *source, const char *target, size_t size);

/* Each row has one of `left` and then one of `right`, both of which are square. */
void scope_joined_matrix(const struct scope *at, const char *left, const char *right,
                         const char *target, size_t size);

/* This adds ".bias". `paired_rows` is that of its matrix. */
void scope_bias(const struct scope *at, const char *source, const char *target, size_t size,
                size_t paired_rows);

/* The full name of the spelling that the checkpoint has with this suffix, or else of the first. */
struct tensor_name scope_name(const struct scope *at, const char *source, const char *suffix);
bool scope_has(const struct scope *at, const char *source, const char *suffix);

/* Leaves out the tensors whose names start so, if there are any. */
void scope_skip(const struct scope *at, const char *source);

/* Lets `plan` add the layer that drafts tokens, if there are tensors whose names start with
 * `source`. The model's own logits do not need it, so an error only leaves it out. */
void scope_try_nextn(const struct scope *at, const char *source,
                     void (*plan)(const struct scope *at));
