#include "engine/convert/generation.h"

#include <float.h>
#include <math.h>

#include "engine/base/buffer.h"
#include "kernels/numbers.h"

enum { TEMPERATURE, TOP_K, TOP_P, MIN_P, PENALTY };

static const struct setting {
    const char *name, *key;
    double least, most;
    const char *expected;
} settings[] = {
    [TEMPERATURE] = {"temperature", "general.sampling.temp", 0, FLT_MAX, "a number from 0 up"},
    [TOP_K] = {"top_k", "general.sampling.top_k", -1, INT32_MAX, "a number of tokens"},
    [TOP_P] = {"top_p", "general.sampling.top_p", 0, 1, "a number from 0 to 1"},
    [MIN_P] = {"min_p", "general.sampling.min_p", 0, 1, "a number from 0 to 1"},
    [PENALTY] = {"repetition_penalty", "general.sampling.penalty_repeat", FLT_MIN, FLT_MAX,
                 "a number above 0"},
};

/* NAN if it is absent or unusable. */
static double read_setting(const json_t *json, size_t index, const struct observer *observer) {
    const struct setting *setting = &settings[index];
    const json_t *member = folder_member(json, setting->name);
    const double value = json_is_number(member) ? json_number_value(member) : NAN;
    if (value >= setting->least && value <= setting->most &&
        (index != TOP_K || value == floor(value)))
        return value;
    if (member)
        observer_notice(observer, "%s in %s is not %s, so it is left out", setting->name,
                        folder_file_names[FILE_GENERATION_CONFIG], setting->expected);
    return NAN;
}

static bool write_suppressed(const json_t *list, struct gguf_writer *writer, struct error *err) {
    struct buffer ids = {0};
    size_t id;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (folder_index(json_array_get(list, i), INT32_MAX, &id))
            BUFFER_PUSH(&ids, int32_t, (int32_t)id);
    const size_t count = BUFFER_COUNT(&ids, int32_t);
    const bool ok = (!ids.failed || fail_no_memory(err)) &&
                    (count == json_array_size(list) ||
                     fail(err, "suppress_tokens in %s should list the ids of tokens",
                          folder_file_names[FILE_GENERATION_CONFIG]));
    if (ok && count > 0)
        gguf_writer_add_array(writer, "tokenizer.ggml.suppress_tokens", GGUF_I32, ids.data, count);
    buffer_free(&ids);
    return ok;
}

bool generation_write(struct folder folder, struct gguf_writer *writer,
                      const struct observer *observer, struct error *err) {
    json_t *json;
    const bool ok = folder_read_json(folder, FILE_GENERATION_CONFIG, &json, err) &&
                    write_suppressed(json_object_get(json, "suppress_tokens"), writer, err);
    const bool is_greedy = json_is_false(json_object_get(json, "do_sample"));
    for (size_t i = 0; ok && i < COUNT_OF(settings); i++) {
        const double value = i == TEMPERATURE && is_greedy ? 0 : read_setting(json, i, observer);
        if (isnan(value))
            continue;
        if (i == TOP_K)
            gguf_writer_add_i32(writer, settings[i].key, (int32_t)value);
        else
            gguf_writer_add_f32(writer, settings[i].key, (float)value);
        /* transformers penalises every earlier token, and GGUF's readers only the last 64. */
        if (i == PENALTY && value != 1)
            gguf_writer_add_i32(writer, "general.sampling.penalty_last_n", -1);
    }
    json_decref(json);
    return ok;
}
