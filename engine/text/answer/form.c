#include "engine/text/answer/form.h"

#include <string.h>

#include "engine/text/answer/harmony.h"
#include "kernels/numbers.h"

enum { TAIL_TOKENS = 32 };

bool prompt_ends_with(const struct tokenizer *tokenizer, const int32_t *prompt, size_t count,
                      const char *marker) {
    struct buffer tail = {0};
    for (size_t i = count - min_size(count, TAIL_TOKENS); i < count; i++)
        tokenizer_decode(tokenizer, prompt[i], true, &tail);
    size_t end = tail.size;
    while (end > 0 && spelling_is_space(tail.data[end - 1]))
        end--;
    const size_t size = strlen(marker);
    const bool does = end >= size && memcmp(buffer_text(&tail) + end - size, marker, size) == 0;
    buffer_free(&tail);
    return does;
}

void answer_form_find_start(struct answer_form *form, const struct tokenizer *tokenizer,
                            const int32_t *prompt, size_t count) {
    if (form->has_channels)
        harmony_find_start(form, tokenizer, prompt, count);
    else
        form->starts_in_thinking = prompt_ends_with(tokenizer, prompt, count, form->markers->open);
}

const struct call_style *answer_form_style_in_thinking(const struct answer_form *form) {
    const bool may_call = form->starts_in_thinking && form->tool_names && !form->has_channels;
    return may_call && form->format->styles[0].trigger ? &form->format->styles[0] : NULL;
}
