#include "kernels/format.h"

#include <stdio.h>
#include <string.h>

#include "kernels/blocks.h"
#include "kernels/decode.h"

static const struct format formats[FORMAT_ID_LIMIT] = {
    [FORMAT_F32] = {"F32", 1, 4, decode_f32},
    [FORMAT_F16] = {"F16", 1, 2, decode_f16},
    [FORMAT_BF16] = {"BF16", 1, 2, decode_bf16},
    [FORMAT_Q4_0] = {"Q4_0", 32, sizeof(struct block_q4_0), decode_q4_0},
    [FORMAT_Q4_1] = {"Q4_1", 32, sizeof(struct block_q4_1), decode_q4_1},
    [FORMAT_Q5_0] = {"Q5_0", 32, sizeof(struct block_q5_0), decode_q5_0},
    [FORMAT_Q5_1] = {"Q5_1", 32, sizeof(struct block_q5_1), decode_q5_1},
    [FORMAT_Q8_0] = {"Q8_0", 32, sizeof(struct block_q8_0), decode_q8_0},
    [FORMAT_Q4_K] = {"Q4_K", 256, sizeof(struct block_q4_k), decode_q4_k},
    [FORMAT_Q5_K] = {"Q5_K", 256, sizeof(struct block_q5_k), decode_q5_k},
    [FORMAT_Q6_K] = {"Q6_K", 256, sizeof(struct block_q6_k), decode_q6_k},

    /* Known by name and size only, so that a file that has them can be read and described. */
    [9] = {"Q8_1", 32, 36, NULL},
    [10] = {"Q2_K", 256, 84, NULL},
    [11] = {"Q3_K", 256, 110, NULL},
    [15] = {"Q8_K", 256, 292, NULL},
    [16] = {"IQ2_XXS", 256, 66, NULL},
    [17] = {"IQ2_XS", 256, 74, NULL},
    [18] = {"IQ3_XXS", 256, 98, NULL},
    [19] = {"IQ1_S", 256, 50, NULL},
    [20] = {"IQ4_NL", 32, 18, NULL},
    [21] = {"IQ3_S", 256, 110, NULL},
    [22] = {"IQ2_S", 256, 82, NULL},
    [23] = {"IQ4_XS", 256, 136, NULL},
    [24] = {"I8", 1, 1, NULL},
    [25] = {"I16", 1, 2, NULL},
    [26] = {"I32", 1, 4, NULL},
    [27] = {"I64", 1, 8, NULL},
    [28] = {"F64", 1, 8, NULL},
    [29] = {"IQ1_M", 256, 56, NULL},
    [34] = {"TQ1_0", 256, 54, NULL},
    [35] = {"TQ2_0", 256, 66, NULL},
    [39] = {"MXFP4", 32, 17, NULL},
    [40] = {"NVFP4", 64, 36, NULL},
    [41] = {"Q1_0", 128, 18, NULL},
    [42] = {"Q2_0", 64, 18, NULL},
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
