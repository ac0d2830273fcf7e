#include "engine/convert/metadata.h"

#include "engine/convert/keys.h"
#include "kernels/numbers.h"

enum { GGUF_POOLING_RANK = 4 };

static void add_numbers(struct keys *keys, const struct config *config) {
    const struct delta_settings *delta = &config->delta;
    const struct rope_settings *rope = &config->rope;
    const struct {
        const char *name;
        enum gguf_type type;
        double value; /* 0 is left out */
    } rows[] = {
        {"block_count", GGUF_U32, (double)keys->n_blocks},
        {"nextn_predict_layers", GGUF_U32, (double)(keys->n_blocks - config->n_layers)},
        {"context_length", GGUF_U32, (double)config->context},
        {"embedding_length", GGUF_U32, (double)config->width},
        {"feed_forward_length", GGUF_U32, (double)config->ffn},
        {"vocab_size", GGUF_U32, (double)config->n_vocab},
        {"attention.head_count", GGUF_U32, (double)config->n_heads},
        {"attention.head_count_kv", GGUF_U32, (double)config->n_kv_heads},
        {"attention.key_length", GGUF_U32, (double)config->head_size},
        {"attention.value_length", GGUF_U32, (double)config->head_size},
        {"attention.layer_norm_rms_epsilon", GGUF_F32, config->norm_epsilon},
        {"attention.sliding_window_pattern", GGUF_U32, (double)config->window_period},
        {"expert_count", GGUF_U32, (double)config->n_experts},
        {"expert_used_count", GGUF_U32, (double)config->n_used_experts},
        {"expert_feed_forward_length", GGUF_U32, (double)config->expert_ffn},
        {"expert_shared_feed_forward_length", GGUF_U32, (double)config->shared_ffn},
        {"full_attention_interval", GGUF_U32, (double)delta->period},
        {"ssm.conv_kernel", GGUF_U32, (double)delta->n_taps},
        {"ssm.state_size", GGUF_U32, (double)delta->key_size},
        {"ssm.group_count", GGUF_U32, (double)delta->n_key_heads},
        {"ssm.time_step_rank", GGUF_U32, (double)delta->n_value_heads},
        {"ssm.inner_size", GGUF_U32, (double)(delta->n_value_heads * delta->value_size)},
        {"final_logit_softcapping", GGUF_F32, config->logit_cap},
        {"pooling_type", GGUF_U32, config->is_reranker ? GGUF_POOLING_RANK : config->pooling},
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
        if (rows[i].value == 0)
            continue;
        if (rows[i].type == GGUF_U32)
            keys_add_size(keys, rows[i].name, (size_t)rows[i].value);
        else
            keys_add_number(keys, rows[i].name, rows[i].value);
    }
}

static void add_others(struct keys *keys, const struct config *config) {
    const struct rope_settings *rope = &config->rope;
    if (rope->has_sections)
        keys_add_array(keys, "rope.dimension_sections", GGUF_I32, rope->sections,
                       COUNT_OF(rope->sections));
    if (rope->scaling)
        keys_add_text(keys, "rope.scaling.type", rope->scaling);
    if (rope->beta_fast > 0)
        keys_add_flag(keys, "rope.scaling.yarn_truncate", rope->is_yarn_truncated);
    /* Also a window of 0, so that the model is not taken for a published one that has a window. */
    keys_add_size(keys, "attention.sliding_window", config->window);
    if (config->windowed_layers.size)
        keys_add_array(keys, "attention.sliding_window_pattern", GGUF_BOOL,
                       config->windowed_layers.data, config->n_layers);
}

bool metadata_write(const struct manifest *manifest, struct gguf_writer *writer,
                    struct error *err) {
    const struct config *config = manifest->config;
    struct keys keys = {.manifest = manifest,
                        .architecture = config->family->architecture,
                        .n_blocks = config->n_layers + manifest->has_nextn_layer,
                        .writer = writer};
    if (config->family->add_keys)
        config->family->add_keys(&keys, config);
    add_numbers(&keys, config);
    add_others(&keys, config);
    const bool ok = !keys.settled.failed || fail_no_memory(err);
    buffer_free(&keys.settled);
    return ok;
}
