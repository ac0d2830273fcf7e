#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"
#include "master/server/request/parts.h"

enum { MAX_CHOICES = 128, MAX_STOPS = 64, MAX_STOP_BYTES = 1024, MAX_BIASES = 1 << 20 };
#define MAX_BIAS 1e9

/* Clients send the other settings of llama-server, vLLM and OpenAI at the values that turn them
 * off. */
static bool refuse_others(const json_t *body, struct error *err) {
    static const struct {
        const char *name;
        double least, most; /* of the numbers that mean "off" */
    } others[] = {
        {"echo", 0, 0},
        {"suffix", 0, 0},
        {"lora", 0, 0},
        {"functions", 0, 0},
        {"best_of", 1, 1},
        {"mirostat", 0, 0},
        {"adaptive_target", -INFINITY, -DBL_MIN},
        {"min_keep", 0, 1},
        {"guided_json", 0, 0},
        {"guided_regex", 0, 0},
        {"guided_choice", 0, 0},
        {"guided_grammar", 0, 0},
        {"structured_outputs", 0, 0},
        {"chat_template", 0, 0},
        {"audio", 0, 0},
    };
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        const json_t *value = field(body, others[i].name);
        const double number = json_number_value(value);
        if (json_is_true(value) || json_string_length(value) || json_array_size(value) ||
            json_object_size(value) ||
            (json_is_number(value) && (number < others[i].least || number > others[i].most)))
            return fail(err, "\"%s\" is not supported; leave it out", others[i].name);
    }
    return true;
}

static bool read_sampler(struct sampler_settings *s, const json_t *body, struct error *err) {
    int64_t seed = s->seed, top_k = s->top_k, last_n = s->repeat_last_n;
    const bool ok = field_whole(body, "seed", INT64_MIN, INT64_MAX, &seed, err) &&
                    field_float(body, "temperature", -1, 1000, &s->temperature, err) &&
                    field_whole(body, "top_k", -1, INT32_MAX, &top_k, err) &&
                    field_float(body, "top_p", 0, 1, &s->top_p, err) &&
                    field_float(body, "min_p", 0, 1, &s->min_p, err) &&
                    field_whole(body, "repeat_last_n", -1, INT32_MAX, &last_n, err) &&
                    field_float(body, "repeat_penalty", 0.001, 1000, &s->repeat_penalty, err) &&
                    field_float(body, "presence_penalty", -1000, 1000, &s->presence_penalty, err) &&
                    field_float(body, "frequency_penalty", -1000, 1000, &s->frequency_penalty, err);
    s->seed = (uint32_t)seed;
    s->top_k = (int32_t)top_k;
    s->repeat_last_n = (int32_t)last_n;
    return ok;
}

static bool read_breakers(struct dry_settings *dry, const json_t *breakers, struct error *err) {
    if (breakers && !json_is_array(breakers))
        return fail(err, "it must be a list of strings");
    dry->n_breakers = breakers ? 0 : dry->n_breakers;
    for (size_t i = 0; i < json_array_size(breakers); i++) {
        const json_t *text = json_array_get(breakers, i);
        if (!json_is_string(text))
            return fail(err, "it must be a list of strings");
        if (!dry_add_breaker(dry, json_string_value(text), json_string_length(text), err))
            return false;
    }
    return true;
}

static bool read_dry(struct dry_settings *dry, const json_t *body, struct error *err) {
    int64_t allowed_length = dry->allowed_length, last_n = dry->last_n;
    if (!field_float(body, "dry_multiplier", -1000, 1000, &dry->multiplier, err) ||
        !field_float(body, "dry_base", dry->multiplier != 0, 1000, &dry->base, err) ||
        !field_whole(body, "dry_allowed_length", 0, INT32_MAX, &allowed_length, err) ||
        !field_whole(body, "dry_penalty_last_n", -1, INT32_MAX, &last_n, err))
        return false;
    dry->allowed_length = (int32_t)allowed_length;
    dry->last_n = (int32_t)last_n;
    return read_breakers(dry, field(body, "dry_sequence_breakers"), err) ||
           fail_within(err, "\"dry_sequence_breakers\"");
}

static bool read_order(struct sampler_settings *s, const json_t *order, struct error *err) {
    if (!order)
        return true;
    if (json_is_string(order))
        return sampler_order_letters(s, json_string_value(order), err);
    struct buffer names = {0};
    bool ok = json_is_array(order);
    for (size_t i = 0; ok && i < json_array_size(order); i++) {
        const char *name = json_string_value(json_array_get(order, i));
        ok = name != NULL;
        buffer_printf(&names, "%s;", ok ? name : "");
    }
    ok = !ok            ? fail(err, "it must be a list of names, or a string of letters")
         : names.failed ? fail_no_memory(err)
                        : sampler_order_names(s, buffer_text(&names), err);
    buffer_free(&names);
    return ok;
}

static bool read_further_samplers(struct sampler_settings *s, const json_t *body,
                                  struct error *err) {
    return read_dry(&s->dry, body, err) &&
           field_float(body, "top_n_sigma", -1000, 1000, &s->top_n_sigma, err) &&
           field_float(body, "typical_p", 0, 1, &s->typical_p, err) &&
           field_float(body, "xtc_probability", 0, 1, &s->xtc_probability, err) &&
           field_float(body, "xtc_threshold", 0, 1, &s->xtc_threshold, err) &&
           field_float(body, "dynatemp_range", 0, 1000, &s->dynatemp_range, err) &&
           field_float(body, "dynatemp_exponent", 0, 1000, &s->dynatemp_exponent, err) &&
           ((read_order(s, field(body, "samplers"), err) && sampler_check_order(s, err)) ||
            fail_within(err, "\"samplers\"")) &&
           sampler_check_settings(s, err);
}

/* It is for the tokens of `text`, or if that is NULL for `id`. */
static bool add_bias(struct api_request *request, const struct served *served, const char *text,
                     long long id, const json_t *value, struct error *err) {
    if (!json_is_false(value) &&
        !(json_is_number(value) && fabs(json_number_value(value)) <= MAX_BIAS))
        return fail(err, "a bias must be a number from %g to %g, or false", -MAX_BIAS, MAX_BIAS);
    if (!text && (id < 0 || (size_t)id >= served->lexicon.count))
        return fail(err, "there is no token %lld: ids go from 0 to %zu", id,
                    served->lexicon.count - 1);
    struct buffer ids = {0};
    if (!text)
        BUFFER_PUSH(&ids, int32_t, (int32_t)id);
    const bool ok =
        !text ||
        tokenizer_encode(served->tokenizer,
                         &(struct tokenizer_input){.text = text, .size = strlen(text)}, &ids, err);
    for (size_t i = 0; i < BUFFER_COUNT(&ids, int32_t); i++)
        BUFFER_PUSH(&request->biases, struct token_bias, BUFFER_ITEMS(&ids, int32_t)[i],
                    json_is_false(value) ? -INFINITY : (float)json_number_value(value));
    buffer_free(&ids);
    return ok && (BUFFER_COUNT(&request->biases, struct token_bias) <= MAX_BIASES ||
                  fail(err, "it names more than %d tokens", MAX_BIASES));
}

static bool read_biases(struct api_request *request, const struct served *served, json_t *biases,
                        struct error *err) {
    if (!biases) /* those of the server's flags stay */
        return true;
    if (!json_is_object(biases) && !json_is_array(biases))
        return fail(err, "it must be an object, or a list of pairs");
    const char *key;
    size_t index;
    json_t *value;
    json_object_foreach(biases, key, value) {
        char *end;
        const long long id = strtoll(key, &end, 10);
        if (!add_bias(request, served, *end || end == key ? key : NULL, id, value, err))
            return false;
    }
    json_array_foreach(biases, index, value) {
        const json_t *token = json_array_get(value, 0);
        if (!json_is_string(token) && !json_is_integer(token))
            return fail(err, "each pair must have a token's id or a text, and a bias");
        if (!add_bias(request, served, json_string_value(token), json_integer_value(token),
                      json_array_get(value, 1), err))
            return false;
    }
    request->sampling.biases = BUFFER_ITEMS(&request->biases, struct token_bias);
    request->sampling.n_biases = BUFFER_COUNT(&request->biases, struct token_bias);
    return !request->biases.failed || fail_no_memory(err);
}

static bool read_stops(struct api_request *request, json_t *given, struct error *err) {
    const size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    if (count > MAX_STOPS)
        return fail(err, "\"stop\" has %zu strings, but may have %d", count, MAX_STOPS);
    request->stops = json_array();
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(given) ? json_array_get(given, i) : given;
        if (!json_is_string(stop) || json_string_length(stop) > MAX_STOP_BYTES)
            return fail(err, "\"stop\" must be a string of up to %d bytes, or a list of them",
                        MAX_STOP_BYTES);
        if (json_string_length(stop) && json_array_append_new(request->stops, json_deep_copy(stop)))
            return fail_no_memory(err);
    }
    return true;
}

static bool read_counts(struct api_request *request, const struct served *served,
                        const json_t *body, struct error *err) {
    int64_t max_tokens = -1, n_choices = 1;
    if (!field_whole(body, "max_tokens", -2, INT64_MAX, &max_tokens, err) ||
        !field_whole(body, "max_completion_tokens", -2, INT64_MAX, &max_tokens, err) ||
        !field_whole(body, "n_predict", -2, INT64_MAX, &max_tokens, err) ||
        !field_whole(body, "n", 1, MAX_CHOICES, &n_choices, err) ||
        !field_whole(body, "n_cmpl", 1, MAX_CHOICES, &n_choices, err))
        return false;
    request->max_tokens =
        min_size(max_tokens < 0 ? SIZE_MAX : (size_t)max_tokens, served->max_tokens);
    request->n_choices = (size_t)n_choices;
    return api_request_n_tasks(request) <= MAX_TASKS ||
           fail(err, "the request asks for %zu answers, but may ask for %d",
                api_request_n_tasks(request), MAX_TASKS);
}

bool sampling_read(struct api_request *request, const struct served *served, const json_t *body,
                   struct error *err) {
    struct sampler_settings *sampling = &request->sampling;
    *sampling = served->sampling;
    sampling->tokenizer = served->tokenizer;
    bool ignores_end = sampling->n_banned_ids > 0, uses_cache = true;
    if (!refuse_others(body, err) || !read_sampler(sampling, body, err) ||
        !read_further_samplers(sampling, body, err) || !read_counts(request, served, body, err) ||
        !read_stops(request, field(body, "stop"), err) ||
        !field_flag(body, "ignore_eos", &ignores_end, err) ||
        !field_flag(body, "cache_prompt", &uses_cache, err) ||
        !field_flag(body, "stream", &request->streams, err) ||
        !field_flag(body, "return_progress", &request->streams_progress, err) ||
        !field_check(body, "stream_options", JSON_OBJECT, err) ||
        !field_flag(field(body, "stream_options"), "include_usage", &request->streams_usage, err))
        return false;
    const json_int_t slot =
        json_is_integer(field(body, "id_slot")) ? json_integer_value(field(body, "id_slot")) : -1;
    request->wanted_slot = slot >= 0 ? 1 + (size_t)slot : 0;
    request->ignores_cache = !uses_cache;
    sampling->banned_ids = served->lexicon.end_ids;
    sampling->n_banned_ids = ignores_end ? served->lexicon.n_end_ids : 0;
    return read_biases(request, served, field(body, "logit_bias"), err) ||
           fail_within(err, "\"logit_bias\"");
}
