#include "engine/convert/tensors.h"

#include <string.h>

#include "engine/convert/scope.h"
#include "kernels/numbers.h"

enum { COMPARED_BYTES = 4 << 20 };

/* A model that was saved without its head has no root. The next three are multimodal models'. */
static const char *const roots[] = {
    "model.", "", "language_model.model.", "model.language_model.", "language_model.", "bert."};

#define HEAD "lm_head|language_model.lm_head|head"

/* The parts of a multimodal model that are for images and sound. */
static const char *const other_media[] = {
    "vision_tower.", "multi_modal_projector.", "mm_projector.",   "audio_tower.",
    "embed_vision.", "embed_audio.",           "vision_embedder."};

static bool is_needless(const struct manifest *manifest, const char *name) {
    for (size_t i = 0; manifest->config->is_multimodal && i < COUNT_OF(other_media); i++)
        if (strstr(name, other_media[i]))
            return true;
    /* Old checkpoints keep RoPE's frequencies, which follow from the config. */
    return strstr(name, "rotary_emb.") || strstr(name, "model.visual.");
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

static struct scope find_root(const struct scope *top, const char *embedding) {
    struct scope root = *top;
    for (size_t i = 0; i < COUNT_OF(roots); i++) {
        root.source = tensor_name("%s", top->manifest->root = roots[i]);
        if (scope_has(&root, "norm", ".weight") || scope_has(&root, embedding, ".weight"))
            return root;
    }
    root.source = tensor_name("%s", top->manifest->root = roots[0]);
    return root;
}

static void plan_table(const struct scope *top, const char *source, const char *target) {
    scope_transfer(top, (struct transfer){.source = source,
                                          .target = target,
                                          .n_rows = top->config->n_vocab,
                                          .n_columns = top->config->width});
}

static void plan_body(const struct scope *root) {
    const struct config *config = root->config;
    const struct family *family = config->family;
    const char *layers = family->layers ? family->layers : "layers";
    for (size_t layer = 0; !root->manifest->failed && layer < config->n_layers; layer++) {
        const struct scope at = scope_within(root, tensor_name("%s.%zu.", layers, layer).text,
                                             tensor_name("blk.%zu.", layer).text);
        family->plan_layer(&at, layer);
    }
    if (family->plan_rest)
        family->plan_rest(root);
    else
        scope_norm(root, "norm", "output_norm", config->width);
}

bool tensors_plan(struct manifest *manifest, struct error *err) {
    const struct config *config = manifest->config;
    const struct family *family = config->family;
    const char *embedding = family->embedding ? family->embedding : "embed_tokens";
    const struct scope top = {.manifest = manifest, .config = config};
    const struct scope root = find_root(&top, embedding);
    struct tensor_name input_name = scope_name(&root, embedding, ".weight");
    const struct tensor_name head_name = scope_name(&top, HEAD, ".weight");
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
    const bool has_head = family->output != OUTPUT_NEVER;
    manifest->lacks_output =
        has_head && !is_tied && !head && (config->pooling != POOLING_NONE || !*manifest->root);
    manifest->output_name = is_tied || manifest->lacks_output ? input_name : head_name;
    if (manifest->type == CONVERT_AUTO)
        manifest->type =
            input && input->format == format_get(FORMAT_BF16) ? CONVERT_BF16 : CONVERT_F16;

    plan_table(&top, input_name.text, "token_embd.weight");
    plan_body(&root);
    if (family->output == OUTPUT_ALWAYS || (has_head && !is_tied && !manifest->lacks_output))
        plan_table(&top, manifest->output_name.text, "output.weight");
    if (manifest->failed)
        return fail(err, "%s", manifest->problem.message);
    return check_all_claimed(manifest, err);
}
