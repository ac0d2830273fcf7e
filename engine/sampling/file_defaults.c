#include "engine/sampling/sampler.h"

#include <string.h>

static bool read_float(const struct gguf *file, const char *key, float *setting,
                       struct error *err) {
    double value = *setting;
    if (!gguf_get_float(file, key, &value, err))
        return false;
    *setting = (float)value;
    return true;
}

static bool read_count(const struct gguf *file, const char *key, int32_t *setting,
                       struct error *err) {
    int64_t value = *setting;
    if (!gguf_get_integer(file, key, &value, err))
        return false;
    if (value < INT32_MIN || value > INT32_MAX)
        return fail(err, "%s is %lld, which is out of range", key, (long long)value);
    *setting = (int32_t)value;
    return true;
}

/* A name that we lack becomes a letter that sampler_check_order refuses. */
static bool read_order(const struct gguf *file, struct sampler_settings *settings,
                       struct error *err) {
    struct gguf_string given = {0};
    if (!gguf_get_string(file, "general.sampling.sequence", &given, err))
        return false;
    struct buffer names = {0};
    buffer_append(&names, given.data, given.size);
    if (names.size && !sampler_order_names(settings, buffer_text(&names), err))
        memcpy(settings->order, "?", sizeof "?");
    const bool ok = !names.failed;
    buffer_free(&names);
    return ok || fail_no_memory(err);
}

bool sampler_file_defaults(const struct gguf *file, struct sampler_settings *settings,
                           struct error *err) {
    *settings = sampler_defaults();
    settings->suppressed = gguf_find_value(file, "tokenizer.ggml.suppress_tokens");
    if (read_float(file, "general.sampling.temp", &settings->temperature, err) &&
        read_count(file, "general.sampling.top_k", &settings->top_k, err) &&
        read_float(file, "general.sampling.top_p", &settings->top_p, err) &&
        read_float(file, "general.sampling.min_p", &settings->min_p, err) &&
        read_count(file, "general.sampling.penalty_last_n", &settings->repeat_last_n, err) &&
        read_float(file, "general.sampling.penalty_repeat", &settings->repeat_penalty, err) &&
        read_float(file, "general.sampling.xtc_probability", &settings->xtc_probability, err) &&
        read_float(file, "general.sampling.xtc_threshold", &settings->xtc_threshold, err) &&
        read_count(file, "general.sampling.mirostat", &settings->mirostat, err) &&
        read_order(file, settings, err) && sampler_check_ranges(settings, err))
        return true;
    return fail_within(err, "the sampling settings in %s", gguf_path(file));
}
