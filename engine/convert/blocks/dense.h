/* The parts of an ordinary layer, as llama's checkpoints name them. */
#pragma once

#include "engine/convert/scope.h"

enum bias { BIAS_NONE, BIAS_IF_PRESENT, BIAS_REQUIRED };

struct attention_form {
    enum bias input_bias, output_bias;
    bool pairs_neighbours; /* GGUF's RoPE pairs (2i, 2i+1), where the source's has (i, i + d/2) */
    bool has_gates;        /* each head's query is followed by one */
};

/* The four matrices. */
void dense_attention(const struct scope *at, struct attention_form form);
void dense_head_norms(const struct scope *at);

/* The norm before attention, and the one before the FFN, which has two names in GGUF. */
void dense_attention_norm(const struct scope *at);
void dense_ffn_norm(const struct scope *at, const char *target);

/* The gate, up and down matrices of the module, such as "mlp.". Their names in GGUF end so. */
void dense_ffn(const struct scope *at, const char *module, const char *ending, size_t size,
               enum bias bias);

/* A matrix with its bias. The names have no suffix. */
void dense_linear(const struct scope *at, const char *source, const char *target, size_t n_rows,
                  size_t n_columns, enum bias bias);
