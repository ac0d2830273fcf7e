/* Sliding windows. GGUF holds one size, and a period: the last layer of each has no window. */
#include <string.h>

#include "engine/convert/config.h"
#include "engine/convert/folder.h"
#include "kernels/numbers.h"

static bool layer_is(const json_t *layer_types, size_t layer, const char *type) {
    const char *text = json_string_value(json_array_get(layer_types, layer));
    return text && strcmp(text, type) == 0;
}

static bool find_period(struct config *config, const json_t *layer_types, struct error *err) {
    if (json_array_size(layer_types) != config->n_layers)
        return fail(err, "layer_types should list %zu layers", config->n_layers);
    size_t n_windowed = 0;
    while (layer_is(layer_types, n_windowed, "sliding_attention"))
        n_windowed++;
    config->window_period = n_windowed < config->n_layers
                                ? n_windowed + 1
                                : max_size(n_windowed + 1, config->window_period);
    for (size_t layer = 0; layer < config->n_layers; layer++) {
        const bool is_full = (layer + 1) % config->window_period == 0;
        if (!layer_is(layer_types, layer, is_full ? "full_attention" : "sliding_attention"))
            return fail(err,
                        "layer_types breaks its pattern at layer %zu; GGUF holds only equal runs "
                        "of sliding_attention, each followed by one full_attention",
                        layer);
    }
    return true;
}

static void find_lost_window(struct config *config) {
    size_t window;
    if (!json_is_false(json_object_get(config->json, "use_sliding_window")) &&
        folder_index(json_object_get(config->json, "sliding_window"), config->context, &window))
        config->lost_window = window;
}

bool config_read_window(struct config *config, struct error *err) {
    config->window_period = config->family->window_period;
    if (!config->window_period) {
        find_lost_window(config);
        return true;
    }
    const bool is_gemma = config_has_trait(config, FAMILY_LIKE_GEMMA);
    const json_t *layer_types = folder_member(config->json, "layer_types");
    if (layer_types ? !find_period(config, layer_types, err)
                    : is_gemma && !config_get_size(config->json, "sliding_window_pattern",
                                                   &config->window_period, err))
        return false;
    if (config->window_period > 1)
        return config_get_size(config->json, "sliding_window", &config->window, err);
    config->window_period = 0;
    return is_gemma || fail(err, "GGUF's %s architecture needs sliding_attention in layer_types",
                            config->family->architecture);
}
