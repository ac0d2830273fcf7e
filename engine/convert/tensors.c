#include "engine/convert/tensors.h"

#include <string.h>

#include "engine/convert/delta_net.h"
#include "engine/convert/experts.h"
#include "kernels/numbers.h"

enum { COMPARED_BYTES = 4 << 20 };

/* A model that was saved without its head has no root. The last three are multimodal models'. */
static const char *const roots[] = {"model.", "", "language_model.model.", "model.language_model.",
                                    "language_model."};

static const struct tensor_rule embedding = {"embed_tokens", "token_embd", EXTENT_VOCAB,
                                             .columns = EXTENT_WIDTH};
static const struct tensor_rule final_norm = {"norm", "output_norm", EXTENT_NONE,
                                              .columns = EXTENT_WIDTH};
static const struct tensor_rule output = {"lm_head",    "output", EXTENT_VOCAB,
                                          EXTENT_WIDTH, 0,        "language_model.lm_head"};

/* What a nextn layer has besides the tensors of an attention layer. */
static const struct tensor_rule nextn_rules[] = {
    {"fc", "nextn.eh_proj", EXTENT_WIDTH, .columns = EXTENT_TWO_WIDTHS},
    {"pre_fc_norm_embedding", "nextn.enorm", EXTENT_NONE, .columns = EXTENT_WIDTH},
    {"pre_fc_norm_hidden", "nextn.hnorm", EXTENT_NONE, .columns = EXTENT_WIDTH},
    {"norm", "nextn.shared_head_norm", EXTENT_NONE, .columns = EXTENT_WIDTH},
    {0},
};

static struct tensor_name weight_name(struct manifest *manifest, const char *prefix,
                                      const struct tensor_rule *rule) {
    if (rule->other_source) {
        const struct tensor_name other = tensor_name("%s%s.weight", prefix, rule->other_source);
        if (safetensors_find(manifest->weights, other.text))
            return other;
    }
    return tensor_name("%s%s%s", prefix, rule->source,
                       rule->flags & RULE_HAS_NO_SUFFIX ? "" : ".weight");
}

static size_t paired_rows(const struct config *config, const struct tensor_rule *rule) {
    return rule->flags & RULE_IS_ROTATED && config_has_trait(config, FAMILY_REORDERS_ROPE)
               ? config->extents[EXTENT_HEAD_SIZE]
               : 0;
}

static bool plan_weight(struct manifest *manifest, const struct tensor_rule *rule,
                        const char *source_name, const char *target_prefix, struct error *err) {
    const struct config *config = manifest->config;
    const size_t n_rows = config->extents[rule->rows], n_columns = config->extents[rule->columns];
    const bool is_vector = rule->rows == EXTENT_NONE;
    struct sheet sheet = {.source =
                              manifest_need(manifest, source_name, n_rows, n_columns, false, err),
                          .format = manifest_format(manifest, n_columns),
                          .n_rows = n_rows,
                          .n_columns = n_columns,
                          .row_stride = n_columns,
                          .column_stride = 1,
                          .paired_rows = paired_rows(config, rule)};
    if (!sheet.source)
        return false;
    if (is_vector || rule->flags & RULE_STAYS_F32)
        sheet.format = FORMAT_F32;
    if (is_vector && config_has_trait(config, FAMILY_OFFSETS_NORMS)) {
        sheet.offset = 1;
        sheet.gain = rule->flags & RULE_SCALES_SCORES ? (float)config->score_gain : 1;
    }
    manifest_add_tensor(manifest, tensor_name("%s%s.weight", target_prefix, rule->target).text,
                        sheet.format, n_columns, is_vector ? 0 : n_rows, 0);
    manifest_add_sheet(manifest, &sheet);
    return true;
}

static bool plan_bias(struct manifest *manifest, const struct tensor_rule *rule,
                      const char *source_prefix, const char *target_prefix, struct error *err) {
    const struct tensor_name name = tensor_name("%s%s.bias", source_prefix, rule->source);
    if (!(rule->flags & RULE_HAS_BIAS) &&
        !(rule->flags & RULE_MAY_HAVE_BIAS && safetensors_find(manifest->weights, name.text)))
        return true;
    const size_t size = manifest->config->extents[rule->rows];
    /* As a column, so that it is reordered like its matrix. */
    const struct sheet sheet = {.source = manifest_need(manifest, name.text, 1, size, false, err),
                                .format = FORMAT_F32,
                                .n_rows = size,
                                .n_columns = 1,
                                .row_stride = 1,
                                .column_stride = 1,
                                .paired_rows = paired_rows(manifest->config, rule)};
    if (!sheet.source)
        return false;
    manifest_add_tensor(manifest, tensor_name("%s%s.bias", target_prefix, rule->target).text,
                        FORMAT_F32, size, 0, 0);
    manifest_add_sheet(manifest, &sheet);
    return true;
}

static bool plan_group(struct manifest *manifest, const struct tensor_rule *rule,
                       const char *source, const char *target, struct error *err) {
    for (; rule->source; rule++)
        if (!plan_weight(manifest, rule, weight_name(manifest, source, rule).text, target, err) ||
            !plan_bias(manifest, rule, source, target, err))
            return false;
    return true;
}

static bool plan_block(struct manifest *manifest, const char *source, const char *target,
                       bool is_recurrent, struct error *err) {
    const struct family *family = manifest->config->family;
    if (is_recurrent && !delta_net_plan(manifest, source, target, err))
        return false;
    for (const struct tensor_rule *const *group = family->layer + is_recurrent; *group; group++)
        if (!plan_group(manifest, *group, source, target, err))
            return false;
    return !family->expert_width_key || experts_plan(manifest, source, target, err);
}

static bool plan_layer(struct manifest *manifest, size_t layer, struct error *err) {
    const size_t period = manifest->config->delta.period;
    return plan_block(manifest, tensor_name("%slayers.%zu.", manifest->root, layer).text,
                      tensor_name("blk.%zu.", layer).text, period && (layer + 1) % period != 0,
                      err);
}

/* What the names of a hybrid's nextn layer start with, if this is one of them. */
static const char *nextn_root(const struct manifest *manifest, const char *name) {
    static const char *const nextn_roots[] = {"mtp.", "model.mtp."};
    for (size_t i = 0; manifest->config->delta.period && i < COUNT_OF(nextn_roots); i++)
        if (strncmp(name, nextn_roots[i], strlen(nextn_roots[i])) == 0)
            return nextn_roots[i];
    return NULL;
}

/* The model's own logits do not need it, so one that cannot be kept is only left out. */
static void plan_nextn_layer(struct manifest *manifest) {
    size_t count;
    const struct safetensor *tensors = safetensors_all(manifest->weights, &count);
    const char *root = NULL;
    for (size_t i = 0; !root && i < count; i++)
        root = nextn_root(manifest, tensors[i].name);
    if (!root)
        return;
    const struct config *config = manifest->config;
    const size_t tensor_bytes = manifest->tensors.size, sheet_bytes = manifest->sheets.size;
    const struct tensor_name target = tensor_name("blk.%zu.", config->n_layers);
    struct error *problem = &manifest->nextn_problem;
    manifest->has_nextn_layer =
        (config_has_trait(config, FAMILY_KEEPS_NEXTN) ||
         fail(problem, "llama.cpp may not load a %s model with one",
              config->family->architecture)) &&
        plan_block(manifest, tensor_name("%slayers.0.", root).text, target.text, false, problem) &&
        plan_group(manifest, nextn_rules, root, target.text, problem);
    if (manifest->has_nextn_layer)
        return;
    buffer_truncate(&manifest->tensors, tensor_bytes);
    buffer_truncate(&manifest->sheets, sheet_bytes);
}

static bool is_needless(const struct manifest *manifest, const char *name) {
    /* Old checkpoints keep RoPE's frequencies, which follow from the config. */
    return strstr(name, "rotary_emb.") || nextn_root(manifest, name) ||
           strstr(name, "model.visual.") ||
           (manifest->config->is_multimodal &&
            (strstr(name, "vision_tower.") || strstr(name, "multi_modal_projector.")));
}

static bool check_all_claimed(const struct manifest *manifest, struct error *err) {
    size_t count;
    const struct safetensor *tensors = safetensors_all(manifest->weights, &count);
    for (size_t i = 0; i < count; i++)
        if (!tensors[i].is_claimed && !is_needless(manifest, tensors[i].name))
            return fail(err, "the tensor %s has no place in the model that config.json describes",
                        gguf_quote_text(tensors[i].name).text);
    return true;
}

/* Where only headers are being checked, they may be. */
static bool have_same_bytes(const struct safetensor *a, const struct safetensor *b) {
    bool same = a->format == b->format && a->bytes == b->bytes;
    for (size_t at = 0; same && a->data && b->data && at < a->bytes; at += COMPARED_BYTES) {
        const size_t size = min_size(COMPARED_BYTES, a->bytes - at);
        same = memcmp(a->data + at, b->data + at, size) == 0;
        mapping_release(&a->file, a->data + at, size);
        mapping_release(&b->file, b->data + at, size);
    }
    return same;
}

static const char *find_root(struct manifest *manifest) {
    for (size_t i = 0; i < COUNT_OF(roots); i++)
        if (safetensors_find(manifest->weights,
                             weight_name(manifest, roots[i], &final_norm).text) ||
            safetensors_find(manifest->weights, weight_name(manifest, roots[i], &embedding).text))
            return roots[i];
    return roots[0];
}

bool tensors_plan(struct manifest *manifest, struct error *err) {
    const struct config *config = manifest->config;
    manifest->root = find_root(manifest);
    struct tensor_name input_name = weight_name(manifest, manifest->root, &embedding);
    const struct tensor_name head_name = weight_name(manifest, "", &output);
    const struct safetensor *input = manifest_claim(manifest, input_name.text);
    const struct safetensor *head = manifest_claim(manifest, head_name.text);
    /* Of two tied matrices, a checkpoint may keep either or both. */
    bool is_tied = !json_is_false(json_object_get(config->json, "tie_word_embeddings"));
    if (is_tied && head && !input) {
        input = head;
        input_name = head_name;
    } else if (is_tied && head) {
        is_tied = have_same_bytes(input, head);
    }
    manifest->lacks_output =
        !is_tied && !head && (config->pooling != POOLING_NONE || !*manifest->root);
    if (manifest->type == CONVERT_AUTO)
        manifest->type =
            input && input->format == format_get(FORMAT_BF16) ? CONVERT_BF16 : CONVERT_F16;

    bool ok = plan_weight(manifest, &embedding, input_name.text, "", err);
    for (size_t layer = 0; ok && layer < config->n_layers; layer++)
        ok = plan_layer(manifest, layer, err);
    if (ok)
        plan_nextn_layer(manifest);
    ok = ok && plan_weight(manifest, &final_norm,
                           weight_name(manifest, manifest->root, &final_norm).text, "", err);
    if (!is_tied && !manifest->lacks_output)
        ok = ok && plan_weight(manifest, &output, head_name.text, "", err);
    else if (config_has_trait(config, FAMILY_NEEDS_OUTPUT))
        ok = ok && plan_weight(manifest, &output, input_name.text, "", err);
    return ok && check_all_claimed(manifest, err);
}
