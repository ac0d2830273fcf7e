/* llama.cpp's recipes: a usual format, and the matrices that get more bits. */
#pragma once

#include "kernels/format.h"

#define MIX_NAMES                                                                            \
    "Q8_0, Q6_K, Q5_K_M, Q5_K_S, Q4_K_M, Q4_K_S, Q3_K_L, Q3_K_M, Q3_K_S, Q2_K, Q5_1, Q5_0, " \
    "Q4_1, Q4_0, MXFP4_MOE, F16, BF16 or F32"

enum role { ROLE_OTHER, ROLE_OUTPUT, ROLE_KEYS, ROLE_VALUES, ROLE_ATTENTION_OUTPUT, ROLE_DOWN };

/* All that a recipe asks about a matrix and its model. */
struct matrix_traits {
    enum role role;
    bool is_experts;
    size_t layer, n_layers;
    size_t n_experts, heads_per_kv_head;
    bool is_70b;
};

struct mix_rule;

struct mix {
    const char *name, *alias;
    uint32_t file_type; /* general.file_type */
    enum format_id usual;
    const struct mix_rule *rules; /* optional */
};

/* By its name or alias in any case, or by its file type's number. NULL if there is none. */
const struct mix *mix_find(const char *name);

/* The format that it wants, whatever the length of the rows. */
enum format_id mix_choose(const struct mix *mix, const struct matrix_traits *matrix);
