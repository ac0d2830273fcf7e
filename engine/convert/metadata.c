#include "engine/convert/metadata.h"

#include <stdio.h>

#include "kernels/numbers.h"

struct key {
    char text[96];
};

static struct key key_of(const struct config *config, const char *name) {
    struct key key;
    snprintf(key.text, sizeof key.text, "%s.%s", config->family->architecture, name);
    return key;
}

void metadata_write(const struct manifest *manifest, struct gguf_writer *writer) {
    const struct config *config = manifest->config;
    const struct delta_settings *delta = &config->delta;
    const struct rope_settings *rope = &config->rope;
    const size_t *extents = config->extents;
    const struct {
        const char *name;
        enum gguf_type type;
        double value; /* 0 is left out */
    } rows[] = {
        {"block_count", GGUF_U32, (double)(config->n_layers + manifest->has_nextn_layer)},
        {"nextn_predict_layers", GGUF_U32, manifest->has_nextn_layer},
        {"context_length", GGUF_U32, (double)config->context},
        {"embedding_length", GGUF_U32, (double)extents[EXTENT_WIDTH]},
        {"feed_forward_length", GGUF_U32, (double)extents[EXTENT_FFN]},
        {"vocab_size", GGUF_U32, (double)extents[EXTENT_VOCAB]},
        {"attention.head_count", GGUF_U32, (double)extents[EXTENT_HEADS]},
        {"attention.head_count_kv", GGUF_U32, (double)config->n_kv_heads},
        {"attention.key_length", GGUF_U32, (double)extents[EXTENT_HEAD_SIZE]},
        {"attention.value_length", GGUF_U32, (double)extents[EXTENT_HEAD_SIZE]},
        {"attention.layer_norm_rms_epsilon", GGUF_F32, config->norm_epsilon},
        {"attention.sliding_window_pattern", GGUF_U32, (double)config->window_period},
        {"expert_count", GGUF_U32, (double)extents[EXTENT_EXPERTS]},
        {"expert_used_count", GGUF_U32, (double)config->n_used_experts},
        {"expert_feed_forward_length", GGUF_U32,
         extents[EXTENT_EXPERTS] ? (double)extents[EXTENT_FFN] : 0},
        {"expert_shared_feed_forward_length", GGUF_U32, (double)extents[EXTENT_SHARED_FFN]},
        {"full_attention_interval", GGUF_U32, (double)delta->period},
        {"ssm.conv_kernel", GGUF_U32, (double)delta->n_taps},
        {"ssm.state_size", GGUF_U32, (double)delta->key_size},
        {"ssm.group_count", GGUF_U32, (double)delta->n_key_heads},
        {"ssm.time_step_rank", GGUF_U32, (double)delta->n_value_heads},
        {"ssm.inner_size", GGUF_U32, (double)(delta->n_value_heads * delta->value_size)},
        {"final_logit_softcapping", GGUF_F32, config->logit_cap},
        {"pooling_type", GGUF_U32, config->pooling},
        {"rope.dimension_count", GGUF_U32, 2 * (double)rope->n_pairs},
        {"rope.freq_base", GGUF_F32, rope->base},
        {"rope.freq_base_swa", GGUF_F32, rope->window_base},
        {"rope.scaling.factor", GGUF_F32, rope->factor},
        {"rope.scaling.original_context_length", GGUF_U32, (double)rope->original_context},
        {"rope.scaling.attn_factor", GGUF_F32, rope->attention_factor},
        {"rope.scaling.yarn_beta_fast", GGUF_F32, rope->beta_fast},
        {"rope.scaling.yarn_beta_slow", GGUF_F32, rope->beta_slow},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        const struct key key = key_of(config, rows[i].name);
        if (rows[i].value == 0)
            continue;
        if (rows[i].type == GGUF_U32)
            gguf_writer_add_u32(writer, key.text, (uint32_t)rows[i].value);
        else
            gguf_writer_add_f32(writer, key.text, (float)rows[i].value);
    }
    if (config_has_trait(config, FAMILY_HAS_ROPE_SECTIONS))
        gguf_writer_add_array(writer, key_of(config, "rope.dimension_sections").text, GGUF_I32,
                              rope->sections, COUNT_OF(rope->sections));
    if (rope->scaling)
        gguf_writer_add_string(writer, key_of(config, "rope.scaling.type").text, rope->scaling);
    if (rope->beta_fast > 0)
        gguf_writer_add_bool(writer, key_of(config, "rope.scaling.yarn_truncate").text,
                             rope->is_yarn_truncated);
    /* Also a window of 0, so that the model is not taken for a published one that has a window. */
    gguf_writer_add_u32(writer, key_of(config, "attention.sliding_window").text,
                        (uint32_t)config->window);
    if (config->windowed_layers.size)
        gguf_writer_add_array(writer, key_of(config, "attention.sliding_window_pattern").text,
                              GGUF_BOOL, config->windowed_layers.data, config->n_layers);
}
