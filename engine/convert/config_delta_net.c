/* The settings of a hybrid's delta nets, and which layers they are in. */
#include "engine/convert/config.h"

bool config_read_delta_nets(struct config *config, struct error *err) {
    struct delta_settings *delta = &config->delta;
    const json_t *json = config->json;
    if (!config_has_trait(config, FAMILY_HAS_DELTA_NETS))
        return true;
    if (!config_get_size(json, "linear_num_key_heads", &delta->n_key_heads, err) ||
        !config_get_size(json, "linear_num_value_heads", &delta->n_value_heads, err) ||
        !config_get_size(json, "linear_key_head_dim", &delta->key_size, err) ||
        !config_get_size(json, "linear_value_head_dim", &delta->value_size, err) ||
        !config_get_size(json, "linear_conv_kernel_dim", &delta->n_taps, err))
        return false;
    if (delta->n_value_heads % delta->n_key_heads != 0)
        return fail(err,
                    "linear_num_value_heads (%zu) is not a multiple of linear_num_key_heads (%zu)",
                    delta->n_value_heads, delta->n_key_heads);
    if (delta->n_value_heads * delta->value_size > CONFIG_MAX_SIZE)
        return fail(err, "linear_num_value_heads times linear_value_head_dim is over %d",
                    CONFIG_MAX_SIZE);
    return folder_member(json, "layer_types")
               ? config_find_period(config, "linear_attention", &delta->period, err)
               : config_get_size(json, "full_attention_interval", &delta->period, err);
}
