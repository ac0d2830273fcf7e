/* What a constraint needs in order to limit an answer's thinking. */
#include "engine/text/answer/harmony.h"
#include "engine/text/answer/rule_parts.h"

static uint32_t thinking_so_far(struct grammar *g, const struct answer_form *form) {
    if (form->has_channels)
        return harmony_thinking_so_far(g, form);
    const uint32_t start =
        form->starts_in_thinking
            ? RULE_EMPTY
            : SEQUENCE(g, spelling_wide_rule(g, GAP), grammar_text(g, form->markers->open));
    return SEQUENCE(g, start, rules_thinking_text(g, form));
}

/* A call needs the choice of a channel. */
static void append_closing(struct buffer *text, const struct answer_form *form) {
    if (form->has_channels)
        buffer_printf(text, HARMONY_END HARMONY_START "assistant%s",
                      form->tool_names ? "" : HARMONY_CHANNEL "final" HARMONY_MESSAGE);
    else
        buffer_printf(text, "%s%s", *form->markers->gap ? "\n" : "", form->markers->close);
}

bool thinking_budget_init(struct thinking_budget *budget, const struct answer_form *form,
                          const struct tokenizer *tokenizer, size_t n_tokens, const char *message,
                          struct error *err) {
    *budget = (struct thinking_budget){.n_tokens = n_tokens};
    grammar_init(&budget->thinking);
    struct buffer text = {0}, is_user_text = {0};
    buffer_append_text(&text, message ? message : "");
    const size_t message_size = text.size;
    append_closing(&text, form);
    for (size_t i = 0; i < text.size; i++)
        BUFFER_PUSH(&is_user_text, uint8_t, i < message_size);
    const struct tokenizer_input input = {.text = text.data,
                                          .size = text.size,
                                          .parse_special = true,
                                          .is_user_text = (const uint8_t *)is_user_text.data};
    const bool ok =
        (!(text.failed || is_user_text.failed) || fail_no_memory(err)) &&
        tokenizer_encode(tokenizer, &input, &budget->closing, err) &&
        grammar_finish(&budget->thinking, thinking_so_far(&budget->thinking, form), err);
    buffer_free(&text);
    buffer_free(&is_user_text);
    return ok;
}

void thinking_budget_clear(struct thinking_budget *budget) {
    grammar_clear(&budget->thinking);
    buffer_free(&budget->closing);
}
