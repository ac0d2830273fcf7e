/* A checkpoint keeps the value heads of one key head together. So does GGUF's qwen3next, but its
 * qwen35 tiles them: first comes each key head's first value head, then each one's second. That
 * moves rows of the input matrices and the convolution, and columns of the rest.
 *
 * Qwen3-Next's checkpoint has one matrix with each key head's query, key, values and gates in turn.
 * GGUF has all queries, all keys and all values in attn_qkv, and the gates in attn_gate. */
#include "engine/convert/delta_net.h"

#include "kernels/numbers.h"

enum { MAX_PARTS = 3 };

/* A tensor of GGUF, from some of the rows of one of the checkpoint. */
struct transfer {
    const char *source, *target;
    size_t n_rows, n_columns; /* the source's; a vector has 0 rows */
    struct rows {
        size_t first, count;
        struct reordering order;
    } parts[MAX_PARTS]; /* or none, for all rows as they are */
    struct reordering column_order;
    bool stays_f32, is_log_of_negative;
};

struct planner {
    struct manifest *manifest;
    const char *source_prefix, *target_prefix;
    const struct delta_settings *delta;
    size_t width, key_width, value_width;
    struct error *err;
};

static bool plan(const struct planner *p, struct transfer transfer) {
    const bool is_vector = transfer.n_rows == 0;
    const size_t n_source_rows = is_vector ? 1 : transfer.n_rows, n_columns = transfer.n_columns;
    const struct tensor_name source =
        tensor_name("%slinear_attn.%s", p->source_prefix, transfer.source);
    struct sheet sheet = {
        .source = manifest_need(p->manifest, source.text, n_source_rows, n_columns, false, p->err),
        .format =
            is_vector || transfer.stays_f32 ? FORMAT_F32 : manifest_format(p->manifest, n_columns),
        .n_columns = n_columns,
        .row_stride = n_columns,
        .column_stride = 1,
        .column_order = transfer.column_order,
        .is_log_of_negative = transfer.is_log_of_negative};
    if (!sheet.source)
        return false;
    if (transfer.parts[0].count == 0)
        transfer.parts[0].count = n_source_rows;
    size_t n_rows = 0;
    for (size_t i = 0; i < MAX_PARTS && transfer.parts[i].count; i++) {
        sheet.first = transfer.parts[i].first * n_columns;
        sheet.n_rows = transfer.parts[i].count;
        sheet.row_order = transfer.parts[i].order;
        manifest_add_sheet(p->manifest, &sheet);
        n_rows += sheet.n_rows;
    }
    manifest_add_tensor(p->manifest, tensor_name("%s%s", p->target_prefix, transfer.target).text,
                        sheet.format, n_columns, is_vector ? 0 : n_rows, 0);
    return true;
}

/* For something of which each value head has `size`. */
static struct reordering value_order(const struct planner *p, size_t size) {
    if (!config_has_trait(p->manifest->config, FAMILY_TILES_VALUE_HEADS))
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

static bool plan_separate_inputs(const struct planner *p) {
    const size_t size = p->delta->value_size;
    return plan(p, by_value_heads(p, "in_proj_qkv.weight", "attn_qkv.weight", 2 * p->key_width,
                                  size)) &&
           plan(p, by_value_heads(p, "in_proj_z.weight", "attn_gate.weight", 0, size)) &&
           plan(p, by_value_heads(p, "in_proj_b.weight", "ssm_beta.weight", 0, 1)) &&
           plan(p, by_value_heads(p, "in_proj_a.weight", "ssm_alpha.weight", 0, 1));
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

static bool plan_interleaved_inputs(const struct planner *p) {
    const size_t n_k = p->delta->key_size, n_v = p->value_width / p->delta->n_key_heads;
    struct transfer gates = {.source = "in_proj_qkvz.weight",
                             .target = "attn_gate.weight",
                             .n_rows = 2 * (p->key_width + p->value_width),
                             .n_columns = p->width,
                             .parts = {of_each_key_head(p, 2 * n_k + n_v, n_v)}};
    struct transfer qkv = gates;
    qkv.target = "attn_qkv.weight";
    for (size_t i = 0; i < MAX_PARTS; i++)
        qkv.parts[i] = of_each_key_head(p, i * n_k, i < 2 ? n_k : n_v);
    return plan(p, qkv) && plan(p, gates) &&
           plan(p, by_value_heads(p, "in_proj_ba.weight", "ssm_ba.weight", 0, 2));
}

bool delta_net_plan(struct manifest *manifest, const char *source_prefix, const char *target_prefix,
                    struct error *err) {
    const struct config *config = manifest->config;
    const struct delta_settings *delta = &config->delta;
    const struct planner p = {.manifest = manifest,
                              .source_prefix = source_prefix,
                              .target_prefix = target_prefix,
                              .delta = delta,
                              .width = config->extents[EXTENT_WIDTH],
                              .key_width = delta->n_key_heads * delta->key_size,
                              .value_width = delta->n_value_heads * delta->value_size,
                              .err = err};
    struct transfer convolution = by_value_heads(&p, "conv1d.weight", "ssm_conv1d.weight",
                                                 2 * p.key_width, delta->value_size);
    convolution.n_columns = delta->n_taps;
    convolution.stays_f32 = true;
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
    bool ok = config_has_trait(config, FAMILY_TILES_VALUE_HEADS) ? plan_separate_inputs(&p)
                                                                 : plan_interleaved_inputs(&p);
    for (size_t i = 0; ok && i < COUNT_OF(rest); i++)
        ok = plan(&p, rest[i]);
    return ok;
}
