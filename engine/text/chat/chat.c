/* How a conversation is fitted to a template.
 *
 * When a template loads, probes find which fits it needs (probe.c, fit.h), and how its model writes
 * thinking and calls (probe_thinking.c, probe_calls.c). A request is first rendered with only those
 * that it cannot do without, so that whatever the template takes stays as it is. Tracers then show
 * whether all of the text arrived (tracers.h). If the template left some out, or raised an error,
 * the request is rendered again with all that the probes found, and then in ever plainer forms,
 * down to alternating turns of the user and the assistant. Only when those fail too is it refused.
 * Fits move text between the request's own strings, so it stays the user's.
 */
#include "engine/text/chat/chat.h"

#include <stdlib.h>
#include <string.h>

#include "engine/text/answer/harmony.h"
#include "engine/text/chat/continuation.h"
#include "engine/text/chat/fit.h"
#include "engine/text/chat/probe.h"
#include "engine/text/chat/probe_calls.h"
#include "engine/text/chat/probe_thinking.h"
#include "engine/text/chat/thinking.h"
#include "kernels/numbers.h"

static const char template_key[] = "tokenizer.chat_template";
static const char tool_template_key[] = "tokenizer.chat_template.tool_use";

static const char chatml[] = "{% for message in messages %}"
                             "<|im_start|>{{ message.role }}\n"
                             "{{ message.content }}<|im_end|>\n"
                             "{% endfor %}"
                             "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}";

/* For templates that tell their model a format, but write no call in it themselves. */
static const struct {
    const char *mentioned;
    const struct call_style *style; /* NULL for tags that only a probe could tell */
} format_rows[] = {
    {.mentioned = "<function="},
    {.mentioned = "<arg_key>"},
    {.mentioned = "<invoke "},
    {.mentioned = CALL_OPEN, .style = &hermes_style},
    {.mentioned = "<|start_header_id|>ipython", .style = &llama_style},
};

struct chat_template {
    const struct tokenizer *tokenizer;
    struct jinja *plain;
    struct jinja *with_tools; /* some models have a second template for that */
    struct buffer source, tool_source;
    struct buffer bos, eos;         /* the text of those tokens */
    struct template_needs needs[2]; /* without tools, and with them */

    struct template_thinking thinking;
    struct thinking_markers markers;
    struct call_format format;
    struct buffer example; /* of a call, if the template writes calls itself */
    unsigned tool_fits; /* for every request; they are 0 if the template describes tools itself */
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

static struct renderer renderer_of(const struct chat_template *chat, bool has_tools) {
    return (struct renderer){.markers = &chat->markers,
                             .example = buffer_text(&chat->example),
                             .jinja =
                                 has_tools && chat->with_tools ? chat->with_tools : chat->plain,
                             .bos = &chat->bos,
                             .eos = &chat->eos};
}

static void add_needs(struct chat_template *chat, struct sample_maker *maker, unsigned fits) {
    maker->fits |= fits;
    for (size_t i = 0; i < COUNT_OF(chat->needs); i++)
        chat->needs[i].always |= fits;
}

static void learn_thinking(struct chat_template *chat, struct sample_maker *maker) {
    chat->thinking = probe_thinking(maker);
    add_needs(chat, maker, chat->thinking.fit);
    if (*chat->thinking.open && !chat_template_mentions(chat, chat->markers.close))
        chat->markers = (struct thinking_markers){
            .open = chat->thinking.open, .close = chat->thinking.close, .gap = ""};
}

static const struct call_style *find_row(const struct chat_template *chat) {
    for (size_t i = 0; chat->needs[true].takes_any && i < COUNT_OF(format_rows); i++)
        if (chat_template_mentions(chat, format_rows[i].mentioned))
            return format_rows[i].style;
    return NULL;
}

/* A model whose format stays unknown is told Hermes's. */
static bool learn_forms(struct chat_template *chat, struct error *err) {
    const bool takes_tools = chat->needs[true].takes_any;
    const struct template_needs *needs = &chat->needs[takes_tools];
    struct sample_maker maker = {.renderer = renderer_of(chat, takes_tools),
                                 .tokenizer = chat->tokenizer,
                                 .fits = (needs->always | needs->on_failure) & ~FIT_SPELL_OUT_CALLS,
                                 .with_tools = takes_tools};
    if (chat_template_uses_harmony(chat))
        return call_format_init(&chat->format, &hermes_style) || fail_no_memory(err);
    add_needs(chat, &maker, probe_ids(&maker));
    learn_thinking(chat, &maker);
    if (probe_calls(&maker, &chat->format)) {
        add_needs(chat, &maker, probe_empty_content(&maker));
        probe_example(&maker, &chat->example);
        chat->tool_fits = takes_tools ? 0 : FIT_LIST_TOOLS;
        return !chat->example.failed || fail_no_memory(err);
    }
    const struct call_style *row = find_row(chat);
    const bool can_explain = chat->needs[false].takes_any;
    chat->tool_fits = row || !can_explain ? 0 : FIT_EXPLAIN_TOOLS | FIT_SPELL_OUT_CALLS;
    return call_format_init(&chat->format, row ? row : &hermes_style) || fail_no_memory(err);
}

static bool load(struct chat_template *chat, const struct gguf *file, struct gguf_string source,
                 struct error *err) {
    tokenizer_decode(chat->tokenizer, tokenizer_bos(chat->tokenizer), true, &chat->bos);
    tokenizer_decode(chat->tokenizer, tokenizer_eos(chat->tokenizer), true, &chat->eos);
    if (chat->bos.failed || chat->eos.failed)
        return fail_no_memory(err);
    if (!(source.data ? compile(&chat->plain, &chat->source, source, err)
                      : compile_own(chat, file, err)))
        return false;
    chat->markers = *thinking_known_markers(chat);
    for (size_t has_tools = 0; has_tools < COUNT_OF(chat->needs); has_tools++)
        chat->needs[has_tools] = probe_template(renderer_of(chat, has_tools), has_tools);
    return learn_forms(chat, err);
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
    buffer_free(&chat->example);
    free(chat);
}

bool chat_template_mentions(const struct chat_template *chat, const char *text) {
    return strstr(buffer_text(&chat->source), text) ||
           strstr(buffer_text(&chat->tool_source), text);
}

bool chat_template_uses_harmony(const struct chat_template *chat) {
    return chat_template_mentions(chat, HARMONY_CHANNEL) &&
           chat_template_mentions(chat, HARMONY_MESSAGE);
}

const struct buffer *chat_template_source(const struct chat_template *chat) {
    return &chat->source;
}

struct answer_form chat_template_form(const struct chat_template *chat) {
    return (struct answer_form){.has_channels = chat_template_uses_harmony(chat),
                                .markers = &chat->markers,
                                .format = &chat->format};
}

bool chat_template_lexicon(const struct chat_template *chat, struct lexicon *lexicon,
                           struct error *err) {
    const char *shown[2 + MAX_FORMAT_TEXTS + 1] = {chat->markers.open, chat->markers.close};
    call_format_list_texts(&chat->format, shown + 2);
    return lexicon_init(lexicon, chat->tokenizer, shown, err);
}

static bool name_functions(const json_t *list) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(
                json_object_get(json_object_get(json_array_get(list, i), "function"), "name")))
            return false;
    return !list || json_is_array(list);
}

static bool check_request(const struct chat_request *request, struct error *err) {
    if (json_array_size(request->messages) == 0)
        return fail(err, "the messages must be an array, and not empty");
    for (size_t i = 0; i < json_array_size(request->messages); i++) {
        const json_t *message = json_array_get(request->messages, i);
        if (!json_is_string(json_object_get(message, "role")))
            return fail(err, "message %zu has no role", i + 1);
        if (!json_is_string(json_object_get(message, "content")))
            return fail(err, "message %zu has no text", i + 1);
        if (!name_functions(message_calls(message)))
            return fail(err, "message %zu has a call that names no function", i + 1);
    }
    if (!name_functions(request->tools))
        return fail(err, "the tools must be an array of functions");
    return !request->variables || json_is_object(request->variables) ||
           fail(err, "the template's variables must be an object");
}

/* The error is that of the plainest form, since no fit mends its cause. */
static bool render_fitted(const struct chat_template *chat, const struct chat_request *request,
                          unsigned given, struct jinja_output *prompt, struct error *err) {
    enum { PLAIN = FIT_NO_SYSTEM | FIT_NO_EMPTY_ANSWERS | FIT_ALTERNATE | FIT_USER_FIRST };
    const bool has_tools =
        json_array_size(request->tools) > 0 && !(given & (FIT_EXPLAIN_TOOLS | FIT_LIST_TOOLS));
    const struct renderer renderer = renderer_of(chat, has_tools);
    const struct template_needs *needs = &chat->needs[has_tools];
    const unsigned least = given | needs->always, known = least | needs->on_failure;
    const unsigned named = known | FIT_SPELL_OUT_NAMES;
    /* Calls in the model's own format are the last thing to give up. */
    const unsigned attempts[] = {least,
                                 least | FIT_SPELL_OUT_NAMES,
                                 known,
                                 named,
                                 named | (chat->example.size ? PLAIN : FIT_SPELL_OUT_CALLS),
                                 named | (chat->example.size ? FIT_SPELL_OUT_CALLS : PLAIN),
                                 named | PLAIN | FIT_SPELL_OUT_CALLS};
    bool ok = render_whole(&renderer, request, least, prompt, err);
    json_t *failed = ok ? NULL : render_input(request, least);
    for (size_t i = 1; !ok && i < COUNT_OF(attempts); i++) {
        json_t *input = render_input(request, attempts[i]);
        ok = !json_equal(input, failed) &&
             render_whole(&renderer, request, attempts[i], prompt, err);
        json_decref(failed);
        failed = input;
    }
    json_decref(failed);
    return ok;
}

/* The fits for tools that the template fails on, or 0. They must ask for the format that is read.
 */
static unsigned find_fallback(const struct chat_template *chat) {
    const struct call_style *style = chat->format.styles;
    if (chat->tool_fits || chat_template_uses_harmony(chat))
        return 0;
    if (!style->has_pairs && style->trigger && strcmp(style->trigger, CALL_OPEN) == 0)
        return FIT_EXPLAIN_TOOLS | FIT_SPELL_OUT_CALLS;
    return chat->example.size ? FIT_LIST_TOOLS : 0;
}

static bool render(const struct chat_template *chat, const struct chat_request *request,
                   struct jinja_output *prompt, struct error *err) {
    const unsigned fallback = find_fallback(chat);
    const bool ok = render_fitted(chat, request, chat->tool_fits, prompt, err) ||
                    (fallback && json_array_size(request->tools) > 0 &&
                     render_fitted(chat, request, fallback, prompt, err));
    if (!ok)
        return fail_within(err, "chat template");
    const bool opens_turn = request->add_generation_prompt && !chat_can_continue(request->messages);
    return !request->skips_thinking || !opens_turn || thinking_skip(chat, request, prompt, err);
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
