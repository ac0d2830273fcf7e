#include "engine/arch/model.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/arch/parts.h"
#include "kernels/numbers.h"

enum { EMBED_COLS = 16 * MAX_BLOCK_SIZE };

static bool check_format(const struct gguf_tensor *tensor, struct error *err) {
    return format_is_runnable(tensor->format) ||
           fail(err,
                "tensor %s has the type %s, which is not supported (the supported ones are %s)",
                gguf_quote_text(tensor->name).text, tensor->format->name,
                format_runnable_names().text);
}

struct shape_text {
    char text[96];
};

static struct shape_text describe_shape(const size_t *dims) {
    struct shape_text shape;
    if (dims[2] == 1 && dims[3] == 1)
        snprintf(shape.text, sizeof shape.text, "[%zu, %zu]", dims[0], dims[1]);
    else
        snprintf(shape.text, sizeof shape.text, "[%zu, %zu, %zu%s]", dims[0], dims[1], dims[2],
                 dims[3] == 1 ? "" : ", ...");
    return shape;
}

const struct gguf_tensor *model_tensor(const struct model *model, const char *name, uint32_t n_cols,
                                       uint32_t n_rows, uint32_t n_stacked, struct error *err) {
    const struct gguf_tensor *tensor = gguf_find_tensor(model->file, name);
    if (!tensor) {
        error_set(err, "tensor %s is missing", name);
        return NULL;
    }
    const size_t *dims = tensor->dims;
    if (dims[0] == n_cols && dims[1] == n_rows && dims[2] == n_stacked && dims[3] == 1)
        return check_format(tensor, err) ? tensor : NULL;
    error_set(err, "tensor %s has the shape %s, but the model's settings call for %s", name,
              describe_shape(dims).text,
              describe_shape((size_t[]){n_cols, n_rows, n_stacked, 1}).text);
    return NULL;
}

static bool read_embedding(struct model *model, struct error *err) {
    static const char name[] = "token_embd.weight";
    const struct gguf_value *tokens = gguf_find_value(model->file, "tokenizer.ggml.tokens");
    const struct gguf_tensor *tensor = gguf_find_tensor(model->file, name);
    const size_t n_vocab = tokens ? tokens->count : tensor ? tensor->dims[1] : 1;
    if (n_vocab < 1 || n_vocab > MAX_WIDTH)
        return fail(err, "it has %zu tokens, but must have from 1 to %d", n_vocab, MAX_WIDTH);
    model->info.n_vocab = (uint32_t)n_vocab;
    model->embedding = model_tensor(model, name, model->info.width, model->info.n_vocab, 1, err);
    return model->embedding;
}

static bool may_go_unused(const struct model *model, const struct gguf_tensor *tensor) {
    const struct architecture *architecture = model->architecture;
    return tensor == model->embedding || model_is_rope_tensor(model, tensor->name) ||
           (architecture->unused_tensors &&
            fnmatch(architecture->unused_tensors, tensor->name, 0) == 0);
}

/* A tensor that the graph does not read would be a part of the model that is silently left out. */
static bool check_all_used(const struct model *model, const struct buffer *weights,
                           struct error *err) {
    size_t n_tensors, i = 0;
    const struct gguf_tensor *tensors = gguf_tensors(model->file, &n_tensors);
    bool *is_used = calloc(n_tensors, sizeof *is_used);
    if (!is_used)
        return fail_no_memory(err);
    for (size_t j = 0; j < BUFFER_COUNT(weights, struct weight_source); j++)
        is_used[BUFFER_ITEMS(weights, struct weight_source)[j].tensor - tensors] = true;
    while (i < n_tensors && (is_used[i] || may_go_unused(model, &tensors[i])))
        i++;
    free(is_used);
    return i == n_tensors || fail(err, "tensor %s has no place in a %s model",
                                  gguf_quote_text(tensors[i].name).text, model->info.architecture);
}

/* Building the whole graph looks up and checks every tensor that the architecture needs. */
static bool check_graph(const struct model *model, struct error *err) {
    const struct share whole = {.layers = {0, model->info.n_layers}, .has_output = true};
    struct blueprint blueprint;
    const bool ok = blueprint_init(&blueprint, model, &whole,
                                   &(struct segment_limits){1, 1, 1, 1, 0}, FORMAT_F16, err) &&
                    check_all_used(model, &blueprint.weights, err);
    blueprint_clear(&blueprint);
    return ok;
}

static bool count_tensors(struct model *model, struct error *err) {
    size_t n_tensors, bytes[FORMAT_ID_LIMIT] = {0};
    const struct gguf_tensor *tensors = gguf_tensors(model->file, &n_tensors);
    for (size_t i = 0; i < n_tensors; i++) {
        const struct format *format = tensors[i].format;
        model->info.weight_bytes += tensors[i].bytes;
        const size_t n_cols = max_size(tensors[i].dims[0], format->block_size);
        const size_t n_padded =
            format_is_quantised(format) ? round_up(n_cols, MAX_BLOCK_SIZE) : n_cols;
        model->info.padded_bytes +=
            tensors[i].bytes / format_bytes(format, n_cols) * format_bytes(format, n_padded);
        model->info.n_parameters += gguf_tensor_n_values(&tensors[i]);
        model->info.is_quantised |= format_is_quantised(format);
        bytes[format_id(format)] += tensors[i].bytes;
        if (bytes[format_id(format)] > bytes[model->info.main_format])
            model->info.main_format = format_id(format);
    }
    return n_tensors > 0 || fail(err, "it has no tensors, only metadata such as a vocabulary");
}

static bool read_model(struct model *model, struct error *err) {
    struct gguf_string name = {0};
    if (!gguf_get_string(model->file, "general.architecture", &name, err))
        return false;
    if (!name.data)
        return fail(err, "the key general.architecture is missing");
    model->architecture = architecture_find(name, err);
    if (!model->architecture)
        return false;
    model->info.architecture = model->architecture->name;
    if (!count_tensors(model, err) || !model_read_settings(model, err) ||
        !model_check_keys(model, err) || !model_read_window(model, err) ||
        !model_read_rope(model, err))
        return false;
    if (model->architecture->adjust)
        model->architecture->adjust(model);
    return read_embedding(model, err) && check_graph(model, err);
}

struct model *model_new(const struct gguf *file, struct error *err) {
    struct model *model = calloc(1, sizeof *model);
    if (!model) {
        error_set(err, "out of memory");
        return NULL;
    }
    model->file = file;
    if (read_model(model, err))
        return model;
    error_prefix(err, "%s", gguf_path(file));
    free(model);
    return NULL;
}

void model_free(struct model *model) {
    free(model);
}

const struct model_info *model_info(const struct model *model) {
    return &model->info;
}

const struct gguf *model_gguf(const struct model *model) {
    return model->file;
}

bool model_is_windowed(const struct model *model, uint32_t layer) {
    return model->layers[layer].is_windowed;
}

bool model_embed(const struct model *model, int32_t token, float *out, struct error *err) {
    const struct format *format = model->embedding->format;
    const size_t width = model->info.width;
    for (size_t first = 0; first < width; first += EMBED_COLS) {
        const size_t n_cols = min_size(EMBED_COLS, width - first);
        float stored[EMBED_COLS]; /* no format takes more room */
        if (!gguf_read_tensor(model->embedding, format_bytes(format, (size_t)token * width + first),
                              format_bytes(format, n_cols), stored, err))
            return false;
        format->decode(stored, n_cols / format->block_size, out + first);
    }
    for (size_t i = 0; model->embedding_scale != 1 && i < width; i++)
        out[i] *= model->embedding_scale;
    return true;
}

bool model_has_narrow_sums(const struct model_info *info) {
    return format_is_quantised(format_get(info->main_format));
}
