#include "engine/quantise/mix.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "kernels/numbers.h"

/* A list of rules ends with {0}, and the first that applies wins. */
struct mix_rule {
    enum role role;
    enum format_id format;
    bool (*applies)(const struct matrix_traits *matrix);
};

static bool always(const struct matrix_traits *matrix) {
    (void)matrix;
    return true;
}

static bool in_first_two(const struct matrix_traits *matrix) {
    return matrix->layer < 2;
}

static bool in_first_four(const struct matrix_traits *matrix) {
    return matrix->layer < 4;
}

static bool in_first_sixteenth(const struct matrix_traits *matrix) {
    return matrix->layer < matrix->n_layers / 16;
}

static bool in_first_eighth(const struct matrix_traits *matrix) {
    return matrix->layer < matrix->n_layers / 8;
}

/* The first and last eighths, and every third layer between them. */
static bool in_boosted_layer(const struct matrix_traits *matrix) {
    return in_first_eighth(matrix) || matrix->layer >= 7 * matrix->n_layers / 8 ||
           (matrix->layer - matrix->n_layers / 8) % 3 == 2;
}

static bool with_few_kv_heads(const struct matrix_traits *matrix) {
    return matrix->heads_per_kv_head >= 4;
}

static bool with_eight_experts(const struct matrix_traits *matrix) {
    return matrix->n_experts == 8;
}

static bool without_eight_experts(const struct matrix_traits *matrix) {
    return !with_eight_experts(matrix);
}

static const struct mix_rule q5_k_m[] = {
    {ROLE_VALUES, FORMAT_Q6_K, in_boosted_layer},
    {ROLE_DOWN, FORMAT_Q6_K, in_boosted_layer},
    {0},
};
static const struct mix_rule q4_k_m[] = {
    {ROLE_VALUES, FORMAT_Q6_K, in_boosted_layer},
    {ROLE_ATTENTION_OUTPUT, FORMAT_Q5_K, with_eight_experts},
    {ROLE_DOWN, FORMAT_Q6_K, in_boosted_layer},
    {0},
};
static const struct mix_rule q4_k_s[] = {
    {ROLE_VALUES, FORMAT_Q5_K, in_first_four},
    {ROLE_ATTENTION_OUTPUT, FORMAT_Q5_K, with_eight_experts},
    {ROLE_DOWN, FORMAT_Q5_K, in_first_eighth},
    {0},
};
static const struct mix_rule q3_k_l[] = {
    {ROLE_VALUES, FORMAT_Q5_K, always},
    {ROLE_ATTENTION_OUTPUT, FORMAT_Q5_K, without_eight_experts},
    {ROLE_DOWN, FORMAT_Q5_K, always},
    {0},
};
static const struct mix_rule q3_k_m[] = {
    {ROLE_VALUES, FORMAT_Q5_K, in_first_two},
    {ROLE_VALUES, FORMAT_Q4_K, always},
    {ROLE_ATTENTION_OUTPUT, FORMAT_Q5_K, with_eight_experts},
    {ROLE_ATTENTION_OUTPUT, FORMAT_Q4_K, always},
    {ROLE_DOWN, FORMAT_Q5_K, in_first_sixteenth},
    {ROLE_DOWN, FORMAT_Q4_K, always},
    {0},
};
static const struct mix_rule q3_k_s[] = {
    {ROLE_ATTENTION_OUTPUT, FORMAT_Q5_K, with_eight_experts},
    {0},
};
static const struct mix_rule q2_k[] = {
    {ROLE_VALUES, FORMAT_Q4_K, with_few_kv_heads},
    {ROLE_VALUES, FORMAT_Q3_K, always},
    {ROLE_ATTENTION_OUTPUT, FORMAT_Q5_K, with_eight_experts},
    {ROLE_ATTENTION_OUTPUT, FORMAT_Q3_K, always},
    {ROLE_DOWN, FORMAT_Q3_K, always},
    {0},
};

static const struct mix mixes[] = {
    {"Q8_0", NULL, 7, FORMAT_Q8_0, NULL},        {"Q6_K", NULL, 18, FORMAT_Q6_K, NULL},
    {"Q5_K_M", "Q5_K", 17, FORMAT_Q5_K, q5_k_m}, {"Q5_K_S", NULL, 16, FORMAT_Q5_K, NULL},
    {"Q4_K_M", "Q4_K", 15, FORMAT_Q4_K, q4_k_m}, {"Q4_K_S", NULL, 14, FORMAT_Q4_K, q4_k_s},
    {"Q3_K_L", NULL, 13, FORMAT_Q3_K, q3_k_l},   {"Q3_K_M", "Q3_K", 12, FORMAT_Q3_K, q3_k_m},
    {"Q3_K_S", NULL, 11, FORMAT_Q3_K, q3_k_s},   {"Q2_K", NULL, 10, FORMAT_Q2_K, q2_k},
    {"Q5_1", NULL, 9, FORMAT_Q5_1, NULL},        {"Q5_0", NULL, 8, FORMAT_Q5_0, NULL},
    {"Q4_1", NULL, 3, FORMAT_Q4_1, NULL},        {"Q4_0", NULL, 2, FORMAT_Q4_0, NULL},
    {"MXFP4_MOE", NULL, 38, FORMAT_MXFP4, NULL}, {"F16", NULL, 1, FORMAT_F16, NULL},
    {"BF16", NULL, 32, FORMAT_BF16, NULL},       {"F32", NULL, 0, FORMAT_F32, NULL},
};

const struct mix *mix_find(const char *name) {
    for (const struct mix *mix = mixes; mix < mixes + COUNT_OF(mixes); mix++) {
        char number[16];
        snprintf(number, sizeof number, "%u", mix->file_type);
        if (strcasecmp(name, mix->name) == 0 || strcmp(name, number) == 0 ||
            (mix->alias && strcasecmp(name, mix->alias) == 0))
            return mix;
    }
    return NULL;
}

static enum format_id follow_rules(const struct mix *mix, const struct matrix_traits *matrix) {
    for (const struct mix_rule *rule = mix->rules; rule && rule->applies; rule++)
        if (rule->role == matrix->role && rule->applies(matrix))
            return rule->format;
    return mix->usual;
}

enum format_id mix_choose(const struct mix *mix, const struct matrix_traits *matrix) {
    if (!format_is_quantised(format_get(mix->usual)) || mix->usual == FORMAT_Q8_0)
        return mix->usual;
    if (mix->usual == FORMAT_MXFP4)
        return matrix->is_experts ? FORMAT_MXFP4 : FORMAT_Q8_0;
    if (matrix->role == ROLE_OUTPUT)
        return FORMAT_Q6_K;
    /* In these two kinds of model, keys and values are so small a part that bits cost little. */
    if (with_eight_experts(matrix) && (matrix->role == ROLE_KEYS || matrix->role == ROLE_VALUES))
        return FORMAT_Q8_0;
    const enum format_id format = follow_rules(mix, matrix);
    const bool is_coarse = format == FORMAT_Q3_K || format == FORMAT_Q4_K;
    return matrix->is_70b && matrix->role == ROLE_VALUES && is_coarse ? FORMAT_Q5_K : format;
}
