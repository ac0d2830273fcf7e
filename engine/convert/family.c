#include "engine/convert/family.h"

#include <string.h>

#include "engine/base/numbers.h"
#include "engine/convert/folder.h"
#include "engine/gguf/gguf.h"

static const struct tensor_rule llama_layer[] = {
    {"input_layernorm", "attn_norm", EXTENT_NONE, EXTENT_WIDTH, .may_have_bias = false},
    {"self_attn.q_proj", "attn_q", EXTENT_QUERIES, EXTENT_WIDTH, .may_have_bias = true,
     .is_rotated = true},
    {"self_attn.k_proj", "attn_k", EXTENT_KEYS, EXTENT_WIDTH, .may_have_bias = true,
     .is_rotated = true},
    {"self_attn.v_proj", "attn_v", EXTENT_KEYS, EXTENT_WIDTH, .may_have_bias = true},
    {"self_attn.o_proj", "attn_output", EXTENT_WIDTH, EXTENT_QUERIES, .may_have_bias = true},
    {"post_attention_layernorm", "ffn_norm", EXTENT_NONE, EXTENT_WIDTH, .may_have_bias = false},
    {"mlp.gate_proj", "ffn_gate", EXTENT_FFN, EXTENT_WIDTH, .may_have_bias = true},
    {"mlp.up_proj", "ffn_up", EXTENT_FFN, EXTENT_WIDTH, .may_have_bias = true},
    {"mlp.down_proj", "ffn_down", EXTENT_WIDTH, EXTENT_FFN, .may_have_bias = true},
    {0},
};

static const struct family families[] = {
    {"llama", "LlamaForCausalLM", "llama", llama_layer, .interleaves_rope = true},
    {"mistral", "MistralForCausalLM", "llama", llama_layer, .interleaves_rope = true},
    {"qwen2", "Qwen2ForCausalLM", "qwen2", llama_layer, .interleaves_rope = false},
};

const struct family *family_find(const json_t *config, struct error *err) {
    const char *model_type = folder_text(config, "model_type");
    const char *class_name =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    const char *name = *model_type || !class_name ? model_type : class_name;
    struct buffer supported = {0};
    const struct family *found = NULL;
    for (const struct family *family = families; family < families + COUNT_OF(families); family++) {
        if (strcmp(name, family->model_type) == 0 || strcmp(name, family->class_name) == 0)
            found = family;
        buffer_printf(&supported, "%s%s", supported.size ? ", " : "", family->model_type);
    }
    if (!found)
        error_set(err,
                  "the model_type \"%s\" cannot be converted; these can: %s. Look for a GGUF "
                  "version of the model",
                  gguf_quote_text(name).text, buffer_text(&supported));
    buffer_free(&supported);
    return found;
}
