#include "master/server/answer/shapes.h"

#include <math.h>

#include "kernels/numbers.h"

void append_event(struct buffer *out, json_t *event) {
    buffer_append_text(out, "data: ");
    json_append_text(out, event);
    buffer_append_text(out, "\n\n");
}

void append_named_event(struct buffer *out, json_t *event) {
    if (event)
        buffer_printf(out, "event: %s\n", json_string_value(json_object_get(event, "type")));
    buffer_append_text(out, "data: ");
    append_with_all_digits(out, event);
    buffer_append_text(out, "\n\n");
}

void append_with_all_digits(struct buffer *out, json_t *value) {
    json_build_dump_verbatim(out, value);
    json_decref(value);
}

json_t *shape_joined(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0)
        return object;
    json_decref(object);
    return NULL;
}

json_t *shape_text_from(const struct buffer *text, size_t start) {
    return json_build_bytes(buffer_text(text) + start, text->size - start);
}

json_t *shape_bytes(const char *bytes, size_t size) {
    json_t *numbers = json_array();
    for (size_t i = 0; i < size; i++)
        numbers = json_build_append(numbers, json_integer((unsigned char)bytes[i]));
    return numbers;
}

json_t *shape_ids(const int32_t *ids, size_t count) {
    json_t *numbers = json_array();
    for (size_t i = 0; i < count; i++)
        numbers = json_build_append(numbers, json_integer(ids[i]));
    return numbers;
}

json_t *shape_envelope(const struct completion *c, const char *id_prefix, const char *object,
                       json_t *choices) {
    return json_pack("{ss+ ss sI so ss so}", "id", id_prefix, c->id, "object", object, "created",
                     (json_int_t)c->created, "model", json_build_text(c->served->name),
                     "system_fingerprint", "shoal-" SHOAL_VERSION, "choices", choices);
}

json_t *shape_model_name(const struct served *served, const json_t *holder) {
    json_t *name = json_object_get(holder, "model");
    return json_is_string(name) ? json_incref(name) : json_build_text(served->name);
}

json_t *shape_call_id(const struct completion *c, size_t choice, size_t call) {
    return json_sprintf("call_%.16s_%zu_%zu", c->id, choice, call);
}

const char *shape_finish_reason(const struct choice *choice) {
    if (choice->ending == ENDING_NONE)
        return NULL;
    if (choice->ending == ENDING_LENGTH || choice->ending == ENDING_CONTEXT)
        return "length";
    return chat_message_has_whole_calls(&choice->message) ? "tool_calls" : "stop";
}

/* A prompt counts once, however many choices it has. */
struct usage usage_of(const struct completion *c, size_t first, size_t count) {
    struct usage usage = {0};
    double started_at = INFINITY, answered_at = INFINITY, finished_at = 0;
    for (size_t i = first; i < first + count; i++) {
        const struct request *request = &c->job->tasks[i].request;
        if (i == first || i % c->request.n_choices == 0) {
            usage.n_prompt += request->n_prompt;
            usage.n_cached += request->n_reused;
        }
        const size_t n_generated = min_size(request->n_generated, c->request.max_tokens);
        usage.n_generated += n_generated;
        usage.n_steps += n_generated - (n_generated > 0);
        usage.n_drafted += request->n_drafted;
        usage.n_accepted += request->n_accepted;
        started_at = fmin(started_at, request->added_at);
        answered_at = fmin(answered_at,
                           request->n_generated ? request->first_token_at : request->finished_at);
        finished_at = fmax(finished_at, request->finished_at);
    }
    usage.prompt_s = answered_at - started_at;
    usage.generation_s = finished_at - answered_at;
    return usage;
}

static double ratio(double amount, double per) {
    return per > 0 ? amount / per : 0;
}

/* An answer's first token comes with its prompt, so it does not count in the rate. */
json_t *shape_timings(struct usage u) {
    const size_t n_computed = u.n_prompt - u.n_cached;
    json_t *timings =
        json_pack("{sI sI sf sf sf sI sf sf sf}", "cache_n", (json_int_t)u.n_cached, "prompt_n",
                  (json_int_t)n_computed, "prompt_ms", u.prompt_s * 1e3, "prompt_per_token_ms",
                  ratio(u.prompt_s * 1e3, (double)n_computed), "prompt_per_second",
                  ratio((double)n_computed, u.prompt_s), "predicted_n", (json_int_t)u.n_generated,
                  "predicted_ms", u.generation_s * 1e3, "predicted_per_token_ms",
                  ratio(u.generation_s * 1e3, (double)u.n_steps), "predicted_per_second",
                  ratio((double)u.n_steps, u.generation_s));
    if (u.n_drafted == 0)
        return timings;
    timings = json_build_set(timings, "draft_n", json_integer((json_int_t)u.n_drafted));
    return json_build_set(timings, "draft_n_accepted", json_integer((json_int_t)u.n_accepted));
}

json_t *shape_with_totals(json_t *object, const struct completion *c, bool with_usage) {
    const struct usage u = usage_of(c, 0, c->job->n_tasks);
    const size_t n_all = u.n_prompt + u.n_generated;
    if (with_usage)
        object =
            json_build_set(object, "usage",
                           json_pack("{sI sI sI s{sI}}", "prompt_tokens", (json_int_t)u.n_prompt,
                                     "completion_tokens", (json_int_t)u.n_generated, "total_tokens",
                                     (json_int_t)n_all, "prompt_tokens_details", "cached_tokens",
                                     (json_int_t)u.n_cached));
    return json_build_set(object, "timings", shape_timings(u));
}

const struct token_odds *choice_odds(const struct completion *c, const struct choice *choice,
                                     size_t token) {
    return BUFFER_ITEMS(&choice->odds, struct token_odds) + token * (1 + c->request.n_likeliest);
}

json_t *shape_token_text(const struct served *served, int32_t id) {
    return shape_tokens_text(served, &id, 1);
}

json_t *shape_tokens_text(const struct served *served, const int32_t *ids, size_t count) {
    struct buffer text = {0};
    for (size_t i = 0; i < count; i++)
        tokenizer_decode(served->tokenizer, ids[i], true, &text);
    json_t *string = shape_text_from(&text, 0);
    buffer_free(&text);
    return string;
}

static json_t *shape_one_odds(const struct served *served, struct token_odds odds) {
    struct buffer text = {0};
    tokenizer_decode(served->tokenizer, odds.id, true, &text);
    json_t *object =
        json_pack("{si so sf so}", "id", (int)odds.id, "token", shape_text_from(&text, 0),
                  "logprob", (double)odds.logprob, "bytes", shape_bytes(text.data, text.size));
    buffer_free(&text);
    return object;
}

json_t *shape_odds(const struct completion *c, const struct choice *choice) {
    json_t *all = json_array();
    for (size_t i = choice->sent.n_tokens; i < BUFFER_COUNT(&choice->tokens, int32_t); i++) {
        const struct token_odds *odds = choice_odds(c, choice, i);
        json_t *likeliest = json_array();
        for (size_t j = 1; j <= c->request.n_likeliest; j++)
            likeliest = json_build_append(likeliest, shape_one_odds(c->served, odds[j]));
        all = json_build_append(
            all, json_build_set(shape_one_odds(c->served, *odds), "top_logprobs", likeliest));
    }
    return all;
}

/* So that 0.8 does not read 0.800000012. */
static double as_typed(float number) {
    return round(number * 1e6) / 1e6;
}

static json_t *shape_further_samplers(const struct sampler_settings *s) {
    json_t *breakers = json_array();
    for (size_t i = 0; i < s->dry.n_breakers; i++)
        breakers = json_build_append(breakers, json_build_text(s->dry.breakers[i]));
    return json_pack(
        "{sf sf si si so sf sf sf sf sf sf}", "dry_multiplier", as_typed(s->dry.multiplier),
        "dry_base", as_typed(s->dry.base), "dry_allowed_length", (int)s->dry.allowed_length,
        "dry_penalty_last_n", (int)s->dry.last_n, "dry_sequence_breakers", breakers, "top_n_sigma",
        as_typed(s->top_n_sigma), "typical_p", as_typed(s->typical_p), "xtc_probability",
        as_typed(s->xtc_probability), "xtc_threshold", as_typed(s->xtc_threshold), "dynatemp_range",
        as_typed(s->dynatemp_range), "dynatemp_exponent", as_typed(s->dynatemp_exponent));
}

json_t *shape_sampling(const struct sampler_settings *s, size_t max_tokens) {
    const json_int_t n_predict = max_tokens == SIZE_MAX ? -1 : (json_int_t)max_tokens;
    json_t *first = json_pack(
        "{sI sf si sf sf si sf sf sf sb sI sI}", "seed", (json_int_t)s->seed, "temperature",
        as_typed(s->temperature), "top_k", (int)s->top_k, "top_p", as_typed(s->top_p), "min_p",
        as_typed(s->min_p), "repeat_last_n", (int)s->repeat_last_n, "repeat_penalty",
        as_typed(s->repeat_penalty), "presence_penalty", as_typed(s->presence_penalty),
        "frequency_penalty", as_typed(s->frequency_penalty), "ignore_eos", s->n_banned_ids > 0,
        "n_predict", n_predict, "max_tokens", n_predict);
    return shape_joined(first, shape_further_samplers(s));
}
