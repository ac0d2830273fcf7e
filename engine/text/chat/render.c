#include "engine/text/chat/render.h"

#include <string.h>

#include "engine/text/chat/continuation.h"
#include "engine/text/chat/fit.h"
#include "engine/text/chat/thinking.h"
#include "engine/text/chat/tracers.h"
#include "kernels/numbers.h"

/* Some templates spell a control token from the role: '<|' + message.role + '|>'. */
static bool is_known_role(const char *key, const json_t *string) {
    static const char *const roles[] = {"system",   "developer", "user",  "assistant",  "tool",
                                        "function", "ipython",   "model", "observation"};
    for (size_t i = 0; strcmp(key, "role") == 0 && i < COUNT_OF(roles); i++)
        if (json_string_length(string) == strlen(roles[i]) &&
            strcmp(json_string_value(string), roles[i]) == 0)
            return true;
    return false;
}

static json_t *own_variables(const struct renderer *renderer, time_t now, bool opens_turn) {
    static const char months[][4] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                     "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    struct tm today = {0};
    localtime_r(&now, &today);
    json_t *date =
        json_sprintf("%02d %s %d", today.tm_mday, months[today.tm_mon], today.tm_year + 1900);
    json_t *bos = json_stringn_nocheck(buffer_text(renderer->bos), renderer->bos->size);
    json_t *eos = json_stringn_nocheck(buffer_text(renderer->eos), renderer->eos->size);
    return json_pack("{s:o, s:o, s:o, s:b, s:b, s:n, s:n}", "date_string", date, "bos_token", bos,
                     "eos_token", eos, "add_generation_prompt", opens_turn, "enable_thinking", true,
                     "tools", "documents");
}

/* Copies, since sharing would change the request's reference counts from several threads. */
static json_t *copy_chat(const struct chat_request *request) {
    json_t *chat = json_pack("{so}", "messages", json_deep_copy(request->messages));
    if (json_array_size(request->tools) == 0 ||
        json_object_set_new(chat, "tools", json_deep_copy(request->tools)) == 0)
        return chat;
    json_decref(chat);
    return NULL;
}

/* Takes over the chat. */
static json_t *make_input(const struct chat_request *request, json_t *chat, unsigned fits) {
    json_t *input = request->variables ? json_deep_copy(request->variables) : json_object();
    const bool ok = chat && chat_fit(chat, fits) && json_object_update(input, chat) == 0;
    json_decref(chat);
    if (ok)
        return input;
    json_decref(input);
    return NULL;
}

json_t *render_input(const struct chat_request *request, unsigned fits) {
    return make_input(request, copy_chat(request), fits);
}

static bool is_continued(const struct chat_request *request) {
    return request->add_generation_prompt && chat_can_continue(request->messages);
}

/* `messages` are those in the input. */
static bool render_continued(const struct renderer *renderer, const struct jinja_input *input,
                             json_t *messages, unsigned fits, struct jinja_output *prompt,
                             struct error *err) {
    const bool splices = fits & FIT_SPLICE_LAST;
    json_t *last = splices ? chat_take_last(messages) : NULL;
    const bool ok =
        (!splices || last || fail_no_memory(err)) && chat_mark_end(messages, err) &&
        jinja_render(renderer->jinja, input, prompt, err) && chat_cut_at_mark(prompt, err) &&
        (!splices ||
         thinking_splice(prompt, renderer->markers, last, fits & FIT_OPEN_THINKING, err));
    json_decref(last);
    return ok;
}

static bool insert_example(struct jinja_output *prompt, const char *example, struct error *err) {
    const size_t mark_size = strlen(EXAMPLE_MARK);
    size_t at = 0;
    while (at + mark_size <= prompt->text.size &&
           memcmp(prompt->text.data + at, EXAMPLE_MARK, mark_size) != 0)
        at++;
    if (at + mark_size > prompt->text.size)
        return true;
    struct jinja_output out = {0};
    const size_t n_after = prompt->text.size - at - mark_size;
    buffer_append(&out.text, prompt->text.data, at);
    buffer_append(&out.is_user_text, prompt->is_user_text.data, at);
    buffer_append_text(&out.text, example);
    for (size_t i = 0; example[i]; i++)
        BUFFER_PUSH(&out.is_user_text, uint8_t, false);
    buffer_append(&out.text, prompt->text.data + at + mark_size, n_after);
    buffer_append(&out.is_user_text, prompt->is_user_text.data + at + mark_size, n_after);
    jinja_output_free(prompt);
    *prompt = out;
    return !(out.text.failed || out.is_user_text.failed) || fail_no_memory(err);
}

/* With `tracers`, it renders a traced copy. */
static bool render(const struct renderer *renderer, const struct chat_request *request,
                   unsigned fits, struct buffer *tracers, struct jinja_output *prompt,
                   struct error *err) {
    const bool continues = is_continued(request);
    json_t *chat = copy_chat(request);
    if (chat && tracers && !tracers_add(tracers, chat, continues, fits & FIT_OPEN_THINKING, err)) {
        json_decref(chat);
        return false;
    }
    const time_t now = time(NULL);
    json_t *own = own_variables(renderer, now, request->add_generation_prompt && !continues);
    json_t *user = make_input(request, chat, fits);
    if (fits & FIT_UNDEFINED_TOOLS) {
        json_object_del(own, "tools");
        json_object_del(own, "documents");
    }
    const struct jinja_input input = {.variables = own,
                                      .user_variables = user,
                                      .is_trusted = is_known_role,
                                      .now = now,
                                      .is_probe = renderer->is_probe};
    const bool ok =
        ((own && user) || fail_no_memory(err)) &&
        (continues ? render_continued(renderer, &input, json_object_get(user, "messages"), fits,
                                      prompt, err)
                   : jinja_render(renderer->jinja, &input, prompt, err));
    if (ok)
        thinking_unveil(prompt);
    json_decref(own);
    json_decref(user);
    return ok && (!(fits & FIT_LIST_TOOLS) || insert_example(prompt, renderer->example, err));
}

static bool render_checked(const struct renderer *renderer, const struct chat_request *request,
                           unsigned fits, struct jinja_output *prompt, struct error *err) {
    struct jinja_output traced = {0};
    struct buffer tracers = {0};
    jinja_output_free(prompt);
    const bool ok = render(renderer, request, fits, NULL, prompt, err) &&
                    render(renderer, request, fits, &tracers, &traced, err) &&
                    tracers_find(&tracers, &traced.text, err);
    jinja_output_free(&traced);
    buffer_free(&tracers);
    return ok;
}

static bool opens_thinking(const struct renderer *renderer, const json_t *variables,
                           unsigned fits) {
    json_t *messages = json_pack("[{ss ss}]", "role", "user", "content", "Hello");
    const struct chat_request question = {
        .messages = messages, .variables = variables, .add_generation_prompt = true};
    struct jinja_output prompt = {0};
    const bool does = messages &&
                      render(renderer, &question, fits, NULL, &prompt, &(struct error){""}) &&
                      thinking_is_open(&prompt);
    jinja_output_free(&prompt);
    json_decref(messages);
    return does;
}

/* The template is asked only if an answer depends on it. A request may switch thinking on, or
 * switch it off after earlier answers had it. */
static bool answers_start_open(const struct renderer *renderer, const struct chat_request *request,
                               unsigned fits) {
    for (size_t i = 0; i < json_array_size(request->messages); i++) {
        const struct thinking_span span = thinking_find(json_array_get(request->messages, i), true);
        if (span.end && !span.start)
            return opens_thinking(renderer, request->variables, fits) ||
                   opens_thinking(renderer, NULL, fits);
    }
    return false;
}

bool render_whole(const struct renderer *renderer, const struct chat_request *request,
                  unsigned fits, struct jinja_output *prompt, struct error *err) {
    const bool starts_open = answers_start_open(renderer, request, fits);
    fits |= starts_open ? FIT_OPEN_THINKING : 0;
    const json_t *last = json_array_get(request->messages, json_array_size(request->messages) - 1);
    const bool may_splice =
        is_continued(request) && (message_reasoning(last) || thinking_find(last, starts_open).end);
    return render_checked(renderer, request, fits, prompt, err) ||
           (may_splice && render_checked(renderer, request, fits | FIT_SPLICE_LAST, prompt, err));
}
