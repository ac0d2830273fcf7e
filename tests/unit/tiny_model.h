/* A small seeded llama model with quantised weights and biases, as a cmocka group's state. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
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

static inline size_t tiny_model_tensors(struct gguf_tensor *tensors) {
    static const struct {
        const char *name; /* a layer's, if it starts with a dot */
        size_t n_cols, n_rows;
    } shapes[] = {
        {"token_embd.weight", TINY_WIDTH, TINY_VOCAB},
        {"output.weight", TINY_WIDTH, TINY_VOCAB},
        {"output_norm.weight", TINY_WIDTH, 1},
        {".attn_norm.weight", TINY_WIDTH, 1},
        {".attn_q.weight", TINY_WIDTH, TINY_WIDTH},
        {".attn_k.weight", TINY_WIDTH, TINY_KV_WIDTH},
        {".attn_k.bias", TINY_KV_WIDTH, 1},
        {".attn_v.weight", TINY_WIDTH, TINY_KV_WIDTH},
        {".attn_output.weight", TINY_WIDTH, TINY_WIDTH},
        {".attn_output.bias", TINY_WIDTH, 1},
        {".ffn_norm.weight", TINY_WIDTH, 1},
        {".ffn_gate.weight", TINY_WIDTH, TINY_FFN},
        {".ffn_up.weight", TINY_WIDTH, TINY_FFN},
        {".ffn_up.bias", TINY_FFN, 1},
        {".ffn_down.weight", TINY_FFN, TINY_WIDTH},
        {".ffn_down.bias", TINY_WIDTH, 1},
    };
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        for (int layer = 0; layer < (*shapes[i].name == '.' ? TINY_LAYERS : 1); layer++) {
            const size_t n_cols = shapes[i].n_cols, n_rows = shapes[i].n_rows;
            const struct format *format = format_get(n_rows > 1 ? FORMAT_Q8_0 : FORMAT_F32);
            struct gguf_tensor *tensor = &tensors[count++];
            *tensor = (struct gguf_tensor){"",
                                           format,
                                           n_rows > 1 ? 2 : 1,
                                           {n_cols, n_rows, 1, 1},
                                           NULL,
                                           .bytes = format_bytes(format, n_cols * n_rows)};
            if (*shapes[i].name == '.')
                snprintf(tensor->name, sizeof tensor->name, "blk.%d%s", layer, shapes[i].name);
            else
                snprintf(tensor->name, sizeof tensor->name, "%s", shapes[i].name);
        }
    return count;
}

static inline void tiny_model_write(const char *path) {
    struct error err;
    struct gguf_tensor tensors[32];
    const size_t n_tensors = tiny_model_tensors(tensors);
    struct gguf_writer *writer = gguf_writer_new(path, &err);
    assert_ok(writer, err);
    gguf_writer_add_string(writer, "general.architecture", "llama");
    gguf_writer_add_u32(writer, "llama.block_count", TINY_LAYERS);
    gguf_writer_add_u32(writer, "llama.context_length", 4096);
    gguf_writer_add_u32(writer, "llama.embedding_length", TINY_WIDTH);
    gguf_writer_add_u32(writer, "llama.feed_forward_length", TINY_FFN);
    gguf_writer_add_u32(writer, "llama.attention.head_count", TINY_WIDTH / 32);
    gguf_writer_add_u32(writer, "llama.attention.head_count_kv", TINY_KV_WIDTH / 32);
    gguf_writer_add_f32(writer, "llama.attention.layer_norm_rms_epsilon", 1e-5F);
    for (size_t i = 0; i < n_tensors; i++)
        gguf_writer_add_tensor(writer, &tensors[i]);
    assert_ok(gguf_writer_start(writer, &err), err);
    for (uint64_t i = 0, seed = 1; i < n_tensors; i++) {
        uint8_t bytes[2 * TINY_WIDTH * TINY_WIDTH];
        const size_t *dims = tensors[i].dims;
        random_weights(&seed, tensors[i].format, dims[0] * dims[1], dims[1] > 1 ? 0.4F : 1, -1,
                       bytes);
        assert_ok(gguf_writer_write(writer, bytes, tensors[i].bytes, &err), err);
    }
    assert_ok(gguf_writer_finish(writer, &err), err);
    gguf_writer_free(writer);
}

static inline int tiny_model_setup(void **state) {
    static struct tiny_model tiny;
    struct error err;
    char path[] = "/tmp/shoal-tiny-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    tiny_model_write(path);
    assert_ok(tiny.file = gguf_open(path, &err), err);
    unlink(path);
    assert_ok(tiny.model = model_new(tiny.file, &err), err);
    *state = &tiny;
    return 0;
}

static inline int tiny_model_teardown(void **state) {
    struct tiny_model *tiny = *state;
    model_free(tiny->model);
    gguf_free(tiny->file);
    return 0;
}
