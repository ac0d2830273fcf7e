/* The rules of the operations with recurrent state. */
#include "engine/graph/rules.h"
#include "kernels/delta.h"

static bool check_convolve(const struct operands *o, struct error *err) {
    const struct state_shape *state = o->state;
    const uint64_t dilation = (uint64_t)o->op->convolve.gap + 1;
    const uint32_t n_taps = (uint32_t)(state->key_size / dilation) + 1;
    if (state->n_heads != 1 || n_taps > MAX_TAPS || state->key_size % dilation != 0 ||
        state->value_size != o->out->width)
        return fail(err, "its state must be rows of %u, for under %d taps", o->out->width,
                    MAX_TAPS);
    return is_vector(o->weights[0], (uint64_t)n_taps * o->out->width) ||
           fail(err, "it needs a vector with a factor for each of %u taps and %u columns", n_taps,
                o->out->width);
}

static bool check_delta_net(const struct operands *o, struct error *err) {
    const struct state_shape *state = o->state;
    const uint32_t key_width = o->inputs[DELTA_KEYS]->width, n_heads = state->n_heads;
    if (o->inputs[DELTA_QUERIES]->width != key_width || key_width % state->key_size != 0 ||
        n_heads % (key_width / state->key_size) != 0)
        return fail(err, "its queries and keys must be heads of %u, whose number divides %u",
                    state->key_size, n_heads);
    o->out->width = n_heads * state->value_size;
    if (o->inputs[DELTA_VALUES]->width != o->out->width)
        return fail(err, "its values must be %u wide", o->out->width);
    if (!(o->op->delta_net.floor <= 0))
        return fail(err, "its floor is %g", o->op->delta_net.floor);
    const uint32_t n_alphas = n_heads * (o->op->delta_net.floor < 0 ? state->key_size : 1);
    return (o->inputs[DELTA_BETAS]->width == n_heads &&
            o->inputs[DELTA_ALPHAS]->width == n_alphas &&
            is_vector(o->weights[DELTA_RATES], n_heads) &&
            is_vector(o->weights[DELTA_BIASES], n_alphas)) ||
           fail(err, "it needs a beta, an alpha, a rate and a bias for each of %u heads", n_heads);
}

/* Each running mean has a largest gate, a total weight and a sum. */
static bool check_pool(const struct operands *o, struct error *err) {
    const uint32_t ratio = o->op->pool.ratio, width = o->inputs[0]->width;
    const uint32_t n_means = o->op->pool.overlaps ? 2 : 1;
    o->out->width = o->state->value_size;
    if (o->state->n_heads != 1 || o->state->key_size != 3 * n_means ||
        width != n_means * o->out->width)
        return fail(err, "its state must be %u rows of %u", 3 * n_means, width / n_means);
    if (ratio == 0 || (o->weights[0] && !is_vector(o->weights[0], (uint64_t)ratio * width)))
        return fail(err, "it cannot pool blocks of %u with that vector", ratio);
    return check_input_width(o, 1, width, err);
}

/* Each element is recalled, decayed, updated and read. */
static void cost_delta_net(const struct operands *o, struct op_cost *cost) {
    cost_weights(o, cost);
    cost->state_multiplies += 4.0 * o->inputs[DELTA_VALUES]->width * o->state->key_size;
}

static uint64_t convolve_features(const struct op *op) {
    return op->convolve.gap ? FEATURE(FEATURE_DILATION) : 0;
}

static uint64_t delta_net_features(const struct op *op) {
    return op->delta_net.floor < 0 ? FEATURE(FEATURE_CHANNEL_DECAY) : 0;
}

const struct op_rule recurrent_rules[OP_KIND_COUNT] = {
    [OP_CONVOLVE] = {"convolve", 1, 1, WORDS(convolve), SLOTS, .check = check_convolve,
                     .cost = cost_weights, .features = convolve_features},
    [OP_DELTA_NET] = {"delta net", 5, 2, WORDS(delta_net), SLOTS, .check = check_delta_net,
                      .cost = cost_delta_net, .features = delta_net_features},
    [OP_POOL] = {"pool", 2, 1, WORDS(pool), SLOTS, .check = check_pool, .cost = cost_weights,
                 .n_optional_inputs = 1},
};
