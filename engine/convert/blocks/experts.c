#include "engine/convert/blocks/experts.h"

#include "engine/convert/blocks/dense.h"

enum part { GATE, UP, DOWN, PART_COUNT };

/* One expert's matrix, as a whole tensor of numbers would hold it. */
static struct sheet plain_sheet(const struct scope *list, enum part part) {
    const struct config *config = list->config;
    const size_t n_columns = part == DOWN ? config->expert_ffn : config->width;
    return (struct sheet){.format = manifest_format(list->manifest, n_columns),
                          .n_rows = part == DOWN ? config->width : config->expert_ffn,
                          .n_columns = n_columns,
                          .row_stride = n_columns,
                          .column_stride = 1};
}

/* [expert][gate or up][row][column] */
static struct sheet stacked_sheet(const struct scope *list, size_t expert, enum part part) {
    struct sheet sheet = plain_sheet(list, part);
    const size_t n_fused = part == DOWN ? 1 : 2;
    sheet.source = manifest_need(
        list->manifest, scope_name(list, part == DOWN ? "down_proj" : "gate_up_proj", "").text,
        list->config->n_experts * n_fused * sheet.n_rows, sheet.n_columns, CONTENT_NUMBERS);
    sheet.first = (expert * n_fused + (part == UP)) * sheet.n_rows * sheet.n_columns;
    return sheet;
}

/* Without its suffix, and spelt as the first expert's gate is. */
static struct tensor_name module_name(const struct scope *list, size_t expert, enum part part) {
    static const char *const modules[][PART_COUNT] = {{"gate_proj", "up_proj", "down_proj"},
                                                      {"w1", "w3", "w2"}};
    return tensor_name("%s%zu.%s", list->source.text, expert,
                       modules[scope_has(list, "0.w1", ".weight")][part]);
}

static bool is_fp4(const struct scope *list) {
    const struct safetensor *first = safetensors_find(
        list->manifest->weights, tensor_name("%s.weight", module_name(list, 0, GATE).text).text);
    return first && (safetensor_is(first, "I8") || safetensor_is(first, "U8"));
}

static struct sheet separate_sheet(const struct scope *list, size_t expert, enum part part) {
    struct manifest *manifest = list->manifest;
    struct sheet sheet = plain_sheet(list, part);
    const struct tensor_name module = module_name(list, expert, part);
    const struct tensor_name name = tensor_name("%s.weight", module.text);
    if (!is_fp4(list)) {
        sheet.source =
            manifest_need(manifest, name.text, sheet.n_rows, sheet.n_columns, CONTENT_NUMBERS);
        return sheet;
    }
    const size_t block_size = format_get(FORMAT_MXFP4)->block_size;
    if (sheet.n_columns % block_size != 0)
        manifest_fail(manifest, "config.json gives %s rows of %zu, but FP4 needs a multiple of %zu",
                      name.text, sheet.n_columns, block_size);
    sheet.format = FORMAT_MXFP4;
    sheet.source =
        manifest_need(manifest, name.text, sheet.n_rows, sheet.n_columns / 2, CONTENT_BYTES);
    sheet.exponents = manifest_need(manifest, tensor_name("%s.scale", module.text).text,
                                    sheet.n_rows, sheet.n_columns / block_size, CONTENT_BYTES);
    return sheet;
}

/* A tensor that has these parts of each expert in turn. */
static void plan_tensor(const struct scope *list, const char *target, enum part first,
                        enum part last) {
    const bool is_stacked = scope_has(list, "gate_up_proj|down_proj", "");
    const size_t n_experts = list->config->n_experts;
    struct sheet sheet = {0};
    for (size_t expert = 0; !list->manifest->failed && expert < n_experts; expert++)
        for (enum part part = first; part <= last; part++) {
            sheet = (is_stacked ? stacked_sheet : separate_sheet)(list, expert, part);
            manifest_add_sheet(list->manifest, &sheet);
        }
    manifest_add_tensor(
        list->manifest, tensor_name("%sffn_%s_exps.weight", list->target.text, target).text,
        sheet.format, sheet.n_columns, (last - first + 1) * sheet.n_rows, n_experts);
}

void experts_plan(const struct scope *at, const char *list) {
    const struct scope experts = scope_within(at, list, "");
    plan_tensor(&experts, "gate", GATE, GATE);
    plan_tensor(&experts, "up", UP, UP);
    plan_tensor(&experts, "down", DOWN, DOWN);
}

void experts_plan_fused(const struct scope *at, const char *list) {
    const struct scope experts = scope_within(at, list, "");
    plan_tensor(&experts, "gate_up", GATE, UP);
    plan_tensor(&experts, "down", DOWN, DOWN);
}

void experts_plan_router(const struct scope *at, const char *source) {
    scope_f32_matrix(at, source, "ffn_gate_inp", at->config->n_experts, at->config->width);
}

void experts_plan_qwen(const struct scope *at) {
    const struct config *config = at->config;
    experts_plan_router(at, "mlp.gate");
    if (config->shared_ffn) {
        scope_f32_matrix(at, "mlp.shared_expert_gate", "ffn_gate_inp_shexp", 1, config->width);
        dense_ffn(at, "mlp.shared_expert.", "_shexp", config->shared_ffn, BIAS_NONE);
    }
    experts_plan(at, "mlp.experts.");
}
