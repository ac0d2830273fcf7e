#include "engine/arch/nextn.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/arch/assistant.h"
#include "engine/arch/builder.h"
#include "engine/arch/subgraph.h"
#include "engine/model/spec.h"

bool nextn_is_possible(const struct model *model) {
    return model->architecture->traits & HAS_NEXTN || model->architecture->assistant;
}

bool nextn_is_in_model(const struct model *model) {
    char name[64];
    snprintf(name, sizeof name, "blk.%u.nextn.eh_proj.weight", model->info.n_layers);
    return model->n_blocks > model->info.n_layers && gguf_find_tensor(model->file, name);
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

bool nextn_is_alone_in(const struct gguf *file) {
    if (assistant_is_in(file))
        return true;
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(file, &count);
    bool has_head = false;
    for (size_t i = 0; i < count; i++) {
        if (starts_with(tensors[i].name, "blk.0."))
            return false;
        has_head |= strstr(tensors[i].name, ".nextn.") != NULL;
    }
    return has_head;
}

bool nextn_is_from_model(const struct gguf *file, const struct model *model) {
    static const char name[] = "output_norm.weight";
    const struct gguf_tensor *copy = gguf_find_tensor(file, name),
                             *own = gguf_find_tensor(model->file, name);
    if (assistant_is_in(file) || !copy || !own || copy->format != own->format ||
        copy->bytes != own->bytes)
        return true;
    struct error ignored;
    char *both = malloc(2 * own->bytes);
    const bool is_same = both && gguf_read_tensor(copy, 0, own->bytes, both, &ignored) &&
                         gguf_read_tensor(own, 0, own->bytes, both + own->bytes, &ignored) &&
                         memcmp(both, both + own->bytes, own->bytes) == 0;
    free(both);
    return is_same;
}

static bool check_same(const char *what, size_t its, size_t models, struct error *err) {
    return its == models || fail(err, "it was made for a model with %zu %s, and this one has %zu",
                                 its, what, models);
}

/* `other` has only its file and the model's architecture so far. */
static bool read_spec(struct model *other, const struct model *model, struct error *err) {
    const struct model_info *info = &model->info;
    struct gguf_string name = {.data = "", .size = 0};
    if (!gguf_get_string(other->file, "general.architecture", &name, err))
        return false;
    if (!gguf_string_is(name, info->architecture))
        return fail(err, "its architecture is \"%s\", and the model's is %s", gguf_quote(name).text,
                    info->architecture);
    if (!model_read_settings(other, err))
        return false;
    if (other->n_blocks == other->info.n_layers)
        return fail(err, "it has no nextn head");
    const struct gguf_value *tokens = gguf_find_value(other->file, "tokenizer.ggml.tokens");
    return check_same("layers", other->info.n_layers, info->n_layers, err) &&
           check_same("values in an embedding", other->info.width, info->width, err) &&
           check_same("tokens", tokens ? tokens->count : info->n_vocab, info->n_vocab, err) &&
           model_read_nextn_spec(other, err) &&
           check_same("values in an attention head",
                      other->layers[info->n_layers].attention.head_size,
                      model_first_attention(model)->head_size, err);
}

static bool is_read_by(const struct subgraph *subgraph, const struct gguf_tensor *tensor) {
    for (size_t i = 0; i < BUFFER_COUNT(&subgraph->weights, struct weight_source); i++)
        if (BUFFER_ITEMS(&subgraph->weights, struct weight_source)[i].tensor == tensor)
            return true;
    return false;
}

static bool check_all_used(const struct model *model, const struct subgraph *subgraph,
                           struct error *err) {
    const struct model *owner = model->assistant ? model->assistant : model;
    char block[32] = "";
    if (!model->assistant)
        snprintf(block, sizeof block, "blk.%u.", model->info.n_layers);
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(model->nextn_file, &count);
    for (const struct gguf_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        const bool is_copy = strstr(tensor->name, ".nextn.embed_tokens.") ||
                             strstr(tensor->name, ".nextn.shared_head_head.");
        const bool is_of_indexer = strstr(tensor->name, ".indexer"); /* see indexer.h */
        if (starts_with(tensor->name, block) && !is_copy && !is_of_indexer &&
            !builder_ignores_tensor(owner, tensor->name) &&
            !model_is_rope_tensor(owner, tensor->name) && !is_read_by(subgraph, tensor))
            return fail(err, "tensor %s has no place in a %s model",
                        gguf_quote_text(tensor->name).text, owner->info.architecture);
    }
    return true;
}

static bool check_graph(const struct model *model, struct error *err) {
    const struct share share = subgraph_nextn_share(model);
    struct subgraph subgraph;
    const bool ok =
        subgraph_init(&subgraph, model, &share, &SMALLEST_LIMITS, CACHE_OF(FORMAT_F16), err) &&
        check_all_used(model, &subgraph, err);
    subgraph_clear(&subgraph);
    return ok;
}

/* A head that comes without its indexer gets a window of as many tokens, as in indexer.h. */
static void replace_missing_indexer(const struct gguf *file, uint32_t block,
                                    struct attention_spec *spec) {
    char name[64];
    snprintf(name, sizeof name, "blk.%u.indexer.attn_k.weight", block);
    if (spec->indexer.ratio != 1 || gguf_find_tensor(file, name))
        return;
    spec->window = spec->indexer.top_k;
    spec->indexer = (struct indexer_spec){0};
}

static void detach(struct model *model) {
    free(model->assistant);
    model->assistant = NULL;
    model->nextn_file = NULL;
    model->info.assistant_width = 0;
}

static bool attach_assistant(struct model *model, const struct gguf *file, struct error *err) {
    model->assistant = assistant_new(model, file, err);
    if (!model->assistant)
        return false;
    model->nextn_file = file;
    model->info.assistant_width = model->assistant->info.width;
    if (check_graph(model, err))
        return true;
    detach(model);
    return false;
}

bool nextn_attach(struct model *model, const struct gguf *file, struct error *err) {
    detach(model);
    if (model->architecture->assistant)
        return attach_assistant(model, file, err);
    if (!nextn_is_possible(model))
        return fail(err, "a %s model cannot draft with a nextn head", model->info.architecture);
    struct model *other = calloc(1, sizeof *other);
    if (!other)
        return fail_no_memory(err);
    other->file = file;
    other->architecture = model->architecture;
    other->info.architecture = model->info.architecture;
    if (read_spec(other, model, err)) {
        struct layer_spec *spec = &model->layers[model->info.n_layers];
        *spec = other->layers[model->info.n_layers];
        replace_missing_indexer(file, model->info.n_layers, &spec->attention);
        spec->attention.ropes =
            spec->attention.window && model->info.window ? model->window_ropes : model->ropes;
        model->nextn_file = file;
        if (!check_graph(model, err))
            model->nextn_file = NULL;
    }
    free(other);
    return model->nextn_file != NULL;
}
