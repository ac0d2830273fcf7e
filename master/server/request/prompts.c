#include "master/server/request/prompts.h"

#include <string.h>

#include "kernels/numbers.h"
#include "master/server/request/parts.h"

enum { MAX_REPEATED_BYTES = 16 << 20 }; /* or a small request could cost without bound */

bool prompts_end_one(struct api_request *request, struct error *err) {
    BUFFER_PUSH(&request->prompt_ends, size_t, BUFFER_COUNT(&request->tokens, int32_t));
    if (request->tokens.failed || request->prompt_ends.failed)
        return fail_no_memory(err);
    return (request->tokens.size > 0 &&
            api_request_prompt(request, api_request_n_prompts(request) - 1).count > 0) ||
           fail(err, "the prompt is empty, and the model has no token to start from");
}

static bool add_text(struct api_request *request, const struct served *served, const json_t *string,
                     bool is_first, struct error *err) {
    const struct tokenizer_input input = {.text = json_string_value(string),
                                          .size = json_string_length(string),
                                          .parse_special = true};
    if (!is_first)
        return tokenizer_encode(served->tokenizer, &input, &request->tokens, err);
    struct buffer ids = {0};
    const bool ok = tokenizer_encode_prompt(served->tokenizer, input.text, input.size, &ids, err);
    buffer_append(&request->tokens, ids.data, ids.size);
    buffer_free(&ids);
    return ok;
}

static bool add_plain_text(struct api_request *request, const struct served *served,
                           const json_t *string, struct error *err) {
    const struct tokenizer_input input = {.text = json_string_value(string),
                                          .size = json_string_length(string)};
    return tokenizer_encode(served->tokenizer, &input, &request->tokens, err);
}

static bool add_part(struct api_request *request, const struct served *served, const json_t *part,
                     bool is_first, struct error *err) {
    if (json_is_string(part))
        return add_text(request, served, part, is_first, err);
    if (json_is_string(field(part, "text")))
        return add_plain_text(request, served, field(part, "text"), err);
    if (!json_is_integer(part))
        return fail(err, "it must be a text, token ids, or a list of those");
    const json_int_t id = json_integer_value(part);
    if (id < 0 || (size_t)id >= served->lexicon.count)
        return fail(err, "there is no token %lld: ids go from 0 to %zu", (long long)id,
                    served->lexicon.count - 1);
    BUFFER_PUSH(&request->tokens, int32_t, (int32_t)id);
    return true;
}

static bool add_prompt(struct api_request *request, const struct served *served,
                       const json_t *prompt, struct error *err) {
    if (!json_is_array(prompt) &&
        !add_part(request, served, json_is_string(prompt) ? prompt : NULL, true, err))
        return false;
    for (size_t i = 0; i < json_array_size(prompt); i++)
        if (!add_part(request, served, json_array_get(prompt, i), i == 0, err))
            return false;
    return prompts_end_one(request, err);
}

static bool is_list_of_prompts(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_integer(json_array_get(value, i)))
            return false;
    return json_array_size(value) > 0;
}

bool prompts_read(struct api_request *request, const struct served *served, const json_t *body,
                  const char *name, struct error *err) {
    const json_t *value = field(body, name);
    if (!value)
        return fail(err, "\"%s\" is missing", name);
    if (!is_list_of_prompts(value))
        return add_prompt(request, served, value, err) || fail_within(err, "\"%s\"", name);
    if (json_array_size(value) > MAX_TASKS)
        return fail(err, "\"%s\" has %zu items, but may have %d", name, json_array_size(value),
                    MAX_TASKS);
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!add_prompt(request, served, json_array_get(value, i), err))
            return fail_within(err, "%s[%zu]", name, i);
    return true;
}

void prompts_truncate(struct api_request *request, const struct tokenizer *tokenizer, size_t most) {
    int32_t *tokens = BUFFER_ITEMS(&request->tokens, int32_t);
    size_t *ends = BUFFER_ITEMS(&request->prompt_ends, size_t), n_kept = 0;
    for (size_t i = 0, start = 0; i < api_request_n_prompts(request); i++) {
        const size_t count = min_size(ends[i] - start, max_size(most, 1));
        const int32_t last = tokens[ends[i] - 1];
        memmove(tokens + n_kept, tokens + start, count * sizeof *tokens);
        n_kept += count;
        if (last == tokenizer_eos(tokenizer) || last == tokenizer_separator(tokenizer))
            tokens[n_kept - 1] = last;
        start = ends[i];
        ends[i] = n_kept;
    }
    buffer_truncate(&request->tokens, n_kept * sizeof *tokens);
}

bool prompts_are_bare_texts(const json_t *body) {
    return !field(body, "documents") && field(body, "texts");
}

static const char *documents_name(const json_t *body) {
    return prompts_are_bare_texts(body) ? "texts" : "documents";
}

static struct gguf_string text_of(const json_t *string) {
    return (struct gguf_string){.data = json_string_value(string),
                                .size = json_string_length(string)};
}

bool prompts_read_pairs(struct api_request *request, const struct served *served,
                        const json_t *body, struct error *err) {
    const char *name = documents_name(body);
    if (!field_require(body, "query", JSON_STRING, err) ||
        !field_require(body, name, JSON_ARRAY, err))
        return false;
    const json_t *documents = field(body, name);
    const size_t count = json_array_size(documents);
    if (count == 0 || count > MAX_TASKS)
        return fail(err, "\"%s\" has %zu items, but must have from 1 to %d", name, count,
                    MAX_TASKS);
    const struct gguf_string query = text_of(field(body, "query"));
    if (query.size > MAX_REPEATED_BYTES / count)
        return fail(err,
                    "the query takes over %d MiB once it is put before each of the %zu documents; "
                    "send fewer at once",
                    MAX_REPEATED_BYTES >> 20, count);
    for (size_t i = 0; i < count; i++) {
        const json_t *document = json_array_get(documents, i);
        if (!json_is_string(document))
            return fail(err, "%s[%zu] must be a string", name, i);
        if (!pair_encode(&served->ranker.pairs, query, text_of(document), &request->tokens, err) ||
            !prompts_end_one(request, err))
            return fail_within(err, "%s[%zu]", name, i);
    }
    return true;
}

/* A text, or a list of texts, token ids or parts with a "text". */
static bool gauge_texts(const json_t *value, struct gauge *gauge, struct error *err) {
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *item = json_array_get(value, i);
        if (!gauge_texts(json_is_object(item) ? field(item, "text") : item, gauge, err))
            return false;
    }
    return gauge_add(gauge, json_string_value(value), json_string_length(value), err);
}

/* Templates leave out the thinking of earlier answers, which clients may send within the content.
 */
static bool may_hold_thinking(const json_t *message) {
    const char *role = json_string_value(field(message, "role"));
    const char *text = json_string_value(field(message, "content"));
    return role && strcmp(role, "assistant") == 0 &&
           (!text || strstr(text, "think>") || strstr(text, "THINK]") || strstr(text, "<|channel"));
}

static bool gauge_messages(const json_t *messages, struct gauge *gauge, struct error *err) {
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i);
        if (!may_hold_thinking(message) && !gauge_texts(field(message, "content"), gauge, err))
            return false;
    }
    return true;
}

static bool gauge_prompts(const json_t *value, struct gauge *gauge, struct error *err) {
    if (!is_list_of_prompts(value))
        return gauge_texts(value, gauge, err);
    for (size_t i = 0; i < json_array_size(value); i++) {
        gauge_clear(gauge);
        if (!gauge_texts(json_array_get(value, i), gauge, err))
            return false;
    }
    return true;
}

bool prompts_gauge(api_request_reader *read, const json_t *body, struct gauge *gauge,
                   struct error *err) {
    /* Any reader but those named here is of a translated body, which is a chat or a text. */
    const bool is_text = read == api_request_read_text || read == api_request_read_native;
    if (read == api_request_read_ranking)
        return gauge_prompts(field(body, "query"), gauge, err) &&
               gauge_prompts(field(body, documents_name(body)), gauge, err);
    if (read == api_request_read_embedding)
        return gauge_prompts(field(body, field(body, "input") ? "input" : "content"), gauge, err);
    if (read == api_request_read_chat || (!is_text && field(body, "messages")))
        return gauge_messages(field(body, "messages"), gauge, err);
    return gauge_prompts(field(body, "prompt"), gauge, err);
}
