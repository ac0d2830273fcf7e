#include "master/cluster/nodes/layers_text.h"

#include <stdio.h>

struct layers_text explain_units(struct range units, uint32_t output) {
    const bool has_output = units.first + units.count > output;
    const uint32_t n_layers = units.count - has_output;
    const char *rest = has_output ? " and the output" : "";
    struct layers_text words = {"the output"};
    if (n_layers == 1)
        snprintf(words.text, sizeof words.text, "layer %u%s", units.first, rest);
    if (n_layers > 1)
        snprintf(words.text, sizeof words.text, "layers %u-%u%s", units.first,
                 units.first + n_layers - 1, rest);
    return words;
}
