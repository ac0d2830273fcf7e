/* What a request asks the model for, checked and in tokens. */
#pragma once

#include "master/server/served.h"

enum { MAX_TASKS = 2048 }; /* answers or vectors in one request */

/* `{0}` is an empty one. Clear it even if reading it fails. */
struct order {
    struct buffer tokens;      /* of int32_t: one prompt after another */
    struct buffer prompt_ends; /* of size_t */
    size_t n_choices;          /* for each prompt */
    enum pooling pooling;      /* if it has one, the members below do not count */

    struct sampler_settings sampling;
    struct buffer biases;   /* the sampling's */
    struct grammar grammar; /* its root is 0 if any text will do */
    json_t *stops;          /* an array of strings */
    size_t max_tokens, n_likeliest;
    bool wants_odds, wants_tokens, ignores_cache;
    bool streams, streams_usage;
    bool skips_thinking;
    struct answer_form form;
};

typedef bool order_reader(struct order *order, const struct served *served, json_t *body,
                          struct error *err);
order_reader order_read_chat, order_read_text, order_read_native, order_read_embedding;
void order_clear(struct order *order);

/* A chat's prompt as text. */
MUST_CHECK bool order_render_chat(const struct served *served, json_t *body, struct buffer *text,
                                  struct error *err);

struct prompt {
    const int32_t *tokens;
    size_t count;
};

static inline size_t order_n_prompts(const struct order *order) {
    return BUFFER_COUNT(&order->prompt_ends, size_t);
}

static inline struct prompt order_prompt(const struct order *order, size_t index) {
    const size_t *ends = BUFFER_ITEMS(&order->prompt_ends, size_t);
    const size_t start = index ? ends[index - 1] : 0;
    return (struct prompt){BUFFER_ITEMS(&order->tokens, int32_t) + start, ends[index] - start};
}

static inline size_t order_n_tasks(const struct order *order) {
    return order_n_prompts(order) * order->n_choices;
}
