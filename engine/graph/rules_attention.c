/* The rules of attention, and of the caches that it reads. */
#include "engine/graph/rules.h"

/* The state of the operation that made an input; NULL if that is of another kind. */
static const struct state_shape *cache_of(const struct operands *o, size_t place,
                                          enum op_kind kind) {
    const struct op *maker = maker_of(o, place, kind);
    return maker ? o->shapes->state(o->shapes->context, maker->state) : NULL;
}

static bool check_heads(const struct operands *o, const struct state_shape *keys,
                        uint32_t value_size, struct error *err) {
    const uint32_t key_width = keys->n_heads * keys->key_size;
    if (o->out->width % key_width != 0 || o->out->width / key_width > MAX_SHARING_HEADS)
        return fail(err, "each KV head must serve the same number of query heads, at most %d",
                    MAX_SHARING_HEADS);
    const uint32_t n_heads = o->out->width / keys->key_size;
    if (o->weights[0] && !is_vector(o->weights[0], n_heads))
        return fail(err, "its sinks must be a vector with one for each head");
    if (n_heads > MAX_WIDTH / value_size)
        return fail(err, "it cannot give %u heads of %u", n_heads, value_size);
    o->out->width = n_heads * value_size;
    return true;
}

static bool check_attention(const struct operands *o, struct error *err) {
    const uint32_t key_width = o->state->n_heads * o->state->key_size;
    const uint32_t value_width = o->state->n_heads * o->state->value_size;
    if (o->state->ratio)
        return fail(err, "its state must hold keys and values");
    if (o->inputs[ATTENTION_KEYS]->width != key_width ||
        o->inputs[ATTENTION_VALUES]->width != value_width)
        return fail(err, "its keys and values must be %u and %u wide", key_width, value_width);
    if (o->op->attention.audience == AUDIENCE_ALL && o->op->attention.window)
        return fail(err, "it cannot look both ways through a window");
    return check_heads(o, o->state, o->state->value_size, err) &&
           check_choice("audience", o->op->attention.audience, AUDIENCE_COUNT, err) &&
           check_scale(o->op->attention.scale, err);
}

static bool check_shared_attention(const struct operands *o, struct error *err) {
    const struct state_shape *cache = cache_of(o, 1, OP_ATTENTION);
    return cache ? check_heads(o, cache, cache->value_size, err)
                 : fail(err, "value %u is not of an attention", o->op->inputs[1]);
}

static bool check_lent_attention(const struct operands *o, struct error *err) {
    if (o->state->ratio)
        return fail(err, "its state must hold keys and values");
    if (o->op->attention.audience != AUDIENCE_SHARED)
        return fail(err, "it has no audience %u", o->op->attention.audience);
    return check_heads(o, o->state, o->state->value_size, err) &&
           check_scale(o->op->attention.scale, err);
}

static bool check_store(const struct operands *o, struct error *err) {
    const uint32_t width = o->state->n_heads * o->state->key_size;
    o->out->width = 1;
    return (o->state->ratio && o->inputs[0]->width == width) ||
           fail(err, "its state must hold rows of %u", o->inputs[0]->width);
}

static bool check_index(const struct operands *o, struct error *err) {
    const struct state_shape *keys = cache_of(o, INDEX_KEYS, OP_STORE);
    const uint32_t top_k = o->op->index.top_k;
    if (!keys || keys->n_heads != 1)
        return fail(err, "value %u names no cache with one head", o->op->inputs[INDEX_KEYS]);
    if (!check_heads(o, keys, 1, err) || !check_input_width(o, INDEX_WEIGHTS, o->out->width, err))
        return false;
    o->out->width = top_k;
    return (top_k >= 1 && top_k <= MAX_SELECTED) ||
           fail(err, "it picks %u rows, but must pick from 1 to %d", top_k, MAX_SELECTED);
}

static bool is_beside(const struct state_shape *cache, const struct state_shape *keys) {
    return cache && cache->ratio == 1 && cache->n_heads == keys->n_heads;
}

static bool check_further_caches(const struct operands *o, const struct state_shape *keys,
                                 struct error *err) {
    const uint32_t *inputs = o->op->inputs, n_heads = o->inputs[0]->width / keys->key_size;
    const struct state_shape *rotary = cache_of(o, ATTENTION_ROTARY_KEYS, OP_STORE);
    const struct state_shape *pooled = cache_of(o, ATTENTION_POOLED, OP_STORE);
    if ((inputs[ATTENTION_ROTARY_KEYS] || inputs[ATTENTION_ROTARY_QUERIES]) &&
        (!is_beside(rotary, keys) || !inputs[ATTENTION_ROTARY_QUERIES] ||
         o->inputs[ATTENTION_ROTARY_QUERIES]->width != n_heads * rotary->key_size))
        return fail(err, "its rotary queries and keys do not go together");
    return !inputs[ATTENTION_POOLED] ||
           (pooled && !rotary && inputs[ATTENTION_KEYS] == inputs[ATTENTION_VALUES] &&
            pooled->n_heads == keys->n_heads && pooled->key_size == keys->key_size &&
            pooled->formats.keys == keys->formats.keys) ||
           fail(err, "its pooled rows must be like its keys, and those its values");
}

static bool check_row_attention(const struct operands *o, struct error *err) {
    const struct state_shape *keys = cache_of(o, ATTENTION_KEYS, OP_STORE);
    const struct state_shape *values = cache_of(o, ATTENTION_VALUES, OP_STORE);
    const uint32_t block = o->op->row_attention.block;
    if (!keys || !is_beside(keys, keys) || !is_beside(values, keys))
        return fail(err, "its keys and values must be caches of the same heads and positions");
    if (o->op->inputs[ATTENTION_SELECTION] &&
        (block < 1 || block > MAX_RATIO || o->inputs[ATTENTION_SELECTION]->width > MAX_SELECTED))
        return fail(err, "it cannot select %u blocks of %u", o->inputs[ATTENTION_SELECTION]->width,
                    block);
    return check_heads(o, keys, values->key_size, err) && check_further_caches(o, keys, err) &&
           check_scale(o->op->row_attention.scale, err);
}

static void add_reach(struct op_cost *cost, double multiplies, double bytes, uint32_t most) {
    struct reach *reach = cost->reaches;
    while (reach + 1 < cost->reaches + MAX_REACHES && reach->multiplies > 0 && reach->most != most)
        reach++;
    *reach = (struct reach){
        .multiplies = reach->multiplies + multiplies, .bytes = reach->bytes + bytes, .most = most};
}

static double position_bytes(const struct state_shape *cache) {
    return cache ? (double)state_block_bytes(cache) / PAGE_TOKENS : 0;
}

/* Once for the scores, and once for the values. */
static void cost_attention(const struct operands *o, struct op_cost *cost) {
    const struct op *owner = o->state ? o->op : maker_of(o, 1, OP_ATTENTION);
    const struct state_shape *cache = o->shapes->state(o->shapes->context, owner->state);
    const uint32_t n_heads = o->inputs[ATTENTION_QUERIES]->width / cache->key_size;
    cost_weights(o, cost);
    add_reach(cost, (double)n_heads * (cache->key_size + cache->value_size), position_bytes(cache),
              owner->attention.window);
}

static void cost_index(const struct operands *o, struct op_cost *cost) {
    const struct state_shape *keys = cache_of(o, INDEX_KEYS, OP_STORE);
    add_reach(cost, (double)o->inputs[INDEX_QUERIES]->width / keys->ratio, position_bytes(keys), 0);
}

static void cost_row_attention(const struct operands *o, struct op_cost *cost) {
    const uint32_t *inputs = o->op->inputs;
    const struct state_shape *keys = cache_of(o, ATTENTION_KEYS, OP_STORE),
                             *values = cache_of(o, ATTENTION_VALUES, OP_STORE),
                             *rotary = cache_of(o, ATTENTION_ROTARY_KEYS, OP_STORE),
                             *pooled = cache_of(o, ATTENTION_POOLED, OP_STORE);
    const uint32_t n_heads = o->inputs[ATTENTION_QUERIES]->width / keys->key_size;
    const double multiplies =
        (double)n_heads * (keys->key_size + values->key_size + (rotary ? rotary->key_size : 0));
    const double bytes = position_bytes(keys) + position_bytes(rotary) +
                         (values != keys ? position_bytes(values) : 0);
    const uint32_t n_selected =
        inputs[ATTENTION_SELECTION] ? o->inputs[ATTENTION_SELECTION]->width : 0;
    cost_weights(o, cost);
    add_reach(cost, multiplies, bytes,
              n_selected && !pooled ? n_selected * o->op->row_attention.block
                                    : o->op->row_attention.window);
    if (pooled)
        add_reach(cost, multiplies / pooled->ratio, bytes / pooled->ratio,
                  n_selected * pooled->ratio);
}

static uint64_t attention_features(const struct op *op) {
    return op->attention.audience != AUDIENCE_LATER ? FEATURE(FEATURE_AUDIENCES) : 0;
}

const struct op_rule attention_rules[OP_KIND_COUNT] = {
    [OP_ATTENTION] = {"attention", 3, 1, WORDS(attention), PAGES, .check = check_attention,
                      .cost = cost_attention, .features = attention_features},
    [OP_SHARED_ATTENTION] = {"shared attention", 2, .check = check_shared_attention,
                             .cost = cost_attention},
    [OP_LENT_ATTENTION] = {"lent attention", 1, 0, WORDS(attention), PAGES,
                           .check = check_lent_attention, .cost = cost_attention},
    [OP_STORE] = {"store", 1, .state_kinds = PAGES, .check = check_store},
    [OP_INDEX] = {"index", 3, 0, WORDS(index), .check = check_index, .cost = cost_index,
                  .n_optional_inputs = 1},
    [OP_ROW_ATTENTION] = {"row attention", 7, 1, WORDS(row_attention), .check = check_row_attention,
                          .cost = cost_row_attention, .n_optional_inputs = 4},
};
