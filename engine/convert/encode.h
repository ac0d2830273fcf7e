/* Floats into the formats that conversion writes. */
#pragma once

#include "engine/convert/convert.h"
#include "kernels/format.h"

struct encoder {
    enum format_id format;
    uint32_t file_type; /* general.file_type */
    float limit;        /* magnitudes from here up do not fit */
    void (*encode)(const float *values, size_t n_values, void *blocks);
};

extern const struct encoder encoders[CONVERT_AUTO];
