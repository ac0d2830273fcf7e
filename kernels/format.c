#include "kernels/format.h"

#include <stdio.h>
#include <string.h>

#include "kernels/blocks.h"
#include "kernels/decode.h"

#define FLOAT_SCALED(id, name, size, sub_size, ...)                             \
    [FORMAT_##id] = {#id,           size,          sizeof(struct block_##name), \
                     decode_##name, expand_##name, {__VA_ARGS__},               \
                     sub_size}
#define QUANTISED(id, name, size, ...) FLOAT_SCALED(id, name, size, 0, __VA_ARGS__)
#define NO_KERNELS(id, size, bytes) \
    { .name = #id, .block_size = (size), .block_bytes = (bytes) }

static const struct format formats[FORMAT_ID_LIMIT] = {
    [FORMAT_F32] = {"F32", 1, 4, decode_f32, NULL, {.n_halves = 0}, 0},
    [FORMAT_F16] = {"F16", 1, 2, decode_f16, NULL, {.n_halves = 1}, 0},
    [FORMAT_BF16] = {"BF16", 1, 2, decode_bf16, NULL, {.n_halves = 1}, 0},
    QUANTISED(Q4_0, q4_0, 32, .n_halves = 1),
    QUANTISED(Q4_1, q4_1, 32, .n_halves = 2),
    QUANTISED(Q5_0, q5_0, 32, .n_halves = 1, .has_fifth_bits = true),
    QUANTISED(Q5_1, q5_1, 32, .n_halves = 2, .has_fifth_bits = true),
    QUANTISED(Q8_0, q8_0, 32, .n_halves = 1),
    QUANTISED(IQ4_NL, iq4_nl, 32, .n_halves = 1),
    QUANTISED(MXFP4, mxfp4, 32, .has_exponent = true),
    QUANTISED(Q2_K, q2_k, 256, .n_halves = 2, .halves_last = true),
    QUANTISED(Q3_K, q3_k, 256, .n_halves = 1, .halves_last = true),
    QUANTISED(IQ4_XS, iq4_xs, 256, .n_halves = 2),
    QUANTISED(Q4_K, q4_k, 256, .n_halves = 2),
    QUANTISED(Q5_K, q5_k, 256, .n_halves = 2, .folded_bits = 5),
    QUANTISED(Q6_K, q6_k, 256, .n_halves = 1, .halves_last = true, .folded_bits = 6),
    FLOAT_SCALED(IQ1_S, iq1_s, 256, 32, .n_halves = 1),
    QUANTISED(IQ1_M, iq1_m, 256, .n_halves = 0),
    FLOAT_SCALED(IQ2_XXS, iq2_xxs, 256, 32, .n_halves = 1),
    QUANTISED(IQ2_XS, iq2_xs, 256, .n_halves = 1),
    QUANTISED(IQ2_S, iq2_s, 256, .n_halves = 1),
    FLOAT_SCALED(IQ3_XXS, iq3_xxs, 256, 32, .n_halves = 1),
    FLOAT_SCALED(IQ3_S, iq3_s, 256, 32, .n_halves = 1),
    FLOAT_SCALED(NVFP4, nvfp4, 64, 16, .n_halves = 0),

    /* Known by name and size only, so that a file that has them can be read and described. */
    [9] = NO_KERNELS(Q8_1, 32, 36),
    [15] = NO_KERNELS(Q8_K, 256, 292),
    [24] = NO_KERNELS(I8, 1, 1),
    [25] = NO_KERNELS(I16, 1, 2),
    [26] = NO_KERNELS(I32, 1, 4),
    [27] = NO_KERNELS(I64, 1, 8),
    [28] = NO_KERNELS(F64, 1, 8),
    [34] = NO_KERNELS(TQ1_0, 256, 54),
    [35] = NO_KERNELS(TQ2_0, 256, 66),
    [41] = NO_KERNELS(Q1_0, 128, 18),
    [42] = NO_KERNELS(Q2_0, 64, 18),
};

const struct format *format_get(uint32_t id) {
    return id < FORMAT_ID_LIMIT && formats[id].name ? &formats[id] : NULL;
}

uint32_t format_id(const struct format *format) {
    return (uint32_t)(format - formats);
}

struct format_names format_runnable_names(void) {
    struct format_names names = {""};
    for (const struct format *format = formats; format < formats + FORMAT_ID_LIMIT; format++) {
        const size_t used = strlen(names.text);
        if (format_is_runnable(format))
            snprintf(names.text + used, sizeof names.text - used, "%s%s", used ? ", " : "",
                     format->name);
    }
    return names;
}
