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

bool config_read_optional_window(struct config *config, const char *n_full_key, struct error *err) {
    const json_t *json = config->json, *layer_types = folder_member(json, "layer_types");
    const json_t *n_full = n_full_key ? folder_member(json, n_full_key) : NULL;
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

bool config_read_periodic_window(struct config *config, size_t period, struct error *err) {
    if (folder_member(config->json, "layer_types") &&
        !config_find_period(config, "sliding_attention", &period, err))
        return false;
    if (period == 1)
        return true;
    config->window_period = period;
    return config_get_size(config->json, "sliding_window", &config->window, err);
}
