/* Small seeded models with quantised weights, as a cmocka group's state: a llama with biases, and a
 * qwen35 with a recurrent layer and then one of attention. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/arch/load.h"
#include "engine/gguf/writer.h"
#include "kernels/numbers.h"
#include "tests/random.h"
#include "tests/unit/unit.h"

enum { TINY_LAYERS = 2, TINY_WIDTH = 192, TINY_KV_WIDTH = 96, TINY_FFN = 160, TINY_VOCAB = 150 };

struct tiny_model {
    struct gguf *file;
    struct model *model;
};

enum {
    TINY_HEAD = 32,
    TINY_KEY_HEADS = 3,
    TINY_VALUE_HEADS = TINY_WIDTH / TINY_HEAD,
    TINY_TAPS = 4
};
enum { TINY_CHANNELS = 2 * TINY_KEY_HEADS * TINY_HEAD + TINY_WIDTH };

/* Where a tensor is: the ends of any model, or kinds of layer. */
enum {
    TINY_ENDS = 1,
    TINY_LLAMA = 2,
    TINY_DELTA = 4,
    TINY_GATED = 8,
    TINY_HYBRID = TINY_DELTA | TINY_GATED
};

static inline size_t tiny_model_tensors(struct gguf_tensor *tensors, bool is_recurrent) {
    static const struct {
        const char *name;
        size_t n_cols, n_rows;
        int places;
    } shapes[] = {
        {"token_embd.weight", TINY_WIDTH, TINY_VOCAB, TINY_ENDS},
        {"output.weight", TINY_WIDTH, TINY_VOCAB, TINY_ENDS},
        {"output_norm.weight", TINY_WIDTH, 1, TINY_ENDS},
        {"attn_norm.weight", TINY_WIDTH, 1, TINY_LLAMA | TINY_HYBRID},
        {"attn_q.weight", TINY_WIDTH, TINY_WIDTH, TINY_LLAMA},
        {"attn_q.weight", TINY_WIDTH, (size_t)2 * TINY_WIDTH, TINY_GATED},
        {"attn_q_norm.weight", TINY_HEAD, 1, TINY_GATED},
        {"attn_k.weight", TINY_WIDTH, TINY_KV_WIDTH, TINY_LLAMA | TINY_GATED},
        {"attn_k.bias", TINY_KV_WIDTH, 1, TINY_LLAMA},
        {"attn_k_norm.weight", TINY_HEAD, 1, TINY_GATED},
        {"attn_v.weight", TINY_WIDTH, TINY_KV_WIDTH, TINY_LLAMA | TINY_GATED},
        {"attn_output.weight", TINY_WIDTH, TINY_WIDTH, TINY_LLAMA | TINY_GATED},
        {"attn_output.bias", TINY_WIDTH, 1, TINY_LLAMA},
        {"attn_qkv.weight", TINY_WIDTH, TINY_CHANNELS, TINY_DELTA},
        {"attn_gate.weight", TINY_WIDTH, TINY_WIDTH, TINY_DELTA},
        {"ssm_conv1d.weight", TINY_TAPS, TINY_CHANNELS, TINY_DELTA},
        {"ssm_alpha.weight", TINY_WIDTH, TINY_VALUE_HEADS, TINY_DELTA},
        {"ssm_beta.weight", TINY_WIDTH, TINY_VALUE_HEADS, TINY_DELTA},
        {"ssm_a", TINY_VALUE_HEADS, 1, TINY_DELTA},
        {"ssm_dt.bias", TINY_VALUE_HEADS, 1, TINY_DELTA},
        {"ssm_norm.weight", TINY_HEAD, 1, TINY_DELTA},
        {"ssm_out.weight", TINY_WIDTH, TINY_WIDTH, TINY_DELTA},
        {"ffn_norm.weight", TINY_WIDTH, 1, TINY_LLAMA},
        {"post_attention_norm.weight", TINY_WIDTH, 1, TINY_HYBRID},
        {"ffn_gate.weight", TINY_WIDTH, TINY_FFN, TINY_LLAMA | TINY_HYBRID},
        {"ffn_up.weight", TINY_WIDTH, TINY_FFN, TINY_LLAMA | TINY_HYBRID},
        {"ffn_up.bias", TINY_FFN, 1, TINY_LLAMA},
        {"ffn_down.weight", TINY_FFN, TINY_WIDTH, TINY_LLAMA | TINY_HYBRID},
        {"ffn_down.bias", TINY_WIDTH, 1, TINY_LLAMA},
    };
    const int places[1 + TINY_LAYERS] = {TINY_ENDS, is_recurrent ? TINY_DELTA : TINY_LLAMA,
                                         is_recurrent ? TINY_GATED : TINY_LLAMA};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (int layer = -1; layer < TINY_LAYERS; layer++) {
            if (!(shapes[i].places & places[layer + 1]))
                continue;
            const size_t n_cols = shapes[i].n_cols, n_rows = shapes[i].n_rows;
            const struct format *format =
                format_get(n_rows > 1 && n_cols > TINY_TAPS ? FORMAT_Q8_0 : FORMAT_F32);
            struct gguf_tensor *tensor = &tensors[count++];
            *tensor = (struct gguf_tensor){.format = format,
                                           .rank = n_rows > 1 ? 2 : 1,
                                           .dims = {n_cols, n_rows, 1, 1},
                                           .bytes = format_bytes(format, n_cols * n_rows)};
            if (layer >= 0)
                snprintf(tensor->name, sizeof tensor->name, "blk.%d.%s", layer, shapes[i].name);
            else
                snprintf(tensor->name, sizeof tensor->name, "%s", shapes[i].name);
        }
    return count;
}

static inline void tiny_model_add_keys(struct gguf_writer *writer, bool is_recurrent) {
    static const struct {
        const char *name;
        uint32_t value;
        bool is_recurrent_only;
    } counts[] = {
        {"block_count", TINY_LAYERS, false},
        {"context_length", 4096, false},
        {"embedding_length", TINY_WIDTH, false},
        {"feed_forward_length", TINY_FFN, false},
        {"attention.head_count", TINY_WIDTH / TINY_HEAD, false},
        {"attention.head_count_kv", TINY_KV_WIDTH / TINY_HEAD, false},
        {"full_attention_interval", 2, true},
        {"ssm.group_count", TINY_KEY_HEADS, true},
        {"ssm.time_step_rank", TINY_VALUE_HEADS, true},
        {"ssm.state_size", TINY_HEAD, true},
        {"ssm.inner_size", TINY_WIDTH, true},
        {"ssm.conv_kernel", TINY_TAPS, true},
    };
    const char *architecture = is_recurrent ? "qwen35" : "llama";
    char key[64];
    gguf_writer_add_string(writer, "general.architecture", architecture);
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        snprintf(key, sizeof key, "%s.%s", architecture, counts[i].name);
        if (is_recurrent || !counts[i].is_recurrent_only)
            gguf_writer_add_u32(writer, key, counts[i].value);
    }
    snprintf(key, sizeof key, "%s.attention.layer_norm_rms_epsilon", architecture);
    gguf_writer_add_f32(writer, key, 1e-5F);
}

static inline void tiny_model_write(const char *path, bool is_recurrent, uint32_t window) {
    /* The recurrent state decays slowly, so that a wrong one shows long after. */
    static const float rates[TINY_VALUE_HEADS] = {-1e-4F, -1e-3F, -3e-3F, -0.01F, -0.03F, -0.1F};
    struct error err;
    struct gguf_tensor tensors[32];
    const size_t n_tensors = tiny_model_tensors(tensors, is_recurrent);
    struct gguf_writer *writer = gguf_writer_new(path, &err);
    assert_ok(writer, err);
    tiny_model_add_keys(writer, is_recurrent);
    if (window) { /* in a llama's first layer */
        gguf_writer_add_u32(writer, "llama.attention.sliding_window", window);
        gguf_writer_add_u32(writer, "llama.attention.sliding_window_pattern", 2);
    }
    for (size_t i = 0; i < n_tensors; i++)
        gguf_writer_add_tensor(writer, &tensors[i]);
    assert_ok(gguf_writer_start(writer, &err), err);
    for (uint64_t i = 0, seed = 1; i < n_tensors; i++) {
        uint8_t bytes[3 * TINY_WIDTH * TINY_WIDTH];
        const size_t *dims = tensors[i].dims;
        random_weights(&seed, tensors[i].format, dims[0] * dims[1], dims[1] > 1 ? 0.4F : 1, -1,
                       bytes);
        if (strcmp(tensors[i].name, "blk.0.ssm_a") == 0)
            memcpy(bytes, rates, sizeof rates);
        assert_ok(gguf_writer_write(writer, bytes, tensors[i].bytes, &err), err);
    }
    assert_ok(gguf_writer_finish(writer, &err), err);
    gguf_writer_free(writer);
}

static inline int tiny_model_open(void **state, bool is_recurrent, uint32_t window) {
    static struct tiny_model tiny;
    struct error err;
    char path[] = "/tmp/shoal-tiny-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    tiny_model_write(path, is_recurrent, window);
    assert_ok(tiny.file = gguf_open(path, &err), err);
    unlink(path);
    assert_ok(tiny.model = model_new(tiny.file, &err), err);
    *state = &tiny;
    return 0;
}

static inline int tiny_model_setup(void **state) {
    return tiny_model_open(state, false, 0);
}

static inline int tiny_recurrent_model_setup(void **state) {
    return tiny_model_open(state, true, 0);
}

static inline int tiny_model_teardown(void **state) {
    struct tiny_model *tiny = *state;
    model_free(tiny->model);
    gguf_free(tiny->file);
    return 0;
}
