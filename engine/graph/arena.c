#include "engine/graph/arena.h"

#include "kernels/numbers.h"

enum { VALUE_ALIGNMENT = 64, MAX_LIVE_VALUES = 64 };

size_t arena_value_floats(const struct value_layout *value, size_t n_rows) {
    return round_up(n_rows * value->width, VALUE_ALIGNMENT);
}

static size_t floats_of(const struct value_layout *value, const struct segment *segment,
                        uint32_t max_rows) {
    return arena_value_floats(value, min_size(layout_max_rows(segment, value), max_rows));
}

/* Each value takes the lowest gap that fits it. */
bool arena_place(struct value_layout *values, const struct segment *segment, uint32_t max_rows,
                 uint32_t linger, size_t *arena_floats, struct error *err) {
    const struct value_layout *live[MAX_LIVE_VALUES + MAX_LINGER + 1]; /* by offset */
    size_t n_live = 0;
    *arena_floats = 0;
    for (uint32_t index = 0; index <= segment->n_ops; index++) {
        size_t n_kept = 0;
        for (size_t i = 0; i < n_live; i++)
            if (live[i]->last_use + 1 + linger >= index)
                live[n_kept++] = live[i];
        if (n_kept >= MAX_LIVE_VALUES + linger)
            return fail(err, "more than %d values are in use at once", MAX_LIVE_VALUES);

        struct value_layout *value = &values[index];
        const size_t n_floats = floats_of(value, segment, max_rows);
        size_t at = 0;
        for (value->offset = 0; at < n_kept && value->offset + n_floats > live[at]->offset; at++)
            value->offset = live[at]->offset + floats_of(live[at], segment, max_rows);
        for (size_t i = n_kept; i > at; i--)
            live[i] = live[i - 1];
        live[at] = value;
        n_live = n_kept + 1;
        *arena_floats = max_size(*arena_floats, value->offset + n_floats);
    }
    return true;
}
