#include "kernels/format.h"

#include <stdio.h>
#include <string.h>

#include "kernels/blocks.h"
#include "kernels/decode.h"

#define QUANTISED(id, name, size, ...)                                          \
    [FORMAT_##id] = {#id,           size,          sizeof(struct block_##name), \
                     decode_##name, expand_##name, {__VA_ARGS__}}
#define NO_KERNELS(id, size, bytes) \
    { .name = #id, .block_size = (size), .block_bytes = (bytes) }

static const struct format formats[FORMAT_ID_LIMIT] = {
    [FORMAT_F32] = {"F32", 1, 4, decode_f32, NULL, {.n_halves = 0}},
    [FORMAT_F16] = {"F16", 1, 2, decode_f16, NULL, {.n_halves = 1}},
    [FORMAT_BF16] = {"BF16", 1, 2, decode_bf16, NULL, {.n_halves = 1}},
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

    /* Known by name and size only, so that a file that has them can be read and described. */
    [9] = NO_KERNELS(Q8_1, 32, 36),
    [15] = NO_KERNELS(Q8_K, 256, 292),
    [16] = NO_KERNELS(IQ2_XXS, 256, 66),
    [17] = NO_KERNELS(IQ2_XS, 256, 74),
    [18] = NO_KERNELS(IQ3_XXS, 256, 98),
    [19] = NO_KERNELS(IQ1_S, 256, 50),
    [21] = NO_KERNELS(IQ3_S, 256, 110),
    [22] = NO_KERNELS(IQ2_S, 256, 82),
    [24] = NO_KERNELS(I8, 1, 1),
    [25] = NO_KERNELS(I16, 1, 2),
    [26] = NO_KERNELS(I32, 1, 4),
    [27] = NO_KERNELS(I64, 1, 8),
    [28] = NO_KERNELS(F64, 1, 8),
    [29] = NO_KERNELS(IQ1_M, 256, 56),
    [34] = NO_KERNELS(TQ1_0, 256, 54),
    [35] = NO_KERNELS(TQ2_0, 256, 66),
    [40] = NO_KERNELS(NVFP4, 64, 36),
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
