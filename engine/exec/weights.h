/* A back end's memory budget, and the weights that are charged to it.
 *
 * A weight that has a name is shared by all who ask for that name. It outlives its last user as an
 * idle weight, until its memory is needed. One thread at a time. */
#pragma once

#include "engine/exec/backend.h"
#include "engine/graph/strips.h"

struct weight {
    struct weight_shape shape;
    void *data; /* the back end's */

    uint8_t *is_written; /* for each group of rows or block of columns; NULL once all are */
    uint32_t n_unwritten;
    bool by_columns;

    uint32_t n_users;
    bool has_name;
    struct hash name;
    struct weight *next; /* among those with names */
};

/* Set the limit, and leave the rest zero. Any thread may read the counts. */
struct memory_budget {
    uint64_t limit_bytes;
    _Atomic uint64_t used_bytes, idle_bytes;
    struct weight *named; /* the most recently used first */
};

/* Fails unless `bytes` more can be used. Frees the idle weights that are in their way. */
MUST_CHECK bool budget_make_room(struct memory_budget *budget, struct backend *backend,
                                 uint64_t bytes, struct error *err);

/* Frees idle weights, the stalest first, until at most `kept_bytes` of them are left. */
void budget_drop_idle(struct memory_budget *budget, struct backend *backend, uint64_t kept_bytes);

/* Each of these two gives a weight with one more user, or NULL. */
struct weight *weight_new(struct memory_budget *budget, struct backend *backend,
                          const struct weight_shape *shape, struct error *err);
struct weight *weight_find(struct memory_budget *budget, const struct hash *name);

void weight_release(struct weight *weight, struct memory_budget *budget, struct backend *backend);

/* The part has been checked. Parts come in any order, but each only once, and all as rows or all as
 * columns. Without `rows`, it only notes that the part has been filled. */
MUST_CHECK bool weight_write(struct weight *weight, struct backend *backend,
                             const struct weight_part *part, const void *rows, struct error *err);

static inline bool weight_is_whole(const struct weight *weight) {
    return weight->n_unwritten == 0;
}

/* For a whole weight. The caller vouches that the name stands for its shape and content. */
void weight_give_name(struct weight *weight, struct memory_budget *budget, const struct hash *name);
