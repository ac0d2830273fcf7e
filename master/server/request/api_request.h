/* What a request asks the model for, checked and in tokens. */
#pragma once

#include "engine/text/answer/rules.h"
#include "master/server/served.h"

enum { MAX_TASKS = 2048 }; /* answers or vectors in one request */

/* `{0}` is an empty one. Clear it even if reading it fails. */
struct api_request {
    struct buffer tokens;      /* of int32_t: one prompt after another */
    struct buffer prompt_ends; /* of size_t */
    size_t n_choices;          /* for each prompt */
    enum pooling pooling;      /* if it has one, the members below do not count */

    struct sampler_settings sampling;
    struct buffer biases;   /* the sampling's */
    struct grammar grammar; /* its root is 0 if any text will do */
    json_t *stops;          /* an array of strings */
    size_t max_tokens, n_likeliest;
    size_t wanted_slot; /* 1 + its id_slot, or 0 for any */
    bool wants_odds, wants_tokens, ignores_cache;
    bool continues_turn; /* as in struct request */
    bool streams, streams_usage, streams_progress;
    struct answer_form form;
    struct thinking_budget budget;
};

typedef bool api_request_reader(struct api_request *request, const struct served *served,
                                json_t *body, struct error *err);
api_request_reader api_request_read_chat, api_request_read_text, api_request_read_native,
    api_request_read_embedding, api_request_read_ranking;
void api_request_clear(struct api_request *request);

/* A chat's prompt as text. */
MUST_CHECK bool api_request_render_chat(const struct served *served, json_t *body,
                                        struct buffer *text, struct error *err);

struct prompt {
    const int32_t *tokens;
    size_t count;
};

static inline size_t api_request_n_prompts(const struct api_request *request) {
    return BUFFER_COUNT(&request->prompt_ends, size_t);
}

static inline struct prompt api_request_prompt(const struct api_request *request, size_t index) {
    const size_t *ends = BUFFER_ITEMS(&request->prompt_ends, size_t);
    const size_t start = index ? ends[index - 1] : 0;
    return (struct prompt){BUFFER_ITEMS(&request->tokens, int32_t) + start, ends[index] - start};
}

static inline size_t api_request_n_tasks(const struct api_request *request) {
    return api_request_n_prompts(request) * request->n_choices;
}
