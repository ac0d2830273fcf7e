#include "master/cluster/transfers/records.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"

struct holder {
    const struct state_source *state;
    uint32_t node;
};

static int compare_words(const uint32_t *a, const uint32_t *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

/* 0 if both are parts of the same whole. */
static int compare_wholes(const struct state_source *a, const struct state_source *b) {
    const uint32_t first[] = {a->origin.layer, a->origin.op, a->shape.key_size, a->shape.ratio,
                              a->origin.number};
    const uint32_t second[] = {b->origin.layer, b->origin.op, b->shape.key_size, b->shape.ratio,
                               b->origin.number};
    const int order = compare_words(first, second, COUNT_OF(first));
    return order ? order : strcmp(a->origin.tensor, b->origin.tensor);
}

static int compare_holders(const void *left, const void *right) {
    const struct holder *a = left, *b = right;
    const uint32_t first[] = {a->state->origin.units.first, a->node, a->state->handle};
    const uint32_t second[] = {b->state->origin.units.first, b->node, b->state->handle};
    const int order = compare_wholes(a->state, b->state);
    return order ? order : compare_words(first, second, COUNT_OF(first));
}

static size_t unit_bytes_of(const struct state_source *state) {
    return state_block_bytes(&state->shape) / state->origin.units.count;
}

static void describe_whole(struct buffer *form, const struct state_source *state) {
    const struct state_shape *shape = &state->shape;
    buffer_printf(form, "%u %u %u %u %u %u %u %zu\n", state->origin.layer, shape->kind,
                  shape->formats.keys, shape->formats.values, shape->key_size, shape->ratio,
                  state->origin.n_all_units, unit_bytes_of(state));
}

/* For the `count` holders of one whole. */
static bool add_whole(struct records *records, const struct holder *holders, size_t count,
                      uint32_t n_layers, struct error *err) {
    const struct state_source *whole = holders->state;
    struct record_layout *layout = &records->kinds[whole->shape.kind];
    const size_t unit_bytes = unit_bytes_of(whole);
    uint32_t n_covered = 0;
    bool fits = true;
    for (const struct holder *holder = holders; holder < holders + count; holder++) {
        const struct range units = holder->state->origin.units;
        fits &= units.first <= n_covered && unit_bytes_of(holder->state) == unit_bytes &&
                holder->state->shape.kind == whole->shape.kind;
        BUFFER_PUSH(&layout->pieces, struct record_piece, .node = holder->node,
                    .handle = holder->state->handle,
                    .offset = layout->bytes + units.first * unit_bytes,
                    .bytes = units.count * unit_bytes, .shape = holder->state->shape,
                    .is_exported = units.first + units.count > n_covered);
        n_covered = (uint32_t)max_size(n_covered, units.first + units.count);
    }
    if (!fits || n_covered != whole->origin.n_all_units)
        return fail(err, "the nodes' parts of the state of layer %u do not make a whole",
                    whole->origin.layer);
    layout->bytes += n_covered * unit_bytes;
    if (whole->origin.layer < n_layers) {
        layout->model_bytes = layout->bytes;
        describe_whole(&records->form, whole);
    }
    return (!layout->pieces.failed && !records->form.failed) || fail_no_memory(err);
}

bool records_init(struct records *records, const struct buffer *states, size_t n_nodes,
                  uint32_t n_layers, struct error *err) {
    *records = (struct records){0};
    struct buffer list = {0};
    for (uint32_t node = 0; node < n_nodes; node++)
        for (size_t i = 0; i < BUFFER_COUNT(&states[node], struct state_source); i++)
            BUFFER_PUSH(&list, struct holder,
                        .state = BUFFER_ITEMS(&states[node], struct state_source) + i,
                        .node = node);
    struct holder *holders = BUFFER_ITEMS(&list, struct holder);
    const size_t count = BUFFER_COUNT(&list, struct holder);
    if (count > 0)
        qsort(holders, count, sizeof *holders, compare_holders);
    bool ok = !list.failed || fail_no_memory(err);
    for (size_t first = 0, end = 0; ok && first < count; first = end) {
        while (end < count && compare_wholes(holders[first].state, holders[end].state) == 0)
            end++;
        ok = add_whole(records, holders + first, end - first, n_layers, err);
    }
    buffer_free(&list);
    return ok;
}

void records_clear(struct records *records) {
    for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
        buffer_free(&records->kinds[kind].pieces);
    buffer_free(&records->form);
}
