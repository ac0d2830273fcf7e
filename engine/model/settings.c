/* A model's sizes and constants, from its metadata. */
#include <assert.h>
#include <math.h>
#include <stdio.h>

#include "engine/model/spec.h"
#include "kernels/delta.h"

/* Without a key, the head size follows from the first such layer's heads. */
static bool read_attention(const struct model *model, uint32_t layer, struct attention_spec *spec,
                           struct error *err) {
    static const char kv_key[] = "attention.head_count_kv";
    if (!model_get_layer_count(model, "attention.head_count", layer, MAX_HEADS, &spec->n_heads,
                               err))
        return false;
    spec->n_kv_heads = spec->n_heads;
    spec->head_size = model->info.width / model_first_attention(model)->n_heads;
    if (!model_get_layer_count(model, kv_key, layer, MAX_HEADS, &spec->n_kv_heads, err) ||
        !model_check_divides(model, kv_key, spec->n_kv_heads, spec->n_heads, err) ||
        !model_get_count(model, "attention.key_length", MAX_WIDTH, &spec->head_size, err) ||
        !model_check_head_size(spec->head_size, err))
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
    assert(spec->n_value_heads > 0);
    if (value_width % spec->n_value_heads != 0)
        return fail(err, "%s is %u, which is not a multiple of the %u value heads",
                    model_key(model, "ssm.inner_size").text, value_width, spec->n_value_heads);
    spec->n_taps = (uint32_t)n_taps;
    spec->gate = MODULATE_SILU;
    spec->value_size = value_width / spec->n_value_heads;
    return model_check_divides(model, "ssm.group_count", spec->n_key_heads, spec->n_value_heads,
                               err) &&
           model_check_head_size(spec->key_size, err) &&
           model_check_head_size(spec->value_size, err);
}

static bool find_if_recurrent(const struct model *model, uint32_t layer, bool *is_recurrent,
                              struct error *err) {
    uint32_t interval = 4;
    *is_recurrent = false;
    if (!model_has_trait(model, HAS_DELTA_NETS) || layer >= model->info.n_layers)
        return true;
    if (!model_get_count(model, "full_attention_interval", INT32_MAX, &interval, err))
        return false;
    *is_recurrent = (layer + 1) % interval != 0;
    return model_get_layer_flag(model, "attention.recurrent_layers", layer, is_recurrent, err);
}

bool model_read_mixer(const struct model *model, uint32_t layer, struct layer_spec *spec,
                      struct error *err) {
    bool is_recurrent;
    return find_if_recurrent(model, layer, &is_recurrent, err) &&
           (is_recurrent ? read_delta_net(model, &spec->delta, err)
                         : read_attention(model, layer, &spec->attention, err));
}

static bool read_spec(struct model *model, uint32_t block, struct error *err) {
    const struct architecture *architecture = model->architecture;
    struct layer_spec *spec = &model->layers[block];
    *spec = (struct layer_spec){0};
    return model_read_ffn(model, block, &spec->ffn, err) &&
           (architecture->read_mixer ? architecture->read_mixer : model_read_mixer)(model, block,
                                                                                    spec, err);
}

static bool read_layer(struct model *model, uint32_t layer, struct error *err) {
    const struct layer_spec *spec = &model->layers[layer];
    struct model_info *info = &model->info;
    if (!read_spec(model, layer, err))
        return false;
    if (spec->ffn.n_experts && !info->n_experts)
        info->axis_sizes[AXIS_FFN] = 0;
    for (size_t axis = 0; axis < AXIS_COUNT; axis++)
        if (info->axis_sizes[axis] == 0)
            info->axis_sizes[axis] = layer_axis_size(spec, axis);
    info->n_experts = info->n_experts ? info->n_experts : spec->ffn.n_experts;
    return true;
}

static bool ends_in_nextn(const struct model *model, uint32_t n_nextn) {
    char name[64];
    snprintf(name, sizeof name, "blk.%u.nextn.eh_proj.weight", model->n_blocks - n_nextn);
    return !model_has_trait(model, HAS_FALSE_NEXTN) || gguf_find_tensor(model->file, name);
}

bool model_read_settings(struct model *model, struct error *err) {
    struct model_info *info = &model->info;
    const char *epsilon_key =
        info->is_encoder ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon";
    double epsilon = -1, cap = 0, n_nextn = 0;
    if (!model_get_count(model, "block_count", MAX_LAYERS, &model->n_blocks, err) ||
        (!model_has_trait(model, IS_ASSISTANT) &&
         !model_get_number(model, "nextn_predict_layers", 0, model->n_blocks - 1, &n_nextn, err)) ||
        !model_get_count(model, "embedding_length", MAX_WIDTH, &info->width, err) ||
        !model_get_count(model, "context_length", INT32_MAX, &info->trained_context, err) ||
        !model_get_number(model, epsilon_key, 0, 1, &epsilon, err) ||
        !model_get_number(model, "final_logit_softcapping", 0, 1e9, &cap, err))
        return false;
    info->n_layers =
        model->n_blocks - (ends_in_nextn(model, (uint32_t)n_nextn) ? (uint32_t)n_nextn : 0);
    model->norm_epsilon = (float)epsilon;
    model->logit_cap = (float)cap;
    model->embedding_scale = 1;
    model->streams.count = 1;
    for (uint32_t layer = 0; layer < info->n_layers; layer++)
        if (!read_layer(model, layer, err))
            return false;
    return true;
}

bool model_read_nextn_spec(struct model *model, struct error *err) {
    const uint32_t block = model->info.n_layers;
    assert(block < model->n_blocks);
    return model_first_attention(model) ? read_spec(model, block, err)
                                        : fail(err, "no layer of the model attends");
}
