#include "engine/text/chat/probe_thinking.h"

#include <string.h>

#include "engine/text/chat/fit.h"
#include "kernels/numbers.h"

#define THOUGHT "Quathought"

/* Some templates keep only the thinking that led to a call. */
static struct buffer render_thought(const struct sample_maker *maker, bool has_call) {
    json_t *message = has_call ? sample_message(json_pack("[{ss}]", SAMPLE_KEY, SAMPLE_TEXT))
                               : json_pack("{ss ss}", "role", "assistant", "content", SAMPLE_TEXT);
    json_object_set_new(message, "reasoning_content", json_string(THOUGHT));
    struct buffer text = sample_after_question(maker, message, has_call);
    const bool is_printed_list =
        strstr(buffer_text(&text), "'thinking'") || strstr(buffer_text(&text), "\"thinking\"");
    if (is_printed_list || !strstr(buffer_text(&text), THOUGHT))
        buffer_free(&text);
    return text;
}

static void copy_marker(char out[MAX_MARKER_BYTES], const char *start, const char *end) {
    const size_t size = (size_t)(end - start);
    const bool is_marker = size > 2 && size < MAX_MARKER_BYTES && strchr("<[", *start) &&
                           end[-1] == (*start == '<' ? '>' : ']');
    memcpy(out, start, is_marker ? size : 0);
}

/* They are the tags on either side of the thought, if the first does not open every answer. */
static void find_markers(const struct sample_maker *maker, const char *text,
                         struct template_thinking *found) {
    const char *open_end = strstr(text, THOUGHT), *close = open_end + strlen(THOUGHT);
    while (open_end > text && spelling_is_space(open_end[-1]))
        open_end--;
    const char *open = open_end;
    while (open > text && !strchr("<[", *--open))
        continue;
    close += strspn(close, " \t\r\n");
    const size_t close_size = strcspn(close, ">]");
    copy_marker(found->open, open, open_end);
    copy_marker(found->close, close, close + close_size + (close[close_size] != '\0'));
    struct buffer plain = sample_after_question(
        maker, json_pack("{ss ss}", "role", "assistant", "content", SAMPLE_TEXT), false);
    if (!*found->open || !*found->close || sample_starts_with_end(maker, close) ||
        (strstr(buffer_text(&plain), found->open) && !strstr(buffer_text(&plain), found->close)))
        *found->open = *found->close = '\0';
    buffer_free(&plain);
}

struct template_thinking probe_thinking(const struct sample_maker *maker) {
    static const unsigned fits[] = {0, FIT_AS_REASONING, FIT_AS_THINKING, FIT_THINKING_PARTS};
    struct template_thinking found = {0};
    struct buffer text = {0};
    for (size_t i = 0; i < 2 * COUNT_OF(fits) && !text.size; i++) {
        struct sample_maker fitted = *maker;
        fitted.fits |= fits[i / 2];
        text = render_thought(&fitted, i % 2);
        found.fit = text.size ? fits[i / 2] : 0;
    }
    if (text.size)
        find_markers(maker, text.data, &found);
    buffer_free(&text);
    return found;
}
