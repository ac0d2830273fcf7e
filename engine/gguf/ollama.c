/* Ollama's Gemma 3 files leave to its runner what that knows about the published models. The values
 * here are the publisher's, and a key that the file does have counts first. */
#include "engine/gguf/ollama.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"

#define GLOBAL_BASE "gemma3.rope.global.freq_base"
#define LOCAL_BASE "gemma3.rope.local.freq_base"
#define LOGIT_CAP "gemma3.final_logit_softcapping"

enum {
    MOST_ODD_TOKENS = 64, /* by which the list and the embedding differ */
    UNUSED_TOKEN_TYPE = 5,
    FILLER_BYTES = sizeof "[PAD18446744073709551615]",
};

/* Ollama keeps its own template in another blob. A system message is fitted into the first turn. */
static const char turns[] =
    "{{ bos_token }}{% for message in messages %}"
    "{% if message.role not in ['user', 'assistant'] %}"
    "{{ raise_exception('Gemma 3 has no turn for the role ' + message.role) }}{% endif %}"
    "{{ '<start_of_turn>' + ('user' if message.role == 'user' else 'model') + '\\n' }}"
    "{{ message.content | trim }}{{ '<end_of_turn>\\n' }}{% endfor %}"
    "{{ '<start_of_turn>model\\n' if add_generation_prompt }}";

static struct gguf_string string_of(const char *text) {
    return (struct gguf_string){.data = text, .size = strlen(text)};
}

static void supply(const struct gguf *file, const char *key, struct gguf_value value,
                   struct buffer *amendments) {
    value.key = string_of(key);
    if (!gguf_find_value(file, key))
        BUFFER_PUSH(amendments, struct amendment, .value = value);
}

static void take_out(const char *key, struct buffer *amendments) {
    BUFFER_PUSH(amendments, struct amendment, .value.key = string_of(key), .is_removal = true);
}

static struct gguf_value number(const float *lasting) {
    return (struct gguf_value){.type = GGUF_F32, .count = 1, .numbers = (const uint8_t *)lasting};
}

static void supply_base(const struct gguf *file, const char *key, const char *own_key,
                        const float *usual, struct buffer *amendments) {
    const struct gguf_value *own = gguf_find_value(file, own_key);
    supply(file, key, own ? *own : number(usual), amendments);
    take_out(own_key, amendments);
}

static bool amend_settings(const struct gguf *file, struct buffer *amendments, struct error *err) {
    static const float epsilon = 1e-6F, global_base = 1e6F, local_base = 1e4F, stretch = 8;
    int64_t n_layers = 0;
    double cap = 0;
    if (!gguf_get_integer(file, "gemma3.block_count", &n_layers, err) ||
        !gguf_get_float(file, LOGIT_CAP, &cap, err))
        return false;
    supply(file, "gemma3.attention.layer_norm_rms_epsilon", number(&epsilon), amendments);
    supply_base(file, "gemma3.rope.freq_base", GLOBAL_BASE, &global_base, amendments);
    supply_base(file, "gemma3.rope.freq_base_swa", LOCAL_BASE, &local_base, amendments);
    /* The 4B, 12B and 27B scale their global layers' RoPE linearly, and the smaller ones do not. */
    if ((n_layers == 34 || n_layers == 48 || n_layers == 62) &&
        !gguf_find_value(file, "gemma3.rope.scaling.type") &&
        !gguf_find_value(file, "gemma3.rope.scale_linear"))
        supply(file, "gemma3.rope.scaling.factor", number(&stretch), amendments);
    /* The converters that wrote this base also wrote Gemma 2's cap where a model had none. */
    if (gguf_find_value(file, GLOBAL_BASE) && cap == 30)
        take_out(LOGIT_CAP, amendments);
    return true;
}

static void *lengthen_texts(struct gguf_value *list, size_t count) {
    struct gguf_string *texts =
        malloc(count * sizeof *texts + (count - list->count) * FILLER_BYTES);
    if (!texts)
        return NULL;
    memcpy(texts, list->strings, list->count * sizeof *texts);
    char *filler = (char *)(texts + count);
    for (size_t id = list->count; id < count; id++, filler += FILLER_BYTES) {
        snprintf(filler, FILLER_BYTES, "[PAD%zu]", id);
        texts[id] = string_of(filler);
    }
    list->strings = texts;
    return texts;
}

/* The new scores are 0, and the new types say that the tokens are unused. */
static void *lengthen_numbers(struct gguf_value *list, size_t count) {
    const size_t size = gguf_type_bytes(list->type);
    uint8_t *numbers = calloc(count, size);
    if (!numbers)
        return NULL;
    memcpy(numbers, list->numbers, list->count * size);
    for (size_t id = list->count; list->type != GGUF_F32 && id < count; id++)
        numbers[id * size] = UNUSED_TOKEN_TYPE;
    list->numbers = numbers;
    return numbers;
}

/* The lists end with an image's token. The library's files have no embedding for it, and those that
 * are made from the publisher's checkpoints have some more. */
static bool fit_to_embedding(const struct gguf *file, const char *key, struct buffer *amendments,
                             struct error *err) {
    const struct gguf_tensor *embedding = gguf_find_tensor(file, "token_embd.weight");
    const struct gguf_value *list = gguf_find_value(file, key);
    if (!embedding || !list || !list->is_array || list->count == 0)
        return true;
    const size_t count = embedding->dims[1];
    if (max_size(count, list->count) - min_size(count, list->count) > MOST_ODD_TOKENS)
        return true;
    struct amendment fitted = {.value = *list};
    if (count > list->count) {
        fitted.memory =
            (list->type == GGUF_STRING ? lengthen_texts : lengthen_numbers)(&fitted.value, count);
        if (!fitted.memory)
            return fail_no_memory(err);
    }
    fitted.value.count = count;
    buffer_append(amendments, &fitted, sizeof fitted);
    if (amendments->failed)
        free(fitted.memory);
    return true;
}

static bool amend_tokenizer(const struct gguf *file, struct buffer *amendments, struct error *err) {
    static const uint8_t no = 0;
    static const struct gguf_string template = {.data = turns, .size = sizeof turns - 1};
    supply(file, "tokenizer.ggml.add_space_prefix",
           (struct gguf_value){.type = GGUF_BOOL, .count = 1, .numbers = &no}, amendments);
    supply(file, "tokenizer.chat_template",
           (struct gguf_value){.type = GGUF_STRING, .count = 1, .strings = &template}, amendments);
    return fit_to_embedding(file, "tokenizer.ggml.tokens", amendments, err) &&
           fit_to_embedding(file, "tokenizer.ggml.scores", amendments, err) &&
           fit_to_embedding(file, "tokenizer.ggml.token_type", amendments, err);
}

/* Ollama writes the first key for a model with vision, and the second for one without. */
bool ollama_find_amendments(const struct gguf *file, struct buffer *amendments, struct error *err) {
    if (!gguf_find_value(file, "gemma3.vision.block_count") && !gguf_find_value(file, LOCAL_BASE))
        return true;
    return amend_settings(file, amendments, err) && amend_tokenizer(file, amendments, err) &&
           (!amendments->failed || fail_no_memory(err));
}
