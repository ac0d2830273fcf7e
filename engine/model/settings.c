/* A model's sizes and constants, from its metadata. */
#include <assert.h>
#include <math.h>
#include <stdio.h>

#include "engine/model/spec.h"
#include "kernels/delta.h"
#include "kernels/numbers.h"

struct model_key model_key(const struct model *model, const char *key) {
    struct model_key full;
    snprintf(full.text, sizeof full.text, "%s.%s", model->architecture->name, key);
    return full;
}

bool model_has_key(const struct model *model, const char *key) {
    return gguf_find_value(model->file, model_key(model, key).text);
}

static bool check_number(const struct model *model, const char *key, double value, double least,
                         double most, struct error *err) {
    if (value >= least && value <= most)
        return true;
    const struct model_key full = model_key(model, key);
    if (!gguf_find_value(model->file, full.text))
        return fail(err, "the key %s is missing", full.text);
    return fail(err, "%s is %.10g, but it must be from %.10g to %.10g", full.text, value, least,
                most);
}

bool model_get_number(const struct model *model, const char *key, double least, double most,
                      double *out, struct error *err) {
    return gguf_get_float(model->file, model_key(model, key).text, out, err) &&
           check_number(model, key, *out, least, most, err);
}

bool model_get_count(const struct model *model, const char *key, uint32_t most, uint32_t *out,
                     struct error *err) {
    int64_t count = *out;
    if (!gguf_get_integer(model->file, model_key(model, key).text, &count, err) ||
        !check_number(model, key, (double)count, 1, most, err))
        return false;
    *out = (uint32_t)count;
    return true;
}

/* Item `layer` of the key's array. It leaves `out` as it is if the key has none. */
static bool get_layer_item(const struct model *model, const char *key, uint32_t layer, int64_t *out,
                           struct error *err) {
    const struct model_key full = model_key(model, key);
    const struct gguf_value *value = gguf_find_value(model->file, full.text);
    if (!value || !value->is_array)
        return true;
    if (value->count != model->n_blocks && value->count != model->info.n_layers)
        return fail(err, "%s has %zu values for %u layers", full.text, value->count,
                    model->n_blocks);
    /* An array that ends with the layers gives a nextn block the last one's. */
    return gguf_integer_at(value, min_size(layer, value->count - 1), out, err);
}

bool model_get_layer_flag(const struct model *model, const char *key, uint32_t layer, bool *flag,
                          struct error *err) {
    int64_t item = *flag;
    if (!get_layer_item(model, key, layer, &item, err))
        return false;
    *flag = item != 0;
    return true;
}

/* These keys hold one number, or one for each layer. */
static bool get_layer_count(const struct model *model, const char *key, uint32_t layer,
                            uint32_t most, uint32_t *out, struct error *err) {
    const struct gguf_value *value = gguf_find_value(model->file, model_key(model, key).text);
    if (!value || !value->is_array)
        return model_get_count(model, key, most, out, err);
    int64_t count = 0;
    if (!get_layer_item(model, key, layer, &count, err) ||
        !check_number(model, key, (double)count, 1, most, err))
        return false;
    *out = (uint32_t)count;
    return true;
}

static bool has_trait(const struct model *model, enum trait trait) {
    return model->architecture->traits & trait;
}

/* A width that has a key of its own, or else is the FFN's. */
static bool get_width(const struct model *model, const char *key, uint32_t layer, uint32_t *width,
                      struct error *err) {
    return get_layer_count(model, model_has_key(model, key) ? key : "feed_forward_length", layer,
                           MAX_WIDTH, width, err);
}

static bool read_experts(const struct model *model, uint32_t layer, struct ffn_spec *ffn,
                         struct error *err) {
    static const char width_key[] = "expert_feed_forward_length";
    if (!model_get_count(model, "expert_used_count",
                         (uint32_t)min_size(ffn->n_experts, MAX_USED_EXPERTS), &ffn->n_used_experts,
                         err) ||
        !get_width(model, width_key, layer, &ffn->expert_width, err))
        return false;
    if (!model_has_key(model, width_key) && !has_trait(model, HAS_DENSE_FFN))
        ffn->expert_width /= ffn->n_used_experts; /* it is that of all used ones */
    if (ffn->expert_width == 0 || (ffn->expert_width | model->info.width) % WEIGHT_ROW_ALIGNMENT)
        return fail(err, "experts of %u by %u are not supported: both must be multiples of %d",
                    ffn->expert_width, model->info.width, WEIGHT_ROW_ALIGNMENT);
    return !has_trait(model, HAS_SHARED_EXPERT) ||
           get_width(model, "expert_shared_feed_forward_length", layer, &ffn->width, err);
}

static bool read_ffn(const struct model *model, uint32_t layer, struct ffn_spec *ffn,
                     struct error *err) {
    double n_experts = 0;
    if (!model_get_number(model, "expert_count", !has_trait(model, HAS_DENSE_FFN), MAX_EXPERTS,
                          &n_experts, err))
        return false;
    ffn->n_experts = (uint32_t)n_experts;
    if (ffn->n_experts && !has_trait(model, HAS_EXPERTS))
        return fail(err, "it has %u experts, but a %s model has none", ffn->n_experts,
                    model->info.architecture);
    return ffn->n_experts
               ? read_experts(model, layer, ffn, err)
               : get_layer_count(model, "feed_forward_length", layer, MAX_WIDTH, &ffn->width, err);
}

static bool check_head_size(uint32_t size, struct error *err) {
    return (size > 0 && size % HEAD_SIZE_MULTIPLE == 0 && size <= MAX_HEAD_SIZE) ||
           fail(err, "a head size of %u is not supported: it must be a multiple of %d, at most %d",
                size, HEAD_SIZE_MULTIPLE, MAX_HEAD_SIZE);
}

static bool check_divides(const struct model *model, const char *key, uint32_t count,
                          uint32_t n_heads, struct error *err) {
    assert(count > 0);
    return n_heads % count == 0 || fail(err, "%s is %u, which does not divide the %u heads",
                                        model_key(model, key).text, count, n_heads);
}

enum { MAX_HEADS = MAX_WIDTH / MAX_HEAD_SIZE };

/* Without a key, the head size follows from the first such layer's heads. */
static bool read_attention(const struct model *model, uint32_t layer, struct attention_spec *spec,
                           struct error *err) {
    static const char kv_key[] = "attention.head_count_kv";
    if (!get_layer_count(model, "attention.head_count", layer, MAX_HEADS, &spec->n_heads, err))
        return false;
    spec->n_kv_heads = spec->n_heads;
    spec->head_size = model->info.width / model_first_attention(model)->n_heads;
    if (!get_layer_count(model, kv_key, layer, MAX_HEADS, &spec->n_kv_heads, err) ||
        !check_divides(model, kv_key, spec->n_kv_heads, spec->n_heads, err) ||
        !model_get_count(model, "attention.key_length", MAX_WIDTH, &spec->head_size, err) ||
        !check_head_size(spec->head_size, err))
        return false;
    uint32_t value_size = spec->head_size;
    double scale = 0;
    if (!model_get_count(model, "attention.value_length", MAX_WIDTH, &value_size, err) ||
        !model_get_number(model, "attention.scale", 0, 1e9, &scale, err))
        return false;
    spec->score_scale = scale > 0 ? (float)scale : 1 / sqrtf((float)spec->head_size);
    return value_size == spec->head_size ||
           fail(err, "keys of length %u with values of length %u are not supported",
                spec->head_size, value_size);
}

/* GGUF names these after Mamba's settings. */
static bool read_delta_net(const struct model *model, struct delta_spec *spec, struct error *err) {
    uint32_t value_width = 0;
    double n_taps = 0;
    if (!model_get_count(model, "ssm.group_count", MAX_HEADS, &spec->n_key_heads, err) ||
        !model_get_count(model, "ssm.time_step_rank", MAX_HEADS, &spec->n_value_heads, err) ||
        !model_get_count(model, "ssm.state_size", MAX_WIDTH, &spec->key_size, err) ||
        !model_get_count(model, "ssm.inner_size", MAX_WIDTH, &value_width, err) ||
        !model_get_number(model, "ssm.conv_kernel", 2, MAX_TAPS, &n_taps, err))
        return false;
    if (value_width % spec->n_value_heads != 0)
        return fail(err, "%s is %u, which is not a multiple of the %u value heads",
                    model_key(model, "ssm.inner_size").text, value_width, spec->n_value_heads);
    spec->n_taps = (uint32_t)n_taps;
    spec->value_size = value_width / spec->n_value_heads;
    return check_divides(model, "ssm.group_count", spec->n_key_heads, spec->n_value_heads, err) &&
           check_head_size(spec->key_size, err) && check_head_size(spec->value_size, err);
}

static bool find_if_recurrent(const struct model *model, uint32_t layer, bool *is_recurrent,
                              struct error *err) {
    uint32_t interval = 4;
    *is_recurrent = false;
    if (!has_trait(model, HAS_DELTA_NETS))
        return true;
    if (!model_get_count(model, "full_attention_interval", INT32_MAX, &interval, err))
        return false;
    *is_recurrent = (layer + 1) % interval != 0;
    return model_get_layer_flag(model, "attention.recurrent_layers", layer, is_recurrent, err);
}

static bool read_layer(struct model *model, uint32_t layer, struct error *err) {
    struct layer_spec *spec = &model->layers[layer];
    struct model_info *info = &model->info;
    bool is_recurrent;
    if (!read_ffn(model, layer, &spec->ffn, err) ||
        !find_if_recurrent(model, layer, &is_recurrent, err) ||
        !(is_recurrent ? read_delta_net(model, &spec->delta, err)
                       : read_attention(model, layer, &spec->attention, err)))
        return false;
    for (size_t axis = 0; axis < AXIS_COUNT; axis++)
        if (info->axis_sizes[axis] == 0)
            info->axis_sizes[axis] = layer_axis_size(spec, axis);
    info->n_experts = info->n_experts ? info->n_experts : spec->ffn.n_experts;
    return true;
}

bool model_read_settings(struct model *model, struct error *err) {
    struct model_info *info = &model->info;
    double epsilon = -1, cap = 0, n_nextn = 0;
    if (!model_get_count(model, "block_count", MAX_LAYERS, &model->n_blocks, err) ||
        !model_get_number(model, "nextn_predict_layers", 0, model->n_blocks - 1, &n_nextn, err) ||
        !model_get_count(model, "embedding_length", MAX_WIDTH, &info->width, err) ||
        !model_get_count(model, "context_length", INT32_MAX, &info->trained_context, err) ||
        !model_get_number(model, "attention.layer_norm_rms_epsilon", 0, 1, &epsilon, err) ||
        !model_get_number(model, "final_logit_softcapping", 0, 1e9, &cap, err))
        return false;
    info->n_layers = model->n_blocks - (uint32_t)n_nextn;
    model->norm_epsilon = (float)epsilon;
    model->logit_cap = (float)cap;
    model->embedding_scale = 1;
    for (uint32_t layer = 0; layer < info->n_layers; layer++)
        if (!read_layer(model, layer, err))
            return false;
    return true;
}

bool model_read_nextn_spec(struct model *model, struct error *err) {
    const uint32_t block = model->info.n_layers;
    assert(block < model->n_blocks);
    struct layer_spec *spec = &model->layers[block];
    *spec = (struct layer_spec){0};
    if (!model_first_attention(model))
        return fail(err, "no layer of the model attends");
    return read_ffn(model, block, &spec->ffn, err) &&
           read_attention(model, block, &spec->attention, err);
}
