#include "engine/text/chat/chat.h"

#include <stdlib.h>
#include <string.h>

#include "engine/text/chat/continuation.h"
#include "kernels/numbers.h"

static const char template_key[] = "tokenizer.chat_template";
static const char tool_template_key[] = "tokenizer.chat_template.tool_use";

static const char chatml[] = "{% for message in messages %}"
                             "<|im_start|>{{ message.role }}\n"
                             "{{ message.content if message.content is string"
                             "   else message.content | map(attribute='text') | join }}<|im_end|>\n"
                             "{% endfor %}"
                             "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}";

struct chat_template {
    const struct tokenizer *tokenizer;
    struct jinja *plain;
    struct jinja *with_tools; /* some models have a second template for that */
    struct buffer source, tool_source;
    struct buffer bos, eos; /* the text of those tokens */
};

bool chat_file_has_template(const struct gguf *file) {
    const struct gguf_value *value = gguf_find_value(file, template_key);
    return value && (value->type != GGUF_STRING || value->is_array || value->strings[0].size > 0);
}

static bool compile(struct jinja **template, struct buffer *kept, struct gguf_string source,
                    struct error *err) {
    *template = jinja_compile(source.data, source.size, err);
    if (!*template)
        return fail_within(err, "chat template");
    buffer_append(kept, source.data, source.size);
    return !kept->failed || fail_no_memory(err);
}

static bool compile_own(struct chat_template *chat, const struct gguf *file, struct error *err) {
    struct gguf_string plain = {chatml, sizeof chatml - 1}, with_tools = {0};
    if ((chat_file_has_template(file) && !gguf_get_string(file, template_key, &plain, err)) ||
        !gguf_get_string(file, tool_template_key, &with_tools, err))
        return false;
    return (compile(&chat->plain, &chat->source, plain, err) &&
            (!with_tools.size ||
             compile(&chat->with_tools, &chat->tool_source, with_tools, err))) ||
           fail_within(err, "%s", gguf_path(file));
}

static bool load(struct chat_template *chat, const struct gguf *file, struct gguf_string source,
                 struct error *err) {
    tokenizer_decode(chat->tokenizer, tokenizer_bos(chat->tokenizer), true, &chat->bos);
    tokenizer_decode(chat->tokenizer, tokenizer_eos(chat->tokenizer), true, &chat->eos);
    if (chat->bos.failed || chat->eos.failed)
        return fail_no_memory(err);
    return source.data ? compile(&chat->plain, &chat->source, source, err)
                       : compile_own(chat, file, err);
}

struct chat_template *chat_template_new(const struct gguf *file, const struct tokenizer *tokenizer,
                                        const char *source, size_t source_size, struct error *err) {
    struct chat_template *chat = calloc(1, sizeof *chat);
    if (chat)
        chat->tokenizer = tokenizer;
    if (chat ? load(chat, file, (struct gguf_string){source, source_size}, err)
             : fail_no_memory(err))
        return chat;
    chat_template_free(chat);
    return NULL;
}

void chat_template_free(struct chat_template *chat) {
    if (!chat)
        return;
    jinja_free(chat->plain);
    jinja_free(chat->with_tools);
    buffer_free(&chat->source);
    buffer_free(&chat->tool_source);
    buffer_free(&chat->bos);
    buffer_free(&chat->eos);
    free(chat);
}

bool chat_template_mentions(const struct chat_template *chat, const char *text) {
    return strstr(buffer_text(&chat->source), text) ||
           strstr(buffer_text(&chat->tool_source), text);
}

const struct buffer *chat_template_source(const struct chat_template *chat) {
    return &chat->source;
}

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

static bool check_request(const struct chat_request *request, struct error *err) {
    if (!json_is_array(request->messages))
        return fail(err, "the messages must be an array");
    for (size_t i = 0; i < json_array_size(request->messages); i++)
        if (!json_is_string(json_object_get(json_array_get(request->messages, i), "role")))
            return fail(err, "message %zu has no role", i + 1);
    if (request->tools && !json_is_array(request->tools))
        return fail(err, "the tools must be an array");
    return !request->variables || json_is_object(request->variables) ||
           fail(err, "the template's variables must be an object");
}

static json_t *own_variables(const struct chat_template *chat, time_t now, bool opens_turn) {
    static const char months[][4] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                     "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    struct tm today = {0};
    localtime_r(&now, &today);
    json_t *date =
        json_sprintf("%02d %s %d", today.tm_mday, months[today.tm_mon], today.tm_year + 1900);
    json_t *bos = json_stringn_nocheck(buffer_text(&chat->bos), chat->bos.size);
    json_t *eos = json_stringn_nocheck(buffer_text(&chat->eos), chat->eos.size);
    return json_pack("{s:o, s:o, s:o, s:b, s:b, s:n, s:n}", "date_string", date, "bos_token", bos,
                     "eos_token", eos, "add_generation_prompt", opens_turn, "enable_thinking", true,
                     "tools", "documents");
}

/* Copies, since sharing would change the request's reference counts from several threads. */
static json_t *user_variables(const struct chat_request *request) {
    json_t *variables = request->variables ? json_deep_copy(request->variables) : json_object();
    if (json_object_set_new(variables, "messages", json_deep_copy(request->messages)) == 0 &&
        (json_array_size(request->tools) == 0 ||
         json_object_set_new(variables, "tools", json_deep_copy(request->tools)) == 0))
        return variables;
    json_decref(variables);
    return NULL;
}

static bool render(const struct chat_template *chat, const struct chat_request *request,
                   struct jinja_output *prompt, struct error *err) {
    const bool continues = request->add_generation_prompt && chat_can_continue(request->messages);
    const bool has_tools = chat->with_tools && json_array_size(request->tools) > 0;
    const time_t now = time(NULL);
    json_t *own = own_variables(chat, now, request->add_generation_prompt && !continues);
    json_t *user = user_variables(request);
    const struct jinja_input input = {own, user, is_known_role, now};
    const bool ok = ((own && user) || fail_no_memory(err)) &&
                    (!continues || chat_mark_end(json_object_get(user, "messages"), err)) &&
                    jinja_render(has_tools ? chat->with_tools : chat->plain, &input, prompt, err) &&
                    (!continues || chat_cut_at_mark(prompt, err));
    json_decref(own);
    json_decref(user);
    return ok || fail_within(err, "chat template");
}

/* How many bytes the prompt spends on a BOS that the vocabulary adds anyway. */
static size_t spare_bos_bytes(const struct chat_template *chat, const struct jinja_output *prompt) {
    const size_t n_bytes = chat->bos.size;
    const bool writes_bos = n_bytes > 0 && n_bytes <= prompt->text.size &&
                            memcmp(prompt->text.data, chat->bos.data, n_bytes) == 0 &&
                            !memchr(prompt->is_user_text.data, 1, n_bytes);
    return writes_bos && tokenizer_adds_bos(chat->tokenizer) ? n_bytes : 0;
}

static bool tokenize(const struct chat_template *chat, const struct jinja_output *prompt,
                     struct buffer *ids, struct error *err) {
    const size_t n_skipped = spare_bos_bytes(chat, prompt);
    const struct tokenizer_input input = {
        .text = buffer_text(&prompt->text) + n_skipped,
        .size = prompt->text.size - n_skipped,
        .parse_special = true,
        .is_user_text = (const uint8_t *)buffer_text(&prompt->is_user_text) + n_skipped,
    };
    if (tokenizer_adds_bos(chat->tokenizer))
        BUFFER_PUSH(ids, int32_t, tokenizer_bos(chat->tokenizer));
    return tokenizer_encode(chat->tokenizer, &input, ids, err);
}

bool chat_template_encode(const struct chat_template *chat, const struct chat_request *request,
                          struct buffer *ids, struct error *err) {
    struct jinja_output prompt = {0};
    const bool ok = check_request(request, err) && render(chat, request, &prompt, err) &&
                    tokenize(chat, &prompt, ids, err);
    jinja_output_free(&prompt);
    return ok;
}

bool chat_template_render(const struct chat_template *chat, const struct chat_request *request,
                          struct buffer *text, struct error *err) {
    struct jinja_output prompt = {0};
    const bool ok = check_request(request, err) && render(chat, request, &prompt, err);
    const size_t n_skipped = ok ? spare_bos_bytes(chat, &prompt) : prompt.text.size;
    buffer_append(text, buffer_text(&prompt.text) + n_skipped, prompt.text.size - n_skipped);
    jinja_output_free(&prompt);
    return ok && (!text->failed || fail_no_memory(err));
}
