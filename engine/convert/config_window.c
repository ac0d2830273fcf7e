/* Sliding windows. GGUF holds one size, and either a flag for each layer or a period, the last
 * layer of which has no window. llama.cpp reads only a period, and only for the families with one.
 */
#include <string.h>

#include "engine/convert/config.h"
#include "engine/convert/folder.h"
#include "kernels/numbers.h"

enum { MAX_FLAGGED_LAYERS = 1 << 16 };

static bool layer_is(const json_t *layer_types, size_t layer, const char *type) {
    const char *text = json_string_value(json_array_get(layer_types, layer));
    return text && strcmp(text, type) == 0;
}

bool config_find_period(const struct config *config, const char *kind, size_t *period,
                        struct error *err) {
    const json_t *layer_types = folder_member(config->json, "layer_types");
    if (json_array_size(layer_types) != config->n_layers)
        return fail(err, "layer_types should list %zu layers", config->n_layers);
    size_t n_leading = 0;
    while (layer_is(layer_types, n_leading, kind))
        n_leading++;
    *period = n_leading < config->n_layers ? n_leading + 1 : max_size(n_leading + 1, *period);
    for (size_t layer = 0; layer < config->n_layers; layer++)
        if (!layer_is(layer_types, layer, (layer + 1) % *period == 0 ? "full_attention" : kind))
            return fail(err,
                        "layer_types breaks its pattern at layer %zu; GGUF holds only equal runs "
                        "of %s, each followed by one full_attention",
                        layer, kind);
    return true;
}

static bool flag_layers(struct config *config, struct error *err) {
    const json_t *json = config->json, *layer_types = folder_member(json, "layer_types");
    const json_t *n_full = config_has_trait(config, FAMILY_SLIDES_LATE)
                               ? folder_member(json, "max_window_layers")
                               : NULL;
    if (json_is_false(json_object_get(json, "use_sliding_window")) ||
        !folder_member(json, "sliding_window"))
        return true;
    if (config->n_layers > MAX_FLAGGED_LAYERS)
        return fail(err, "num_hidden_layers is over %d", MAX_FLAGGED_LAYERS);
    for (size_t layer = 0; layer < config->n_layers; layer++) {
        const bool is_windowed = layer_types ? layer_is(layer_types, layer, "sliding_attention")
                                             : (double)layer >= json_number_value(n_full);
        if (layer_types && !is_windowed && !layer_is(layer_types, layer, "full_attention"))
            return fail(err,
                        "layer_types should be sliding_attention or full_attention for layer %zu",
                        layer);
        BUFFER_PUSH(&config->windowed_layers, bool, is_windowed);
    }
    return (!config->windowed_layers.failed || fail_no_memory(err)) &&
           config_get_size(json, "sliding_window", &config->window, err);
}

bool config_read_window(struct config *config, struct error *err) {
    config->window_period = config->family->window_period;
    if (!config->window_period)
        return !config_has_trait(config, FAMILY_MAY_SLIDE) || flag_layers(config, err);
    const bool is_gemma = config_has_trait(config, FAMILY_LIKE_GEMMA);
    const json_t *layer_types = folder_member(config->json, "layer_types");
    if (layer_types ? !config_find_period(config, "sliding_attention", &config->window_period, err)
                    : is_gemma && !config_get_size(config->json, "sliding_window_pattern",
                                                   &config->window_period, err))
        return false;
    if (config->window_period > 1)
        return config_get_size(config->json, "sliding_window", &config->window, err);
    config->window_period = 0;
    return is_gemma || fail(err, "GGUF's %s architecture needs sliding_attention in layer_types",
                            config->family->architecture);
}
