/* The replies of /completion, which is llama-server's own route. */
#include "master/server/answer/shapes.h"

static json_t *shape_unsent(const struct completion *c, size_t index) {
    const struct choice *choice = &c->choices[index];
    const size_t n_tokens = BUFFER_COUNT(&choice->tokens, int32_t), first = choice->sent.n_tokens;
    const bool shows_tokens = (c->request.streams || c->request.wants_tokens) && n_tokens > first;
    json_t *object = json_pack(
        "{sI so so sb sI sI}", "index", (json_int_t)index, "content",
        shape_text_from(&choice->message.content, choice->sent.content_size), "tokens",
        shows_tokens ? shape_ids(BUFFER_ITEMS(&choice->tokens, int32_t) + first, n_tokens - first)
                     : json_array(),
        "stop", choice->ending != ENDING_NONE, "tokens_predicted", (json_int_t)n_tokens,
        "tokens_evaluated",
        (json_int_t)api_request_prompt(&c->request, index / c->request.n_choices).count);
    return c->request.wants_odds
               ? json_build_set(object, "completion_probabilities", shape_odds(c, choice))
               : object;
}

static json_t *shape_prompt(const struct completion *c, size_t index) {
    const struct prompt prompt = api_request_prompt(&c->request, index / c->request.n_choices);
    return shape_tokens_text(c->served, prompt.tokens, prompt.count);
}

static json_t *shape_result(const struct completion *c, size_t index) {
    static const char *const stop_types[] = {[ENDING_TOKEN] = "eos",
                                             [ENDING_STOP_STRING] = "word",
                                             [ENDING_LENGTH] = "limit",
                                             [ENDING_CONTEXT] = "limit"};
    const enum ending ending = c->choices[index].ending;
    json_t *object = shape_unsent(c, index);
    if (ending == ENDING_NONE)
        return object;
    const struct usage usage = usage_of(c, index, 1);
    const json_t *stop = c->job->tasks[index].watch.found;
    json_t *settings = json_build_set(shape_sampling(&c->request.sampling, c->request.max_tokens),
                                      "stop", json_deep_copy(c->request.stops));
    json_t *rest = json_pack("{so so sI ss so sb sI so so}", "prompt", shape_prompt(c, index),
                             "model", json_build_text(c->served->name), "tokens_predicted",
                             (json_int_t)usage.n_generated, "stop_type", stop_types[ending],
                             "stopping_word", stop ? json_deep_copy(stop) : json_string(""),
                             "truncated", ending == ENDING_CONTEXT, "tokens_cached",
                             (json_int_t)usage.n_prompt + (json_int_t)usage.n_steps,
                             "generation_settings", settings, "timings", shape_timings(usage));
    return shape_joined(object, rest);
}

static json_t *whole(struct completion *c) {
    if (c->job->n_tasks == 1)
        return shape_result(c, 0);
    json_t *results = json_array();
    for (size_t i = 0; i < c->job->n_tasks; i++)
        results = json_build_append(results, shape_result(c, i));
    return results;
}

static void update(struct completion *c, size_t index, struct buffer *out) {
    append_event(out, shape_result(c, index));
}

const struct shapes native_shapes = {.read = api_request_read_native,
                                     .whole = whole,
                                     .open = NULL,
                                     .update = update,
                                     .empty_event = shape_unsent,
                                     .ends_with_done = false};
