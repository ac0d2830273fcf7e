#include "engine/arch/assistant.h"

#include <stdlib.h>

bool assistant_is_in(const struct gguf *file) {
    return gguf_find_tensor(file, "nextn.pre_projection.weight") != NULL;
}

/* Of the last of those layers that has that window; or NULL. */
static const struct attention_spec *find_lender(const struct model *model, struct range layers,
                                                uint32_t window) {
    for (uint32_t i = layers.first + layers.count; i-- > layers.first;)
        if (model->layers[i].attention.window == window)
            return &model->layers[i].attention;
    return NULL;
}

static bool check_same(const char *what, size_t its, size_t models, struct error *err) {
    return its == models || fail(err, "it was made for a model with %zu %s, and this one has %zu",
                                 its, what, models);
}

static bool check_layer(const struct model *model, const struct attention_spec *spec,
                        struct error *err) {
    const struct attention_spec *lender =
        find_lender(model, (struct range){0, model->info.n_layers}, spec->window);
    if (!lender)
        return spec->window
                   ? check_same("tokens in a window", spec->window, model->info.window, err)
                   : fail(err, "it was made for a model with a layer that has no window");
    return check_same("KV heads", spec->n_kv_heads, lender->n_kv_heads, err) &&
           check_same("values in an attention head", spec->head_size, lender->head_size, err);
}

static bool check_fit(const struct model *own, const struct model *model, struct error *err) {
    const struct gguf_value *tokens = gguf_find_value(own->file, "tokenizer.ggml.tokens");
    uint32_t width = 0;
    if (!model_get_count(own, "embedding_length_out", MAX_WIDTH, &width, err) ||
        !check_same("values in an embedding", width, model->info.width, err) ||
        (tokens && !check_same("tokens", tokens->count, model->info.n_vocab, err)))
        return false;
    for (uint32_t i = 0; i < own->info.n_layers; i++)
        if (!check_layer(model, &own->layers[i].attention, err))
            return false;
    return own->info.n_layers + model->info.n_layers <= MAX_LAYERS ||
           fail(err, "it and the model have over %d layers", MAX_LAYERS);
}

static bool read_settings(struct model *own, const struct model *model, struct error *err) {
    struct gguf_string name = {.data = "", .size = 0};
    if (!gguf_get_string(own->file, "general.architecture", &name, err))
        return false;
    if (!gguf_string_is(name, own->info.architecture))
        return fail(err, "its architecture is \"%s\", and the head of a %s model has %s",
                    gguf_quote(name).text, model->info.architecture, own->info.architecture);
    return model_read_settings(own, err) && model_check_keys(own, err) &&
           model_read_window(own, err) && check_fit(own, model, err) && model_read_rope(own, err) &&
           own->architecture->adjust(own, err);
}

struct model *assistant_new(const struct model *model, const struct gguf *file, struct error *err) {
    struct model *own = calloc(1, sizeof *own);
    if (!own) {
        error_set(err, "out of memory");
        return NULL;
    }
    own->file = file;
    own->architecture = model->architecture->assistant;
    own->info.architecture = own->architecture->name;
    if (!read_settings(own, model, err)) {
        free(own);
        return NULL;
    }
    /* A share's cuts are measured along the model's axes, and its sums are rounded alike. */
    for (size_t axis = 0; axis < AXIS_COUNT; axis++)
        own->info.axis_sizes[axis] = model->info.axis_sizes[axis];
    own->info.n_queries_each = model->info.n_queries_each;
    own->info.n_vocab = model->info.n_vocab;
    own->info.main_format = model->info.main_format;
    own->info.is_quantised = model->info.is_quantised;
    own->info.nextn_state_width = model->info.width;
    return own;
}

bool assistant_check_share(const struct model *model, const struct share *share,
                           struct error *err) {
    const struct model *own = model->assistant;
    for (uint32_t i = 0; i < own->info.n_layers; i++)
        if (!find_lender(model, share->layers, own->layers[i].attention.window))
            return fail(err, "the last stage lacks a layer whose cache the nextn head reads");
    return true;
}
