#include "engine/convert/experts.h"

enum part { GATE, UP, DOWN, PART_COUNT };

/* One of the three matrices, for all experts. */
struct stack {
    struct manifest *manifest;
    const char *prefix;
    enum part part;
    size_t n_experts, n_rows, n_columns; /* the last two are one expert's, as GGUF has it */
    struct tensor_name target;           /* without a suffix */

    /* Where all experts share a tensor, gate and up do too. */
    struct tensor_name fused;
    size_t n_fused, place;
};

static struct sheet plain_sheet(const struct stack *stack) {
    return (struct sheet){.format = manifest_format(stack->manifest, stack->n_columns),
                          .n_rows = stack->n_rows,
                          .n_columns = stack->n_columns,
                          .row_stride = stack->n_columns,
                          .column_stride = 1};
}

static void add_tensor(const struct stack *stack, const struct sheet *sheet) {
    manifest_add_tensor(stack->manifest, tensor_name("%s.weight", stack->target.text).text,
                        sheet->exponents ? FORMAT_MXFP4 : sheet->format, stack->n_columns,
                        stack->n_rows, stack->n_experts);
}

/* `sheet` is the first expert's. */
static bool add_fused(const struct stack *stack, struct sheet sheet) {
    if (!sheet.source)
        return false;
    add_tensor(stack, &sheet);
    for (size_t expert = 0; expert < stack->n_experts; expert++) {
        manifest_add_sheet(stack->manifest, &sheet);
        sheet.first += stack->n_fused * stack->n_rows * stack->n_columns;
    }
    return true;
}

/* A tensor for each expert. */
static bool plan_separate(const struct stack *stack, struct error *err) {
    const struct expert_names *names = stack->manifest->config->family->experts;
    const char *const modules[PART_COUNT] = {names->gate, names->up, names->down};
    struct sheet sheet = plain_sheet(stack);
    add_tensor(stack, &sheet);
    for (size_t expert = 0; expert < stack->n_experts; expert++) {
        const struct tensor_name name = tensor_name("%s%s.%zu.%s.weight", stack->prefix,
                                                    names->list, expert, modules[stack->part]);
        sheet.source =
            manifest_need(stack->manifest, name.text, sheet.n_rows, sheet.n_columns, false, err);
        if (!sheet.source)
            return false;
        manifest_add_sheet(stack->manifest, &sheet);
    }
    return true;
}

/* [expert][gate or up][row][column] */
static bool plan_stacked(const struct stack *stack, struct error *err) {
    struct sheet sheet = plain_sheet(stack);
    sheet.source = manifest_need(stack->manifest, stack->fused.text,
                                 stack->n_experts * stack->n_fused * sheet.n_rows, sheet.n_columns,
                                 false, err);
    sheet.first = stack->place * sheet.n_rows * sheet.n_columns;
    return add_fused(stack, sheet);
}

/* [expert][column][row][gate or up] */
static bool plan_transposed(const struct stack *stack, struct error *err) {
    struct sheet sheet = plain_sheet(stack);
    sheet.first = stack->place;
    sheet.row_stride = stack->n_fused;
    sheet.column_stride = stack->n_fused * sheet.n_rows;
    sheet.source =
        manifest_need(stack->manifest, stack->fused.text, stack->n_experts * sheet.n_columns,
                      sheet.column_stride, false, err);
    return add_fused(stack, sheet);
}

/* [expert][row][gate or up][block], with the blocks' exponents in a tensor of their own. */
static bool plan_mxfp4(const struct stack *stack, struct error *err) {
    const size_t block_size = format_get(FORMAT_MXFP4)->block_size;
    const size_t n_rows = stack->n_experts * stack->n_fused * stack->n_rows;
    if (stack->n_columns % block_size != 0)
        return fail(err, "config.json gives %s rows of %zu, but MXFP4 needs a multiple of %zu",
                    stack->fused.text, stack->n_columns, block_size);
    struct sheet sheet = plain_sheet(stack);
    sheet.first = stack->place * sheet.n_columns;
    sheet.row_stride = stack->n_fused * sheet.n_columns;
    sheet.exponents =
        manifest_need(stack->manifest, tensor_name("%s_scales", stack->fused.text).text, n_rows,
                      sheet.n_columns / block_size, true, err);
    if (sheet.exponents)
        sheet.source =
            manifest_need(stack->manifest, tensor_name("%s_blocks", stack->fused.text).text,
                          sheet.exponents->bytes, block_size / 2, true, err);
    return add_fused(stack, sheet);
}

/* [expert][row][gate or up] */
static bool plan_biases(const struct stack *stack, struct error *err) {
    struct sheet sheet = {.format = FORMAT_F32,
                          .n_rows = stack->n_experts,
                          .n_columns = stack->n_rows,
                          .first = stack->place,
                          .row_stride = stack->n_fused * stack->n_rows,
                          .column_stride = stack->n_fused};
    sheet.source = manifest_need(stack->manifest, tensor_name("%s_bias", stack->fused.text).text,
                                 sheet.n_rows, sheet.row_stride, false, err);
    if (!sheet.source)
        return false;
    manifest_add_tensor(stack->manifest, tensor_name("%s.bias", stack->target.text).text,
                        FORMAT_F32, sheet.n_columns, sheet.n_rows, 0);
    manifest_add_sheet(stack->manifest, &sheet);
    return true;
}

static bool plan_stack(const struct stack *stack, struct error *err) {
    if (!config_has_trait(stack->manifest->config, FAMILY_TRANSPOSES_EXPERTS))
        return manifest_claim(stack->manifest, stack->fused.text) ? plan_stacked(stack, err)
                                                                  : plan_separate(stack, err);
    const bool is_mxfp4 =
        manifest_claim(stack->manifest, tensor_name("%s_blocks", stack->fused.text).text);
    return (is_mxfp4 ? plan_mxfp4 : plan_transposed)(stack, err) && plan_biases(stack, err);
}

bool experts_plan(struct manifest *manifest, const char *source_prefix, const char *target_prefix,
                  struct error *err) {
    static const char *const targets[PART_COUNT] = {"gate", "up", "down"};
    const size_t *extents = manifest->config->extents;
    for (enum part part = GATE; part < PART_COUNT; part++) {
        const bool is_down = part == DOWN;
        const struct stack stack = {
            manifest,
            source_prefix,
            part,
            extents[EXTENT_EXPERTS],
            .n_rows = extents[is_down ? EXTENT_WIDTH : EXTENT_FFN],
            .n_columns = extents[is_down ? EXTENT_FFN : EXTENT_WIDTH],
            .target = tensor_name("%sffn_%s_exps", target_prefix, targets[part]),
            .fused =
                tensor_name("%smlp.experts.%s_proj", source_prefix, is_down ? "down" : "gate_up"),
            .n_fused = is_down ? 1 : 2,
            .place = part == UP,
        };
        if (!plan_stack(&stack, err))
            return false;
    }
    return true;
}
