/* Convolutions and delta nets, on slices of the input. */
#include "kernels/numbers.h"
#include "tests/gpu/checks.h"

struct delta_case {
    uint32_t n_key_heads, n_heads, key_size, value_size, n_taps;
    bool is_tiled;
};

static void check_case(struct bench *bench, struct delta_case c) {
    const uint32_t key_width = c.n_key_heads * c.key_size, width = c.n_heads * c.value_size;
    const uint32_t widths[] = {key_width, key_width, width, c.n_heads, c.n_heads};
    const uint32_t total = 2 * key_width + width + 2 * c.n_heads;
    struct rig *rig = rig_new(bench, total, 16, "a delta net of %u heads of %u by %u", c.n_heads,
                              c.key_size, c.value_size);
    rig->segment.limits.n_sequences = 4;
    struct op net = {.kind = OP_DELTA_NET,
                     .weights = {rig_rates(rig, c.n_heads), rig_vector(rig, c.n_heads)},
                     .state = rig_slots(rig, c.n_heads, c.key_size, c.value_size),
                     .delta_net.is_tiled = c.is_tiled};
    for (uint32_t i = 0, first = 0; i < COUNT_OF(widths); first += widths[i++])
        net.inputs[i] =
            RIG_OP(rig, OP_SLICE, .slice = {.period = total, .first = first, .count = widths[i]});
    for (uint32_t i = DELTA_QUERIES; i <= DELTA_VALUES; i++)
        net.inputs[i] = RIG_OP(rig, OP_CONVOLVE, .inputs = {net.inputs[i]},
                               .weights = {rig_vector(rig, c.n_taps * widths[i])},
                               .state = rig_slots(rig, 1, c.n_taps - 1, widths[i]));
    rig_op(rig, net);
    for (uint32_t step = 0; step < 8; step++) {
        if (step == 4)
            rig_fork(rig, 0, 2);
        for (uint32_t state = 1; step == 6 && state <= rig->n_caches; state++)
            rig_swap(rig, state, STATE_RECURRENT, 0);
        rig_rows(rig, 0, step % 4 == 3 ? 37 : 1);
        if (step % 2) /* a snapshot within the step */
            rig_rows(rig, 0, 2);
        for (uint32_t sequence = 1; sequence <= step / 2; sequence++)
            rig_rows(rig, sequence, sequence);
        rig_compare(rig, width, FLOAT_TOLERANCE);
    }
    rig_free(rig);
}

void check_recurrent(struct bench *bench) {
    static const struct delta_case cases[] = {{2, 4, 128, 32, 4, true},
                                              {2, 6, 24, 16, 2, false},
                                              {1, 1, 272, 48, 8, false},
                                              {16, 32, 128, 128, 4, true}};
    for (size_t i = 0; i < COUNT_OF(cases) - bench->is_brief; i++)
        check_case(bench, cases[i]);
}
