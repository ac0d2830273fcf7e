#include "engine/quantise/target.h"

#include <string.h>
#include <strings.h>

#include "engine/quantise/direct.h"
#include "engine/quantise/fit.h"
#include "engine/quantise/span.h"

static const struct target_format targets[FORMAT_ID_LIMIT] = {
    [FORMAT_F32] = {INFINITY, .encode = encode_f32},
    [FORMAT_F16] = {F16_LIMIT, .encode = encode_f16},
    [FORMAT_BF16] = {BF16_LIMIT, .encode = encode_bf16},
    [FORMAT_Q8_0] = {Q8_0_LIMIT, FORMAT_F16, .encode = encode_q8_0},
    [FORMAT_MXFP4] = {MXFP4_LIMIT, FORMAT_F16, .encode = encode_mxfp4},
    [FORMAT_Q4_0] = {LARGEST_HALF * 8, FORMAT_F16, .grid = {pack_q4_0, 32, .quants = {-8, 7}}},
    [FORMAT_Q4_1] = {LARGEST_HALF, FORMAT_F16, .grid = {pack_q4_1, 32, .quants = {0, 15}}},
    [FORMAT_Q5_0] = {LARGEST_HALF * 16, FORMAT_F16, .grid = {pack_q5_0, 32, .quants = {-16, 15}}},
    [FORMAT_Q5_1] = {LARGEST_HALF, FORMAT_F16, .grid = {pack_q5_1, 32, .quants = {0, 31}}},
    [FORMAT_Q2_K] = {LARGEST_HALF * 15, FORMAT_Q4_0,
                     .grid = {pack_q2_k, 16, {0, 3}, {0, 15}, 13, {-0.4F, 0.5F}}},
    [FORMAT_Q3_K] = {LARGEST_HALF * 32 * 4, FORMAT_Q4_0,
                     .grid = {pack_q3_k, 16, {-4, 3}, {-32, 31}, 4, {-1, 0.8F}}},
    [FORMAT_Q4_K] = {LARGEST_HALF * 63, FORMAT_Q5_0,
                     .grid = {pack_q4_k, 32, {0, 15}, {0, 63}, 21, {-0.9F, 0.6F}}},
    [FORMAT_Q5_K] = {LARGEST_HALF * 63, FORMAT_Q5_1,
                     .grid = {pack_q5_k, 32, {0, 31}, {0, 63}, 21, {-1, 0.6F}}},
    [FORMAT_Q6_K] = {LARGEST_HALF * 128 * 32, FORMAT_Q8_0,
                     .grid = {pack_q6_k, 16, {-32, 31}, {-128, 127}, 14, {-6, 0.6F}}},
};

const struct target_format *target_get(const struct format *format) {
    const struct target_format *target = &targets[format_id(format)];
    return target->limit > 0 ? target : NULL;
}

const struct format *target_find_format(const char *name) {
    for (uint32_t id = 0; id < FORMAT_ID_LIMIT; id++)
        if (targets[id].limit > 0 && strcasecmp(name, format_get(id)->name) == 0)
            return format_get(id);
    return NULL;
}

struct format_names target_format_names(void) {
    struct format_names names = {""};
    char *end = names.text;
    for (uint32_t id = 0; id < FORMAT_ID_LIMIT; id++)
        if (targets[id].limit > 0)
            end = stpcpy(stpcpy(end, end == names.text ? "" : ", "), format_get(id)->name);
    return names;
}

void target_encode(const struct format *format, const float *values, size_t n_values, void *blocks,
                   float *rounded) {
    const struct target_format *target = target_get(format);
    if (target->encode) {
        target->encode(values, n_values, blocks);
        format->decode(blocks, n_values / format->block_size, rounded);
    } else if (format->block_size == target->grid.run_size) {
        span_blocks(&target->grid, format, values, n_values, blocks, rounded);
    } else {
        fit_blocks(&target->grid, format, values, n_values, blocks, rounded);
    }
}
