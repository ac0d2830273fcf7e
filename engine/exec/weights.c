#include "engine/exec/weights.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/units.h"
#include "kernels/format.h"
#include "kernels/numbers.h"

static void destroy(struct weight *weight, struct backend *backend) {
    backend->ops->weight_free(backend, weight->data);
    free(weight->is_written);
    free(weight);
}

void budget_drop_idle(struct memory_budget *budget, struct backend *backend, uint64_t kept_bytes) {
    uint64_t seen_bytes = 0;
    for (struct weight **link = &budget->named; *link && budget->idle_bytes > kept_bytes;) {
        struct weight *weight = *link;
        const uint64_t bytes = weight->n_users ? 0 : weight_shape_bytes(&weight->shape);
        seen_bytes += bytes;
        if (bytes == 0 || seen_bytes <= kept_bytes) {
            link = &weight->next;
            continue;
        }
        *link = weight->next;
        budget->idle_bytes -= bytes;
        destroy(weight, backend);
    }
}

bool budget_make_room(struct memory_budget *budget, struct backend *backend, uint64_t bytes,
                      struct error *err) {
    const uint64_t limit = budget->limit_bytes, used = budget->used_bytes;
    if (used > limit || bytes > limit - used)
        return fail(err, "it needs %s, but %s of the memory limit of %s are in use",
                    units_size(bytes).text, units_size(used).text, units_size(limit).text);
    budget_drop_idle(budget, backend, limit - used - bytes);
    return true;
}

struct weight *weight_new(struct memory_budget *budget, struct backend *backend,
                          const struct weight_shape *shape, struct error *err) {
    if (!weight_shape_check(shape, err) ||
        !budget_make_room(budget, backend, weight_shape_bytes(shape), err))
        return NULL;
    struct weight *weight = malloc(sizeof *weight);
    if (!weight) {
        error_set(err, "out of memory");
        return NULL;
    }
    *weight = (struct weight){.shape = *shape, .n_unwritten = UINT32_MAX, .n_users = 1};
    weight->data = backend->ops->weight_new(backend, &weight->shape, err);
    if (!weight->data) {
        free(weight);
        return NULL;
    }
    budget->used_bytes += weight_shape_bytes(shape);
    return weight;
}

struct weight *weight_find(struct memory_budget *budget, const struct hash *name) {
    struct weight *weight = budget->named;
    while (weight && memcmp(&weight->name, name, sizeof *name) != 0)
        weight = weight->next;
    if (weight && weight->n_users++ == 0) {
        budget->idle_bytes -= weight_shape_bytes(&weight->shape);
        budget->used_bytes += weight_shape_bytes(&weight->shape);
    }
    return weight;
}

static void put_first(struct weight *weight, struct memory_budget *budget) {
    weight->next = budget->named;
    budget->named = weight;
}

void weight_release(struct weight *weight, struct memory_budget *budget, struct backend *backend) {
    if (!weight || --weight->n_users > 0)
        return;
    budget->used_bytes -= weight_shape_bytes(&weight->shape);
    if (!weight->has_name) {
        destroy(weight, backend);
        return;
    }
    budget->idle_bytes += weight_shape_bytes(&weight->shape);
    struct weight **link = &budget->named;
    while (*link != weight)
        link = &(*link)->next;
    *link = weight->next;
    put_first(weight, budget);
}

void weight_give_name(struct weight *weight, struct memory_budget *budget,
                      const struct hash *name) {
    if (weight->has_name)
        return;
    weight->has_name = true;
    weight->name = *name;
    put_first(weight, budget);
}

bool weight_write(struct weight *weight, struct backend *backend, const struct weight_part *part,
                  const void *rows, struct error *err) {
    const struct weight_shape *shape = &weight->shape;
    const bool by_columns = part->n_cols != shape->n_cols;
    const size_t unit = by_columns ? format_get(shape->format)->block_size : WEIGHT_ROW_ALIGNMENT;
    const size_t first = (by_columns ? part->first_col : part->first_row) / unit;
    const size_t count = divide_up(by_columns ? part->n_cols : part->n_rows, unit);
    if (!weight->is_written && !weight_is_whole(weight)) {
        const size_t n_units = divide_up(by_columns ? shape->n_cols : shape->n_rows, unit);
        if (!(weight->is_written = calloc(n_units, 1)))
            return fail_no_memory(err);
        weight->n_unwritten = (uint32_t)n_units;
        weight->by_columns = by_columns;
    }
    if (!weight->is_written || by_columns != weight->by_columns ||
        memchr(weight->is_written + first, true, count))
        return fail(err, "some of that part is written already");
    if (rows && !backend->ops->weight_write(backend, weight->data, part, rows, err))
        return false;
    memset(weight->is_written + first, true, count);
    weight->n_unwritten -= (uint32_t)count;
    if (weight_is_whole(weight)) {
        free(weight->is_written);
        weight->is_written = NULL;
    }
    return true;
}
