/* gpt-oss. All experts share a tensor, in which gate and up alternate. It is transposed, or MXFP4.
 */
#include "engine/convert/blocks/dense.h"
#include "engine/convert/blocks/experts.h"

enum { USUAL_PERIOD = 2 };

/* One of the three matrices, for all experts. */
struct stack {
    struct manifest *manifest;
    struct tensor_name source, target;   /* without a suffix */
    size_t n_experts, n_rows, n_columns; /* the last two are one expert's, as GGUF has it */
    size_t n_fused, place;               /* it is one of this many in the source */
};

static bool read_settings(struct config *config, struct error *err) {
    return config_read_experts(config, "intermediate_size", err) &&
           config_read_heads(config, err) &&
           config_read_periodic_window(config, USUAL_PERIOD, err) &&
           (config->window ||
            fail(err, "GGUF's gpt-oss architecture needs sliding_attention in layer_types")) &&
           config_read_rope(config, 0, err);
}

/* [expert][column][row][gate or up] */
static struct sheet transposed_sheet(const struct stack *stack) {
    const size_t stride = stack->n_fused * stack->n_rows;
    return (struct sheet){.source = manifest_need(stack->manifest, stack->source.text,
                                                  stack->n_experts * stack->n_columns, stride,
                                                  CONTENT_NUMBERS),
                          .format = manifest_format(stack->manifest, stack->n_columns),
                          .first = stack->place,
                          .row_stride = stack->n_fused,
                          .column_stride = stride};
}

/* [expert][row][gate or up][block], with the blocks' exponents in a tensor of their own. */
static struct sheet mxfp4_sheet(const struct stack *stack) {
    struct manifest *manifest = stack->manifest;
    const size_t block_size = format_get(FORMAT_MXFP4)->block_size;
    if (stack->n_columns % block_size != 0)
        manifest_fail(manifest,
                      "config.json gives %s rows of %zu, but MXFP4 needs a multiple of %zu",
                      stack->source.text, stack->n_columns, block_size);
    struct sheet sheet = {.format = FORMAT_MXFP4,
                          .first = stack->place * stack->n_columns,
                          .row_stride = stack->n_fused * stack->n_columns,
                          .column_stride = 1};
    sheet.exponents = manifest_need(manifest, tensor_name("%s_scales", stack->source.text).text,
                                    stack->n_experts * stack->n_fused * stack->n_rows,
                                    stack->n_columns / block_size, CONTENT_BYTES);
    if (sheet.exponents)
        sheet.source = manifest_need(manifest, tensor_name("%s_blocks", stack->source.text).text,
                                     sheet.exponents->bytes, block_size / 2, CONTENT_BYTES);
    return sheet;
}

static void plan_matrices(const struct stack *stack) {
    struct manifest *manifest = stack->manifest;
    const bool is_mxfp4 =
        safetensors_find(manifest->weights, tensor_name("%s_blocks", stack->source.text).text);
    struct sheet sheet = is_mxfp4 ? mxfp4_sheet(stack) : transposed_sheet(stack);
    sheet.n_rows = stack->n_rows;
    sheet.n_columns = stack->n_columns;
    manifest_add_tensor(manifest, tensor_name("%s.weight", stack->target.text).text, sheet.format,
                        stack->n_columns, stack->n_rows, stack->n_experts);
    for (size_t expert = 0; !manifest->failed && expert < stack->n_experts; expert++) {
        manifest_add_sheet(manifest, &sheet);
        sheet.first += stack->n_fused * stack->n_rows * stack->n_columns;
    }
}

/* [expert][row][gate or up] */
static void plan_biases(const struct stack *stack) {
    struct sheet sheet = {.format = FORMAT_F32,
                          .n_rows = stack->n_experts,
                          .n_columns = stack->n_rows,
                          .first = stack->place,
                          .row_stride = stack->n_fused * stack->n_rows,
                          .column_stride = stack->n_fused};
    sheet.source = manifest_need(stack->manifest, tensor_name("%s_bias", stack->source.text).text,
                                 sheet.n_rows, sheet.row_stride, CONTENT_NUMBERS);
    manifest_add_tensor(stack->manifest, tensor_name("%s.bias", stack->target.text).text,
                        FORMAT_F32, sheet.n_columns, sheet.n_rows, 0);
    manifest_add_sheet(stack->manifest, &sheet);
}

static void plan_experts(const struct scope *at) {
    enum { GATE, UP, DOWN };
    static const char *const targets[] = {[GATE] = "gate", [UP] = "up", [DOWN] = "down"};
    const struct config *config = at->config;
    for (size_t part = GATE; part <= DOWN; part++) {
        const bool is_down = part == DOWN;
        const struct stack stack = {
            .manifest = at->manifest,
            .source =
                tensor_name("%smlp.experts.%s_proj", at->source.text, is_down ? "down" : "gate_up"),
            .target = tensor_name("%sffn_%s_exps", at->target.text, targets[part]),
            .n_experts = config->n_experts,
            .n_rows = is_down ? config->width : config->expert_ffn,
            .n_columns = is_down ? config->expert_ffn : config->width,
            .n_fused = is_down ? 1 : 2,
            .place = part == UP,
        };
        plan_matrices(&stack);
        plan_biases(&stack);
    }
}

static void plan_layer(const struct scope *at, size_t layer) {
    (void)layer;
    dense_attention_norm(at);
    dense_attention(
        at, (struct attention_form){.input_bias = BIAS_REQUIRED, .output_bias = BIAS_REQUIRED});
    scope_vector(at, "self_attn.sinks", "attn_sinks.weight", at->config->n_heads);
    dense_ffn_norm(at, "post_attention_norm");
    experts_plan_router(at, "mlp.router");
    scope_bias(at, "mlp.router", "ffn_gate_inp", at->config->n_experts, 0);
    plan_experts(at);
}

/* clang-format off */
const struct family gpt_oss_family = {
    .names = {{"gpt_oss", "GptOssForCausalLM"}},
    .architecture = "gpt-oss",
    .defaults = JSON({"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "head_dim": 64,
                      "sliding_window": 128, "num_experts_per_tok": 4, "rope_theta": 1.5e5,
                      "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                                          "original_max_position_embeddings": 4096}}),
    .accepted = JSON({"swiglu_limit": [7], "swiglu_alpha": [1.702], "attention_bias": [true]}),
    .takes_mxfp4 = true,
    .output = OUTPUT_ALWAYS,
    .read = read_settings,
    .plan_layer = plan_layer,
};
/* clang-format on */
