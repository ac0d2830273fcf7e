#include "master/commands/run/conversation.h"

#include <stdlib.h>

#include "kernels/numbers.h"

struct conversation {
    const struct chat_template *template;
    json_t *messages, *variables;
    size_t n_kept; /* the system message, if there is one */
    bool skips_thinking;
};

static bool add_message(struct conversation *conversation, const char *role, const char *text,
                        struct error *err) {
    json_t *message = json_pack("{ss so}", "role", role, "content", json_string_nocheck(text));
    return json_array_append_new(conversation->messages, message) == 0 || fail_no_memory(err);
}

struct conversation *conversation_new(const struct chat_template *template, const char *system,
                                      const struct reasoning_settings *reasoning,
                                      struct error *err) {
    struct conversation *conversation = malloc(sizeof *conversation);
    if (conversation)
        *conversation = (struct conversation){.template = template,
                                              .messages = json_array(),
                                              .variables = json_object(),
                                              .n_kept = system != NULL,
                                              .skips_thinking = reasoning_is_off(reasoning)};
    if (conversation && conversation->messages && conversation->variables &&
        reasoning_set_variables(reasoning, template, conversation->variables) &&
        (!system || add_message(conversation, "system", system, err)))
        return conversation;
    conversation_free(conversation);
    error_set(err, "out of memory");
    return NULL;
}

void conversation_free(struct conversation *conversation) {
    if (!conversation)
        return;
    json_decref(conversation->messages);
    json_decref(conversation->variables);
    free(conversation);
}

size_t conversation_n_turns(const struct conversation *conversation) {
    return divide_up(json_array_size(conversation->messages) - conversation->n_kept, 2);
}

bool conversation_ask(struct conversation *conversation, const char *text, struct error *err) {
    return add_message(conversation, "user", text, err);
}

bool conversation_answer(struct conversation *conversation, const char *text, struct error *err) {
    return add_message(conversation, "assistant", text, err);
}

void conversation_drop_last_message(struct conversation *conversation) {
    json_array_remove(conversation->messages, json_array_size(conversation->messages) - 1);
}

void conversation_drop_oldest(struct conversation *conversation, size_t n_turns) {
    for (size_t i = 0; i < 2 * n_turns; i++)
        json_array_remove(conversation->messages, conversation->n_kept);
}

bool conversation_encode(const struct conversation *conversation, size_t n_skipped,
                         struct buffer *ids, struct error *err) {
    struct conversation rest = *conversation;
    rest.messages = json_copy(conversation->messages);
    if (!rest.messages)
        return fail_no_memory(err);
    conversation_drop_oldest(&rest, n_skipped);
    buffer_truncate(ids, 0);
    const struct chat_request request = {.messages = rest.messages,
                                         .variables = rest.variables,
                                         .add_generation_prompt = true,
                                         .skips_thinking = rest.skips_thinking};
    const bool ok = chat_template_encode(rest.template, &request, ids, err);
    json_decref(rest.messages);
    return ok;
}
