/* Qwen3.8-Flash-Next: Qwen3.5's mixture in four gated residual streams. An indexer picks blocks of
 * positions for attention, and one layer takes in rows of a huge table, by the latest tokens. */
#include <math.h>
#include <stdio.h>

#include "engine/arch/indexer.h"
#include "engine/arch/lanes.h"
#include "engine/arch/models/qwen35.h"
#include "engine/arch/sinkhorn.h"
#include "engine/arch/tensors.h"
#include "kernels/delta.h"

#define TABLE "per_layer_token_embd.weight"
#define RATIOS "attention.compress_ratios"

static bool read_mixer(const struct model *model, uint32_t layer, struct layer_spec *spec,
                       struct error *err) {
    if (!model_read_mixer(model, layer, spec, err))
        return false;
    spec->delta.gate = MODULATE_SIGMOID;
    if (!spec->attention.n_heads || !model_has_key(model, RATIOS))
        return true;
    uint32_t ratio = 0;
    if (layer >= model->info.n_layers) /* a nextn head follows the first layer that attends */
        ratio = model_first_attention(model)->indexer.ratio;
    else if (!indexer_read_ratio(model, layer, &ratio, err))
        return false;
    return !ratio || indexer_read(model, layer, ratio, false, &spec->attention, err);
}

static bool read_numbers(const struct model *model, const char *key, size_t count,
                         uint64_t *numbers, struct error *err) {
    for (size_t i = 0; i < count; i++) {
        int64_t number;
        if (!model_get_item(model, key, i, INT64_MAX, &number, err))
            return false;
        numbers[i] = (uint64_t)number;
    }
    return true;
}

static bool read_ngrams(const struct model *model, struct ngram_spec *spec, struct error *err) {
    uint32_t n_each = 0;
    double longest = 0, n_taps = 0, end_token = -1;
    if (!model_get_number(model, "ple.ngram_size", 2, MAX_NGRAM_SIZE, &longest, err) ||
        !model_get_count(model, "ple.heads_per_ngram", MAX_NGRAM_HEADS / ((uint32_t)longest - 1),
                         &n_each, err) ||
        !model_get_number(model, "ple.conv_kernel", 2, MAX_TAPS, &n_taps, err) ||
        !model_get_number(model, "ple.eos_token_id", 0, INT32_MAX, &end_token, err))
        return false;
    spec->longest = (uint32_t)longest;
    spec->n_heads = (spec->longest - 1) * n_each;
    spec->n_taps = (uint32_t)n_taps;
    spec->end_token = (uint32_t)end_token;
    return read_numbers(model, "ple.layer_multipliers", spec->longest, spec->multipliers, err) &&
           read_numbers(model, "ple.head_vocab_sizes", spec->n_heads, spec->sizes, err) &&
           read_numbers(model, "ple.head_offsets", spec->n_heads, spec->offsets, err);
}

static bool add_table(struct model *model, struct error *err) {
    const struct ngram_spec *spec = &model->ngrams;
    const struct gguf_value *layers =
        gguf_find_value(model->file, model_key(model, "ple.layers").text);
    const struct gguf_tensor *table = gguf_find_tensor(model->file, TABLE);
    uint32_t size = 0;
    int64_t layer;
    if (!layers || layers->count == 0)
        return true;
    if (layers->count > 1)
        return fail(err, "n-grams in %zu layers are not supported: one layer may have them",
                    layers->count);
    if (!model_get_item(model, "ple.layers", 0, model->info.n_layers - 1, &layer, err) ||
        !read_ngrams(model, &model->ngrams, err) ||
        !model_get_count(model, "embedding_length_per_layer_input", MAX_WIDTH / 2 / MAX_NGRAM_HEADS,
                         &size, err))
        return false;
    table = model_tensor(model->file, TABLE, size, table ? (uint32_t)table->dims[1] : 1, 1, err);
    if (!table)
        return false;
    for (size_t i = 0; i < spec->n_heads; i++)
        if (spec->sizes[i] == 0 || spec->offsets[i] + spec->sizes[i] > table->dims[1])
            return fail(err, "tensor %s lacks the rows of n-gram head %zu", TABLE, i);
    model->layers[layer].table = table;
    model->layers[layer].input_lane = model_add_lane(
        model, (struct lane){.width = spec->n_heads * size, .last_layer = (uint32_t)layer});
    return true;
}

static bool adjust(struct model *model, struct error *err) {
    struct stream_spec *streams = &model->streams;
    return sinkhorn_read_count(model, err) &&
           model_get_count(model, "hyper_connection.low_rank", MAX_WIDTH, &streams->rank, err) &&
           add_table(model, err) && indexer_add_lanes(model, err);
}

/* The hash of an n-gram is the xor of its tokens times their multipliers. What lies before the
 * text, or before an end token, counts as that token. */
static bool look_up(const struct model *model, const int32_t *text, size_t position, float *row,
                    struct error *err) {
    const struct ngram_spec *spec = &model->ngrams;
    if (model->n_lanes == 0)
        return true;
    const struct gguf_tensor *table = model->layers[model->lanes[1].last_layer].table;
    uint64_t hash = (uint64_t)text[position] * spec->multipliers[0];
    bool has_ended = false;
    for (size_t back = 1, head = 0; back < spec->longest; back++) {
        has_ended =
            has_ended || back > position || (uint32_t)text[position - back] == spec->end_token;
        hash ^= (has_ended ? spec->end_token : (uint64_t)text[position - back]) *
                spec->multipliers[back];
        for (; head < back * spec->n_heads / (spec->longest - 1); head++)
            if (!model_read_row(table, spec->offsets[head] + hash % spec->sizes[head],
                                row + model->info.width + head * table->dims[0], err))
                return false;
    }
    return true;
}

/* The weights lie end to end, or in a row for each stream. */
static uint32_t norm_streams(struct builder *b, uint32_t streams, const char *name) {
    const uint32_t width = b->model->info.width, count = b->model->streams.count;
    const struct gguf_tensor *tensor = builder_find_tensor(b, name);
    const struct vector weight = {.name = name,
                                  .length = count * width,
                                  .n_stacked = tensor && tensor->dims[1] > 1 ? count : 0};
    return build_op(b,
                    (struct op){OP_GROUP_NORM,
                                {streams},
                                {tensors_add_vector(b, weight)},
                                .group_norm = {.epsilon = b->model->norm_epsilon, .size = width}});
}

/* Stream i becomes weight i times x, plus that of `streams` if that is not 0. */
static uint32_t expand(struct builder *b, uint32_t x, uint32_t weights, uint32_t streams) {
    return build_op(b, (struct op){OP_EXPAND,
                                   {x, weights, streams},
                                   .streams.n_streams = b->model->streams.count});
}

/*  g[i] = norm(ple_key e)[i] . norm(R)[i] / sqrt(width)      w[i] = sigmoid(root(g[i])) ple_value e
 *  R += w + silu(convolution(norm(w)))  */
static uint32_t add_ngrams(struct builder *b, uint32_t streams) {
    const struct ngram_spec *spec = &b->model->ngrams;
    const uint32_t width = b->model->info.width, all = b->model->streams.count * width;
    const uint32_t e = lanes_read(b, b->spec.input_lane),
                   size = b->model->lanes[b->spec.input_lane].width;
    const struct activating squash = {
        .function = FUNCTION_SIGMOID_OF_ROOT, .scale = 1 / sqrtf((float)width), .gain = 1};
    b->axis = AXIS_NONE;
    uint32_t keys = build_matmul(b, e, matrix_of("ple_key", all, size));
    const uint32_t value = build_matmul(b, e, matrix_of("ple_value", width, size));
    keys = norm_streams(b, keys, "ple_norm_key");
    const uint32_t scores = build_dot(b, keys, norm_streams(b, streams, "ple_norm_query"), width);
    const uint32_t w = expand(b, value, build_activate(b, scores, squash, 0), 0);
    const uint32_t convolved =
        build_convolve(b, norm_streams(b, w, "ple_norm_conv"), "ple_conv1d",
                       (struct channels){.total = all, .own = {0, all}},
                       (struct taps){.count = spec->n_taps, .gap = spec->longest - 1});
    return build_add(b, streams, build_add(b, w, convolved));
}

/*  n = PREFIX_norm(R)      x = the mean over the streams of n sigmoid(up silu(down n / count))
 *  weights = 2 sigmoid(inject n / count), if they are wanted
 * Newer files hold down and then inject in one tensor. */
static uint32_t mix(struct builder *b, uint32_t streams, const char *prefix, uint32_t *weights) {
    enum { NORM, DOWN, UP, INJECT, MERGED, N_NAMES };
    static const char *const endings[N_NAMES] = {"norm", "down", "up", "inject", "down_inject"};
    const uint32_t count = b->model->streams.count, rank = b->model->streams.rank;
    const uint32_t all = count * b->model->info.width;
    char names[N_NAMES][32];
    for (size_t i = 0; i < N_NAMES; i++)
        snprintf(names[i], sizeof *names, "%s_%s", prefix, endings[i]);
    const uint32_t n = norm_streams(b, streams, names[NORM]);
    uint32_t gate = build_matmul(
        b, n, matrix_merged(b, matrix_of(names[DOWN], rank, all), names[MERGED], 0, rank + count));
    struct activating function = {
        .function = FUNCTION_SIGMOID, .scale = 1 / (float)count, .gain = 2};
    if (weights) {
        const struct matrix inject = matrix_merged(b, matrix_of(names[INJECT], count, all),
                                                   names[MERGED], rank, rank + count);
        *weights = build_activate(b, build_matmul(b, n, inject), function, 0);
    }
    function.function = FUNCTION_SILU;
    function.gain = 1;
    gate = build_matmul(b, build_activate(b, gate, function, 0), matrix_of(names[UP], all, rank));
    return build_op(b, (struct op){OP_COLLAPSE,
                                   {build_modulate(b, n, MODULATE_SIGMOID, gate)},
                                   .streams.n_streams = count});
}

/*  key = rope(norm(the mean over a block of indexer.k_proj x))
 *  q = rope(norm(indexer.q_proj x))  */
static uint32_t select_blocks(struct builder *b, uint32_t x) {
    const struct indexer_spec *spec = &b->spec.attention.indexer;
    const uint32_t size = spec->head_size, width = b->model->info.width;
    uint32_t q = build_matmul(b, x, matrix_of("indexer.q_proj", spec->n_heads * size, width));
    uint32_t key = build_matmul(b, x, matrix_of("indexer.k_proj", size, width));
    key = build_pool(b, key, 0, (struct pooling_spec){.size = size, .ratio = spec->ratio});
    key = build_part_rope(b, build_norm(b, key, "indexer.k_norm", size),
                          (struct part_rope){.head_size = size, .block = spec->ratio});
    key = build_store(b, key, (struct row_cache){.size = size, .ratio = spec->ratio});
    q = build_part_rope(b, build_norm(b, q, "indexer.q_norm", size),
                        (struct part_rope){.head_size = size});
    return build_index(b, q, key, 0);
}

static uint32_t attend_sparsely(struct builder *b, uint32_t x, const uint32_t qkv[3]) {
    struct row_cache cache = {.size = b->spec.attention.head_size,
                              .n_heads = b->parts[AXIS_KV_HEADS].count,
                              .is_coarse = true};
    uint32_t inputs[MAX_OP_INPUTS] = {[ATTENTION_QUERIES] = qkv[0]};
    inputs[ATTENTION_KEYS] = build_store(b, qkv[1], cache);
    cache.is_of_values = true;
    inputs[ATTENTION_VALUES] = build_store(b, qkv[2], cache);
    b->axis = AXIS_NONE;
    inputs[ATTENTION_SELECTION] = select_blocks(b, x);
    b->axis = AXIS_KV_HEADS;
    return build_row_attention(b, inputs);
}

static uint32_t attention(struct builder *b, uint32_t x) {
    return qwen35_attention(b, x,
                            b->spec.attention.indexer.top_k ? attend_sparsely : qwen35_attend);
}

/*  R[i] += weights[i] block(x)  */
static uint32_t around(struct builder *b, uint32_t streams, enum axis axis, block_function *block) {
    uint32_t weights;
    b->axis = AXIS_NONE;
    uint32_t x = mix(b, streams, axis == AXIS_FFN ? "hc_ffn" : "hc_attn", &weights);
    b->axis = axis;
    const uint32_t part = b->parts[axis].count ? block(b, x) : NO_PART;
    if (axis != AXIS_FFN) {
        x = build_pick(b, x);
        weights = build_pick(b, weights);
        streams = build_pick(b, streams);
    }
    return expand(b, build_reduce(b, part, x), weights, streams);
}

static uint32_t layer(struct builder *b, uint32_t streams) {
    streams = b->spec.input_lane ? add_ngrams(b, streams) : streams;
    streams = b->spec.attention.n_heads
                  ? around(b, streams, AXIS_KV_HEADS, attention)
                  : around(b, streams, AXIS_RECURRENT_HEADS, qwen35_delta_net);
    return around(b, streams, AXIS_FFN, qwen35_mixture);
}

static uint32_t finish(struct builder *b, uint32_t streams) {
    b->axis = AXIS_NONE;
    return mix(b, streams, builder_is_in_nextn(b) ? "nextn.hc_head" : "output_hc", NULL);
}

const struct architecture qwen4exp_architecture = {
    .name = "qwen4exp",
    .pairing = ROPE_HALVES,
    .activation = ACTIVATION_SILU,
    .traits = HAS_EXPERTS | HAS_SHARED_EXPERT | HAS_DELTA_NETS | HAS_DORMANT_WINDOW | HAS_NEXTN |
              HAS_STREAMED_NEXTN,
    .keys = PATTERNS(INDEXER_KEYS, RATIOS, "hyper_connection.count", "hyper_connection.low_rank",
                     "ple.layers", "ple.ngram_size", "ple.heads_per_ngram", "ple.conv_kernel",
                     "ple.*_token_id", "ple.layer_multipliers", "ple.head_vocab_sizes",
                     "ple.head_offsets"),
    .tables = PATTERNS(TABLE),
    .layer = layer,
    .finish = finish,
    .read_mixer = read_mixer,
    .adjust = adjust,
    .look_up = look_up,
};
