#include "engine/model/model.h"

#include <assert.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "engine/model/spec.h"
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

/* Converters differ in where they put a size of 1, as for a convolution's taps. */
static bool has_shape(const size_t dims[4], const size_t wanted[4]) {
    const size_t skipped = dims[1] == 1 && wanted[2] == 1;
    return dims[0] == wanted[0] && dims[1 + skipped] == wanted[1] &&
           dims[2 + skipped] == wanted[2] && dims[3] == 1;
}

const struct gguf_tensor *model_tensor(const struct gguf *file, const char *name, uint32_t n_cols,
                                       uint32_t n_rows, uint32_t n_stacked, struct error *err) {
    const struct gguf_tensor *tensor = gguf_find_tensor(file, name);
    if (!tensor) {
        error_set(err, "tensor %s is missing", name);
        return NULL;
    }
    const size_t *dims = tensor->dims, wanted[] = {n_cols, n_rows, n_stacked, 1};
    if (has_shape(dims, wanted))
        return check_format(tensor, err) ? tensor : NULL;
    error_set(err, "tensor %s has the shape %s, but the model's settings call for %s", name,
              describe_shape(dims).text, describe_shape(wanted).text);
    return NULL;
}

uint32_t layer_axis_size(const struct layer_spec *layer, enum axis axis) {
    const struct ffn_spec *ffn = &layer->ffn;
    const uint32_t sizes[AXIS_COUNT] = {
        [AXIS_KV_HEADS] = layer->attention.n_kv_heads,
        [AXIS_RECURRENT_HEADS] = layer->delta.n_key_heads,
        [AXIS_FFN] = ffn->n_experts ? ffn->n_experts * ffn->expert_width : ffn->width};
    return sizes[axis];
}

const struct attention_spec *model_first_attention(const struct model *model) {
    for (uint32_t i = 0; i < model->info.n_layers; i++)
        if (model->layers[i].attention.n_heads)
            return &model->layers[i].attention;
    return NULL;
}

const struct model_info *model_info(const struct model *model) {
    return &model->info;
}

const struct gguf *model_gguf(const struct model *model) {
    return model->file;
}

const struct gguf *model_nextn_gguf(const struct model *model) {
    return model->nextn_file;
}

bool model_check_predicts(const struct model *model, struct error *err) {
    return !model->info.is_encoder ||
           fail(err,
                "a %s model is an encoder, which predicts no tokens; it only embeds or reranks "
                "texts, with `shoal embed` or the server's /v1/embeddings and /v1/rerank",
                model->info.architecture);
}

bool model_is_vision_tensor(const struct model *model, const struct gguf_tensor *tensor) {
    return model->architecture->traits & HAS_VISION_TENSORS &&
           (strncmp(tensor->name, "v.", 2) == 0 || strncmp(tensor->name, "mm.", 3) == 0);
}

bool patterns_match(const char *const *patterns, const char *name) {
    while (patterns && *patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return patterns && *patterns;
}

uint32_t model_add_lane(struct model *model, struct lane lane) {
    assert(model->n_lanes < MAX_LANES);
    model->lanes[++model->n_lanes] = lane;
    return model->n_lanes;
}

/* The first layer makes the streams, as copies of the embedding. */
uint32_t model_residual_width(const struct model *model, uint32_t layer) {
    return model->info.width * (layer ? model->streams.count : 1);
}

uint32_t model_entry_width(const struct model *model, uint32_t layer) {
    uint32_t width = model_residual_width(model, layer);
    for (uint32_t i = 1; i <= model->n_lanes; i++)
        width += lane_enters(&model->lanes[i], layer) ? model->lanes[i].width : 0;
    return width;
}

bool model_read_row(const struct gguf_tensor *tensor, size_t row, float *out, struct error *err) {
    const struct format *format = tensor->format;
    const size_t width = tensor->dims[0];
    for (size_t first = 0; first < width; first += EMBED_COLS) {
        const size_t n_cols = min_size(EMBED_COLS, width - first);
        float stored[EMBED_COLS]; /* no format takes more room */
        if (!gguf_read_tensor(tensor, format_bytes(format, row * width + first),
                              format_bytes(format, n_cols), stored, err))
            return false;
        format->decode(stored, n_cols / format->block_size, out + first);
    }
    return true;
}

bool model_embed(const struct model *model, int32_t token, float *out, struct error *err) {
    if (!model_read_row(model->embedding, (size_t)token, out, err))
        return false;
    for (size_t i = 0; model->embedding_scale != 1 && i < model->info.width; i++)
        out[i] *= model->embedding_scale;
    return true;
}

bool model_look_up(const struct model *model, const int32_t *text, size_t position, float *out,
                   struct error *err) {
    const struct architecture *architecture = model->architecture;
    return model_embed(model, text[position], out, err) &&
           (!architecture->look_up || architecture->look_up(model, text, position, out, err));
}

bool model_has_narrow_sums(const struct model_info *info) {
    return format_is_quantised(format_get(info->main_format));
}
