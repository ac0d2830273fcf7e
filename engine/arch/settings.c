/* A model's sizes and constants, from its metadata. */
#include <math.h>
#include <stdio.h>

#include "engine/arch/parts.h"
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

/* These keys hold one number, or one for each layer. */
static bool get_layer_count(const struct model *model, const char *key, uint32_t layer,
                            uint32_t most, uint32_t *out, struct error *err) {
    const struct gguf_value *value = gguf_find_value(model->file, model_key(model, key).text);
    if (!value || !value->is_array)
        return model_get_count(model, key, most, out, err);
    if (value->count != model->info.n_layers)
        return fail(err, "%s has %zu values for %u layers", model_key(model, key).text,
                    value->count, model->info.n_layers);
    int64_t count;
    if (!gguf_integer_at(value, layer, &count, err) ||
        !check_number(model, key, (double)count, 1, most, err))
        return false;
    *out = (uint32_t)count;
    return true;
}

static bool read_ffn_width(const struct model *model, uint32_t layer, uint32_t *width,
                           struct error *err) {
    static const char key[] = "feed_forward_length", own_key[] = "expert_feed_forward_length";
    const uint32_t n_experts = model->info.n_experts;
    if (n_experts == 0)
        return get_layer_count(model, key, layer, MAX_WIDTH, width, err);
    if (model_has_key(model, own_key)) {
        if (!model_get_count(model, own_key, MAX_WIDTH, width, err))
            return false;
    } else if (!get_layer_count(model, key, layer, MAX_WIDTH, width, err)) {
        return false;
    } else if (!(model->architecture->traits & HAS_DENSE_FFN)) { /* it is that of all used ones */
        *width /= model->info.n_used_experts;
    }
    if (*width == 0 || (*width | model->info.width) % WEIGHT_ROW_ALIGNMENT != 0)
        return fail(err, "experts of %u by %u are not supported: both must be multiples of %d",
                    *width, model->info.width, WEIGHT_ROW_ALIGNMENT);
    *width *= n_experts;
    return true;
}

static bool read_layer(struct model *model, uint32_t layer, struct error *err) {
    enum { MAX_HEADS = MAX_WIDTH / MAX_HEAD_SIZE };
    struct layer_sizes *sizes = &model->layers[layer];
    if (!read_ffn_width(model, layer, &sizes->ffn_width, err) ||
        !get_layer_count(model, "attention.head_count", layer, MAX_HEADS, &sizes->n_heads, err))
        return false;
    sizes->n_kv_heads = sizes->n_heads;
    if (!get_layer_count(model, "attention.head_count_kv", layer, MAX_HEADS, &sizes->n_kv_heads,
                         err))
        return false;
    return sizes->n_heads % sizes->n_kv_heads == 0 ||
           fail(err, "%s is %u, which does not divide the %u heads",
                model_key(model, "attention.head_count_kv").text, sizes->n_kv_heads,
                sizes->n_heads);
}

static bool read_head_size(struct model *model, struct error *err) {
    struct model_info *info = &model->info;
    info->head_size = info->width / info->n_heads;
    if (!model_get_count(model, "attention.key_length", MAX_WIDTH, &info->head_size, err))
        return false;
    if (info->head_size % HEAD_SIZE_MULTIPLE != 0 || info->head_size > MAX_HEAD_SIZE)
        return fail(err,
                    "a head size of %u is not supported: it must be a multiple of %d, at most %d",
                    info->head_size, HEAD_SIZE_MULTIPLE, MAX_HEAD_SIZE);
    uint32_t value_size = info->head_size;
    if (!model_get_count(model, "attention.value_length", MAX_WIDTH, &value_size, err))
        return false;
    return value_size == info->head_size ||
           fail(err, "keys of length %u with values of length %u are not supported",
                info->head_size, value_size);
}

static bool read_experts(struct model *model, struct error *err) {
    struct model_info *info = &model->info;
    const unsigned traits = model->architecture->traits;
    double n_experts = 0;
    if (!model_get_number(model, "expert_count", !(traits & HAS_DENSE_FFN), MAX_EXPERTS, &n_experts,
                          err))
        return false;
    info->n_experts = (uint32_t)n_experts;
    if (info->n_experts && !(traits & HAS_EXPERTS))
        return fail(err, "it has %u experts, but a %s model has none", info->n_experts,
                    info->architecture);
    return !info->n_experts ||
           model_get_count(model, "expert_used_count",
                           (uint32_t)min_size(info->n_experts, MAX_USED_EXPERTS),
                           &info->n_used_experts, err);
}

/* For each of these, 0 means the usual. */
static bool read_scales(struct model *model, struct error *err) {
    double score_scale = 0, cap = 0;
    if (!model_get_number(model, "attention.scale", 0, 1e9, &score_scale, err) ||
        !model_get_number(model, "final_logit_softcapping", 0, 1e9, &cap, err))
        return false;
    model->embedding_scale = 1;
    model->score_scale =
        score_scale > 0 ? (float)score_scale : 1 / sqrtf((float)model->info.head_size);
    model->logit_cap = (float)cap;
    return true;
}

bool model_read_settings(struct model *model, struct error *err) {
    struct model_info *info = &model->info;
    double epsilon = -1;
    if (!model_get_count(model, "block_count", MAX_LAYERS, &info->n_layers, err) ||
        !model_get_count(model, "embedding_length", MAX_WIDTH, &info->width, err) ||
        !model_get_count(model, "context_length", INT32_MAX, &info->trained_context, err) ||
        !model_get_number(model, "attention.layer_norm_rms_epsilon", 0, 1, &epsilon, err) ||
        !read_experts(model, err))
        return false;
    model->norm_epsilon = (float)epsilon;
    for (uint32_t layer = 0; layer < info->n_layers; layer++)
        if (!read_layer(model, layer, err))
            return false;
    info->n_heads = model->layers[0].n_heads;
    info->n_kv_heads = model->layers[0].n_kv_heads;
    info->ffn_width = model->layers[0].ffn_width;
    return read_head_size(model, err) && read_scales(model, err);
}
