/* The parts that several routes' replies share. Like Jansson's own constructors, these pass a
 * failure on as NULL. */
#pragma once

#include "master/server/answer/completion.h"
#include "master/server/json_build.h"

void append_event(struct buffer *out, json_t *event); /* takes it over */
/* Likewise. The first has the event's "type" as its name too. */
void append_named_event(struct buffer *out, json_t *event);
void append_with_all_digits(struct buffer *out, json_t *value);

/* Gives the first object the members of the second, and takes both over. */
json_t *shape_joined(json_t *object, json_t *more);
json_t *shape_text_from(const struct buffer *text, size_t start);
json_t *shape_bytes(const char *bytes, size_t size); /* as numbers */
json_t *shape_ids(const int32_t *ids, size_t count);

/* A reply or an event in OpenAI's manner. It takes `choices` over. */
json_t *shape_envelope(const struct completion *completion, const char *id_prefix,
                       const char *object, json_t *choices);
/* The "model" of `holder`, or else the model's own name. */
json_t *shape_model_name(const struct served *served, const json_t *holder);
json_t *shape_call_id(const struct completion *completion, size_t choice, size_t call);
const char *shape_finish_reason(const struct choice *choice);

/* Of `count` tasks from `first` on, which have ended. */
struct usage {
    size_t n_prompt, n_cached, n_generated, n_steps, n_drafted, n_accepted;
    double prompt_s, generation_s;
};
struct usage usage_of(const struct completion *completion, size_t first, size_t count);
json_t *shape_timings(struct usage usage);
/* Adds those of all tasks. */
json_t *shape_with_totals(json_t *object, const struct completion *completion, bool with_usage);

const struct token_odds *choice_odds(const struct completion *completion,
                                     const struct choice *choice, size_t token);
json_t *shape_token_text(const struct served *served, int32_t id);
json_t *shape_tokens_text(const struct served *served, const int32_t *ids, size_t count);
/* For each unsent token, its own odds and those of the likeliest. */
json_t *shape_odds(const struct completion *completion, const struct choice *choice);

json_t *shape_sampling(const struct sampler_settings *settings, size_t max_tokens);
