/* A checkpoint keeps the value heads of one key head together. So does GGUF's qwen3next, but its
 * qwen35 tiles them: first comes each key head's first value head, then each one's second. That
 * moves rows of the input matrices and the convolution, and columns of the rest.
 *
 * Qwen3-Next's checkpoint has one matrix with each key head's query, key, values and gates in turn.
 * GGUF has all queries, all keys and all values in attn_qkv, and the gates in attn_gate. */
#include "engine/convert/blocks/delta_net.h"

#include "kernels/numbers.h"

struct planner {
    const struct scope *at;
    const struct delta_settings *delta;
    enum delta_layout layout;
    size_t width, key_width, value_width;
};

bool delta_net_read(struct config *config, struct error *err) {
    struct delta_settings *delta = &config->delta;
    const json_t *json = config->json;
    if (!config_get_size(json, "linear_num_key_heads", &delta->n_key_heads, err) ||
        !config_get_size(json, "linear_num_value_heads", &delta->n_value_heads, err) ||
        !config_get_size(json, "linear_key_head_dim", &delta->key_size, err) ||
        !config_get_size(json, "linear_value_head_dim", &delta->value_size, err) ||
        !config_get_size(json, "linear_conv_kernel_dim", &delta->n_taps, err))
        return false;
    if (delta->n_value_heads % delta->n_key_heads != 0)
        return fail(err,
                    "linear_num_value_heads (%zu) is not a multiple of linear_num_key_heads (%zu)",
                    delta->n_value_heads, delta->n_key_heads);
    if (delta->n_value_heads * delta->value_size > CONFIG_MAX_SIZE)
        return fail(err, "linear_num_value_heads times linear_value_head_dim is over %d",
                    CONFIG_MAX_SIZE);
    return folder_member(json, "layer_types")
               ? config_find_period(config, "linear_attention", &delta->period, err)
               : config_get_size(json, "full_attention_interval", &delta->period, err);
}

/* For something of which each value head has `size`. */
static struct reordering value_order(const struct planner *p, size_t size) {
    if (p->layout != DELTA_TILED)
        return (struct reordering){0};
    const size_t n_groups = p->delta->n_key_heads;
    return (struct reordering){.run = size,
                               .n_groups = n_groups,
                               .group_stride = p->delta->n_value_heads / n_groups * size};
}

/* A tensor whose rows are `n_before` of queries and keys, and then `size` for each value head. */
static struct transfer by_value_heads(const struct planner *p, const char *source,
                                      const char *target, size_t n_before, size_t size) {
    const struct rows values = {
        .first = n_before, .count = p->delta->n_value_heads * size, .order = value_order(p, size)};
    struct transfer transfer = {.source = source,
                                .target = target,
                                .n_rows = n_before + values.count,
                                .n_columns = p->width,
                                .parts = {{.count = n_before}}};
    transfer.parts[n_before > 0] = values;
    return transfer;
}

static void plan_separate_inputs(const struct planner *p) {
    const size_t size = p->delta->value_size;
    scope_transfer(
        p->at, by_value_heads(p, "in_proj_qkv.weight", "attn_qkv.weight", 2 * p->key_width, size));
    scope_transfer(p->at, by_value_heads(p, "in_proj_z.weight", "attn_gate.weight", 0, size));
    scope_transfer(p->at, by_value_heads(p, "in_proj_b.weight", "ssm_beta.weight", 0, 1));
    scope_transfer(p->at, by_value_heads(p, "in_proj_a.weight", "ssm_alpha.weight", 0, 1));
}

/* The `count` rows from `first` on among those of each key head. */
static struct rows of_each_key_head(const struct planner *p, size_t first, size_t count) {
    const size_t n_groups = p->delta->n_key_heads;
    return (struct rows){.first = first,
                         .count = n_groups * count,
                         .order = {.run = count,
                                   .n_groups = n_groups,
                                   .group_stride = 2 * (p->key_width + p->value_width) / n_groups}};
}

static void plan_interleaved_inputs(const struct planner *p) {
    const size_t n_k = p->delta->key_size, n_v = p->value_width / p->delta->n_key_heads;
    struct transfer gates = {.source = "in_proj_qkvz.weight",
                             .target = "attn_gate.weight",
                             .n_rows = 2 * (p->key_width + p->value_width),
                             .n_columns = p->width,
                             .parts = {of_each_key_head(p, 2 * n_k + n_v, n_v)}};
    struct transfer qkv = gates;
    qkv.target = "attn_qkv.weight";
    for (size_t i = 0; i < TRANSFER_MAX_PARTS; i++)
        qkv.parts[i] = of_each_key_head(p, i * n_k, i < 2 ? n_k : n_v);
    scope_transfer(p->at, qkv);
    scope_transfer(p->at, gates);
    scope_transfer(p->at, by_value_heads(p, "in_proj_ba.weight", "ssm_ba.weight", 0, 2));
}

void delta_net_plan(const struct scope *layer, enum delta_layout layout) {
    const struct scope at = scope_within(layer, "linear_attn.", "");
    const struct delta_settings *delta = &at.config->delta;
    const struct planner p = {.at = &at,
                              .delta = delta,
                              .layout = layout,
                              .width = at.config->width,
                              .key_width = delta->n_key_heads * delta->key_size,
                              .value_width = delta->n_value_heads * delta->value_size};
    struct transfer convolution = by_value_heads(&p, "conv1d.weight", "ssm_conv1d.weight",
                                                 2 * p.key_width, delta->value_size);
    convolution.n_columns = delta->n_taps;
    convolution.precision = PRECISION_F32;
    const struct transfer rest[] = {
        convolution,
        {.source = "A_log",
         .target = "ssm_a",
         .n_columns = delta->n_value_heads,
         .column_order = value_order(&p, 1),
         .is_log_of_negative = true},
        {.source = "dt_bias",
         .target = "ssm_dt.bias",
         .n_columns = delta->n_value_heads,
         .column_order = value_order(&p, 1)},
        /* Unlike the model's other norms, it is not stored less 1. */
        {.source = "norm.weight", .target = "ssm_norm.weight", .n_columns = delta->value_size},
        {.source = "out_proj.weight",
         .target = "ssm_out.weight",
         .n_rows = p.width,
         .n_columns = p.value_width,
         .column_order = value_order(&p, delta->value_size)},
    };
    if (layout == DELTA_TILED)
        plan_separate_inputs(&p);
    else
        plan_interleaved_inputs(&p);
    for (size_t i = 0; i < COUNT_OF(rest); i++)
        scope_transfer(&at, rest[i]);
}
