/* Which of a model's layers see only a sliding window, and how wide that is. */
#include <string.h>

#include "engine/model/spec.h"
#include "kernels/numbers.h"

#define WINDOW "attention.sliding_window"
#define PATTERN "attention.sliding_window_pattern"

/* Models that were trained with a window, but whose usual files do not say so. Their fine-tunes
 * have other names, so each is known by its settings. A window of 0 in the file overrides this. */
static const struct known_window {
    const char *architecture;
    uint32_t n_layers, width, ffn_width, n_kv_heads, trained_context;
    double rope_base;
    uint32_t window;
} known_windows[] = {
    {"phi3", 32, 3072, 8192, 32, 4096, 1e4, 2047},   /* Phi-3-mini-4k */
    {"phi3", 40, 5120, 17920, 10, 4096, 1e4, 2047},  /* Phi-3-medium-4k */
    {"llama", 32, 4096, 14336, 8, 32768, 1e4, 4096}, /* Mistral 7B 0.1; 0.2 has another base */
};

static bool find_default(const struct model *model, double *window, struct error *err) {
    const struct model_info *info = &model->info;
    const struct layer_spec *first = model->layers;
    double base = 1e4;
    if (!gguf_get_float(model->file, model_key(model, "rope.freq_base").text, &base, err))
        return false;
    *window = model->architecture->window;
    for (const struct known_window *row = known_windows;
         row < known_windows + COUNT_OF(known_windows); row++)
        if (strcmp(row->architecture, info->architecture) == 0 && row->n_layers == info->n_layers &&
            row->width == info->width && row->ffn_width == first->ffn.width &&
            row->n_kv_heads == first->attention.n_kv_heads &&
            row->trained_context == info->trained_context && row->rope_base == base)
            *window = row->window;
    return true;
}

/* The pattern says for each layer whether it has the window, or is a period as in the architecture.
 */
static bool read_layer(const struct model *model, uint32_t layer, bool *is_windowed,
                       struct error *err) {
    const struct model_key key = model_key(model, PATTERN);
    const struct gguf_value *pattern = gguf_find_value(model->file, key.text);
    if (pattern && pattern->is_array)
        return model_get_layer_flag(model, PATTERN, layer, is_windowed, err);
    double period = model->architecture->window_period;
    if (!model_get_number(model, PATTERN, 0, INT32_MAX, &period, err))
        return false;
    *is_windowed = (pattern || !(model->architecture->traits & HAS_DORMANT_WINDOW)) &&
                   (period < 1 || (layer + 1) % (uint32_t)period != 0);
    return true;
}

bool model_read_window(struct model *model, struct error *err) {
    double window;
    if (!find_default(model, &window, err) ||
        !model_get_number(model, WINDOW, 0, INT32_MAX, &window, err))
        return false;
    for (uint32_t i = 0; window >= 1 && i < model->info.n_layers; i++) {
        bool is_windowed = false;
        if (!read_layer(model, i, &is_windowed, err))
            return false;
        if (is_windowed && model->layers[i].attention.n_heads)
            model->info.window = model->layers[i].attention.window = (uint32_t)window;
    }
    return true;
}
