#pragma once

#include "engine/arch/share.h"

/* "layer 3", "layers 0-3 and the output" or "the output", where `output` is that unit's number. */
struct layers_text {
    char text[64];
};
struct layers_text explain_units(struct range units, uint32_t output);
