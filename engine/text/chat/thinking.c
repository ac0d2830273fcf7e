#include "engine/text/chat/thinking.h"

#include <string.h>

#include "engine/text/answer/harmony.h"
#include "kernels/numbers.h"

static const struct markers {
    const char *open, *close;
    const char *gap; /* as the models write it, before and after the closing marker */
} all_markers[] = {
    {.open = THINK_OPEN, .close = THINK_CLOSE, .gap = "\n\n"},
    {.open = "[THINK]", .close = "[/THINK]", .gap = ""},
    {.open = "<seed:think>", .close = "</seed:think>", .gap = ""},
};

static size_t count_last_spaces(const struct buffer *text) {
    size_t count = 0;
    while (count < text->size && strchr(" \n", text->data[text->size - count - 1]))
        count++;
    return count;
}

/* Apart from space, and in the template's own text. */
static bool ends_with(const struct jinja_output *prompt, const char *marker) {
    const size_t end = prompt->text.size - count_last_spaces(&prompt->text), size = strlen(marker);
    return end >= size && memcmp(prompt->text.data + end - size, marker, size) == 0 &&
           !memchr(prompt->is_user_text.data + end - size, 1, size);
}

static void close_thinking(const struct chat_template *chat, struct jinja_output *prompt) {
    const bool has_switch = chat_template_mentions(chat, "enable_thinking");
    for (const struct markers *m = all_markers; m < all_markers + COUNT_OF(all_markers); m++) {
        const bool is_open = ends_with(prompt, m->open);
        const bool model_may_open =
            !has_switch && chat_template_mentions(chat, m->close) && !ends_with(prompt, m->close);
        if (!is_open && !model_may_open)
            continue;
        buffer_append_text(&prompt->text, is_open ? "" : m->open);
        const size_t n_written = min_size(count_last_spaces(&prompt->text), strlen(m->gap));
        buffer_printf(&prompt->text, "%s%s%s", m->gap + n_written, m->close, m->gap);
        return;
    }
}

bool thinking_skip(const struct chat_template *chat, const struct chat_request *request,
                   struct jinja_output *prompt, struct error *err) {
    if (!chat_template_uses_harmony(chat))
        close_thinking(chat, prompt);
    else if (json_array_size(request->tools) == 0) /* a call needs the choice of a channel */
        buffer_append_text(&prompt->text, HARMONY_CHANNEL "final" HARMONY_MESSAGE);
    while (prompt->is_user_text.size < prompt->text.size && !prompt->is_user_text.failed)
        BUFFER_PUSH(&prompt->is_user_text, uint8_t, 0);
    return !(prompt->text.failed || prompt->is_user_text.failed) || fail_no_memory(err);
}
