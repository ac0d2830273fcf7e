#include "engine/exec/cuda/enqueue.h"
#include "kernels/cuda/rows.h"

bool pass_can_defer(const struct pass *pass, uint32_t i, enum op_kind own, enum op_kind reader) {
    if (!pass_has_few_rows(pass) || !is_kind(pass, i, own))
        return false;
    const uint32_t value = i + 1, last = last_use(pass, value);
    if (last - i > LINGER / 2 || !is_kind(pass, last, reader))
        return false;
    uint32_t n_reads = 0;
    for (uint32_t j = value; j <= last; j++)
        n_reads += count_reads(pass, j, value);
    return n_reads == 1;
}

static bool is_norm_of_modulation(const struct pass *pass, uint32_t i) {
    if (!pass_can_defer(pass, i, OP_NORM, OP_MODULATE))
        return false;
    const uint32_t gate = op_at(pass, last_use(pass, i + 1))->inputs[MODULATE_GATE];
    return gate != i + 1 && pass_width(pass, gate) == pass_width(pass, i + 1);
}

/* The norm of operation `i` goes to `value`. */
static void normalise(const struct pass *pass, uint32_t i, const struct gpu_modulation *by,
                      uint32_t value) {
    const uint32_t length = norm_length(pass, i);
    const struct gpu_norm norm = norm_at(pass, i);
    gpu_normalise(&pass->gpu->queue, input_at(pass, i, 0), &norm, by,
                  pass_rows(pass, value) * (pass_width(pass, value) / length), length,
                  pass_value(pass, value));
}

static uint32_t enqueue_norm(const struct pass *pass, uint32_t i) {
    if (!is_norm_of_products(pass, i) && !is_norm_of_rope(pass, i) &&
        !is_norm_of_modulation(pass, i))
        normalise(pass, i, &(struct gpu_modulation){0}, i + 1);
    return i + 1;
}

static uint32_t enqueue_add(const struct pass *pass, uint32_t i) {
    const uint32_t *terms = op_at(pass, i)->inputs;
    gpu_add(&pass->gpu->queue, pass_value(pass, terms[0]), pass_value(pass, terms[1]),
            pass_rows(pass, i + 1), pass_width(pass, i + 1), pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t enqueue_pick(const struct pass *pass, uint32_t i) {
    gpu_pick(&pass->gpu->queue, input_at(pass, i, 0), pass->tables.picks, pass->shape.n_outputs,
             pass_width(pass, i + 1), pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t enqueue_pad(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    gpu_pad(&pass->gpu->queue, input_at(pass, i, 0), pass_rows(pass, i + 1),
            pass_width(pass, op->inputs[0]), op->pad.n_before, pass_width(pass, i + 1),
            pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t enqueue_slice(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    const struct gpu_columns columns = {op->slice.period, op->slice.first, op->slice.count};
    gpu_slice(&pass->gpu->queue, input_at(pass, i, 0), &columns, pass_rows(pass, i + 1),
              pass_width(pass, i + 1), pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t enqueue_modulate(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    const struct gpu_modulation by = {.gates = input_at(pass, i, MODULATE_GATE),
                                      .has_one_gate =
                                          pass_width(pass, op->inputs[MODULATE_GATE]) == 1,
                                      .is_silu = op->modulate.function == MODULATE_SILU};
    if (is_norm_of_modulation(pass, op->inputs[MODULATE_X] - 1))
        normalise(pass, op->inputs[MODULATE_X] - 1, &by, i + 1);
    else
        gpu_modulate(&pass->gpu->queue, input_at(pass, i, MODULATE_X), &by, pass_rows(pass, i + 1),
                     pass_width(pass, i + 1), pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t enqueue_cap(const struct pass *pass, uint32_t i) {
    const struct op *op = op_at(pass, i);
    gpu_cap(&pass->gpu->queue, input_at(pass, i, 0), op->cap.limit, pass_rows(pass, i + 1),
            pass_width(pass, i + 1), pass_value(pass, i + 1));
    return i + 1;
}

static uint32_t (*const enqueuers[OP_KIND_COUNT])(const struct pass *pass, uint32_t i) = {
    [OP_NORM] = enqueue_norm,           [OP_MATMUL] = enqueue_products,
    [OP_GATE] = enqueue_products,       [OP_ROPE] = enqueue_rope,
    [OP_ATTENTION] = enqueue_attention, [OP_ADD] = enqueue_add,
    [OP_PICK] = enqueue_pick,           [OP_PAD] = enqueue_pad,
    [OP_EXPERTS] = enqueue_experts,     [OP_CAP] = enqueue_cap,
    [OP_ROUTE] = enqueue_route,         [OP_SLICE] = enqueue_slice,
    [OP_MODULATE] = enqueue_modulate,   [OP_CONVOLVE] = enqueue_convolutions,
    [OP_DELTA_NET] = enqueue_delta_net,
};

uint64_t pass_features(void) {
    uint64_t features = FEATURE(OP_REDUCE) | FEATURE(FEATURE_FUSED_EXPERTS);
    for (uint32_t kind = 0; kind < OP_KIND_COUNT; kind++)
        features |= enqueuers[kind] ? FEATURE(kind) : 0;
    return features;
}

void pass_enqueue(const struct pass *pass) {
    for (uint32_t i = pass->first_op; i < pass->end_op;)
        i = pass_rows(pass, i + 1) ? enqueuers[op_at(pass, i)->kind](pass, i) : i + 1;
}
