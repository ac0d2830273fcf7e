/* The values of an architecture's keys, with their ranges checked. */
#include <assert.h>
#include <stdio.h>

#include "engine/model/spec.h"
#include "kernels/numbers.h"

struct model_key model_key(const struct model *model, const char *key) {
    struct model_key full;
    snprintf(full.text, sizeof full.text, "%s.%s", model->architecture->name, key);
    return full;
}

bool model_has_key(const struct model *model, const char *key) {
    return gguf_find_value(model->file, model_key(model, key).text);
}

static bool check_number(const struct model *model, const char *key, double value, double least,
                         double most, struct error *err) {
    if (value >= least && value <= most)
        return true;
    const struct model_key full = model_key(model, key);
    if (!gguf_find_value(model->file, full.text))
        return fail(err, "the key %s is missing", full.text);
    return fail(err, "%s is %.10g, but it must be from %.10g to %.10g", full.text, value, least,
                most);
}

bool model_get_number(const struct model *model, const char *key, double least, double most,
                      double *out, struct error *err) {
    return gguf_get_float(model->file, model_key(model, key).text, out, err) &&
           check_number(model, key, *out, least, most, err);
}

bool model_get_float(const struct model *model, const char *key, double least, double most,
                     float *out, struct error *err) {
    double number = *out;
    if (!model_get_number(model, key, least, most, &number, err))
        return false;
    *out = (float)number;
    return true;
}

static bool get_whole(const struct model *model, const char *key, uint32_t least, uint32_t most,
                      uint32_t *out, struct error *err) {
    int64_t count = *out;
    if (!gguf_get_integer(model->file, model_key(model, key).text, &count, err) ||
        !check_number(model, key, (double)count, least, most, err))
        return false;
    *out = (uint32_t)count;
    return true;
}

bool model_get_count(const struct model *model, const char *key, uint32_t most, uint32_t *out,
                     struct error *err) {
    return get_whole(model, key, 1, most, out, err);
}

bool model_get_size(const struct model *model, const char *key, uint32_t most, uint32_t *out,
                    struct error *err) {
    return get_whole(model, key, 0, most, out, err);
}

/* NULL if the key holds no array. */
static const struct gguf_value *find_array(const struct model *model, const char *key) {
    const struct gguf_value *value = gguf_find_value(model->file, model_key(model, key).text);
    return value && value->is_array ? value : NULL;
}

/* An array that ends with the layers gives a nextn block the last one's item. */
static bool find_place(const struct model *model, const char *key, uint32_t layer, size_t *place,
                       struct error *err) {
    const size_t count = find_array(model, key)->count;
    *place = min_size(layer, count - 1);
    return count == model->n_blocks || count == model->info.n_layers ||
           fail(err, "%s has %zu values for %u layers", model_key(model, key).text, count,
                model->n_blocks);
}

/* It leaves `out` as it is if the key has no array. */
static bool get_layer_item(const struct model *model, const char *key, uint32_t layer, int64_t *out,
                           struct error *err) {
    const struct gguf_value *array = find_array(model, key);
    size_t place;
    return !array ||
           (find_place(model, key, layer, &place, err) && gguf_integer_at(array, place, out, err));
}

bool model_get_layer_flag(const struct model *model, const char *key, uint32_t layer, bool *flag,
                          struct error *err) {
    int64_t item = *flag;
    if (!get_layer_item(model, key, layer, &item, err))
        return false;
    *flag = item != 0;
    return true;
}

bool model_get_layer_number(const struct model *model, const char *key, uint32_t layer, double most,
                            double *out, struct error *err) {
    const struct gguf_value *array = find_array(model, key);
    size_t place;
    return array ? find_place(model, key, layer, &place, err) &&
                       gguf_float_at(array, place, out, err) &&
                       check_number(model, key, *out, 0, most, err)
                 : model_get_number(model, key, 0, most, out, err);
}

bool model_get_layer_count(const struct model *model, const char *key, uint32_t layer,
                           uint32_t most, uint32_t *out, struct error *err) {
    if (!find_array(model, key))
        return model_get_count(model, key, most, out, err);
    int64_t count = 0;
    if (!get_layer_item(model, key, layer, &count, err) ||
        !check_number(model, key, (double)count, 1, most, err))
        return false;
    *out = (uint32_t)count;
    return true;
}

bool model_get_item(const struct model *model, const char *key, size_t index, int64_t most,
                    int64_t *out, struct error *err) {
    const struct model_key full = model_key(model, key);
    const struct gguf_value *value = gguf_find_value(model->file, full.text);
    if (!value)
        return fail(err, "the key %s is missing", full.text);
    if (index >= value->count)
        return fail(err, "%s has only %zu values", full.text, value->count);
    return gguf_integer_at(value, index, out, err) &&
           check_number(model, key, (double)*out, 0, (double)most, err);
}

bool model_check_head_size(uint32_t size, struct error *err) {
    return (size > 0 && size % HEAD_SIZE_MULTIPLE == 0 && size <= MAX_HEAD_SIZE) ||
           fail(err, "a head size of %u is not supported: it must be a multiple of %d, at most %d",
                size, HEAD_SIZE_MULTIPLE, MAX_HEAD_SIZE);
}

bool model_check_divides(const struct model *model, const char *key, uint32_t count,
                         uint32_t n_heads, struct error *err) {
    assert(count > 0);
    return n_heads % count == 0 || fail(err, "%s is %u, which does not divide the %u heads",
                                        model_key(model, key).text, count, n_heads);
}
