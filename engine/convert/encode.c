#include "engine/convert/encode.h"

#include <math.h>

#include "engine/quantise/direct.h"

const struct encoder encoders[CONVERT_AUTO] = {
    [CONVERT_F32] = {FORMAT_F32, 0, INFINITY, encode_f32},
    [CONVERT_F16] = {FORMAT_F16, 1, F16_LIMIT, encode_f16},
    [CONVERT_BF16] = {FORMAT_BF16, 32, BF16_LIMIT, encode_bf16},
    [CONVERT_Q8_0] = {FORMAT_Q8_0, 7, Q8_0_LIMIT, encode_q8_0},
};
