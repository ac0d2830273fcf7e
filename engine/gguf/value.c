/* Typed access to metadata. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "engine/gguf/gguf.h"

enum kind { KIND_OTHER, KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT };

static const struct {
    const char *name;
    size_t bytes;
    enum kind kind;
} types[] = {
    [GGUF_U8] = {"u8", 1, KIND_UNSIGNED},     [GGUF_I8] = {"i8", 1, KIND_SIGNED},
    [GGUF_U16] = {"u16", 2, KIND_UNSIGNED},   [GGUF_I16] = {"i16", 2, KIND_SIGNED},
    [GGUF_U32] = {"u32", 4, KIND_UNSIGNED},   [GGUF_I32] = {"i32", 4, KIND_SIGNED},
    [GGUF_U64] = {"u64", 8, KIND_UNSIGNED},   [GGUF_I64] = {"i64", 8, KIND_SIGNED},
    [GGUF_F32] = {"f32", 4, KIND_FLOAT},      [GGUF_F64] = {"f64", 8, KIND_FLOAT},
    [GGUF_BOOL] = {"bool", 1, KIND_UNSIGNED}, [GGUF_STRING] = {"string", 0, KIND_OTHER},
    [GGUF_ARRAY] = {"array", 0, KIND_OTHER},
};

const char *gguf_type_name(enum gguf_type type) {
    return types[type].name;
}

size_t gguf_type_bytes(enum gguf_type type) {
    return types[type].bytes;
}

static bool refuse_kind(const struct gguf_value *value, const char *wanted, struct error *err) {
    return fail(err, "%s should be %s, but its type is %s%s", gguf_quote(value->key).text, wanted,
                value->is_array ? "array of " : "", gguf_type_name(value->type));
}

union item {
    uint64_t bits;
    float f32;
    double f64;
};

static union item item_at(const struct gguf_value *value, size_t index) {
    assert(index < value->count);
    union item item = {0};
    memcpy(&item, value->numbers + index * types[value->type].bytes, types[value->type].bytes);
    return item;
}

bool gguf_bits_at(const struct gguf_value *value, size_t index, uint64_t *out, struct error *err) {
    const enum kind kind = types[value->type].kind;
    if (kind != KIND_UNSIGNED && kind != KIND_SIGNED)
        return refuse_kind(value, "an integer", err);
    const uint64_t sign = kind == KIND_SIGNED ? 1ULL << (8 * types[value->type].bytes - 1) : 0;
    *out = (item_at(value, index).bits ^ sign) - sign;
    return true;
}

bool gguf_integer_at(const struct gguf_value *value, size_t index, int64_t *out,
                     struct error *err) {
    uint64_t bits;
    if (!gguf_bits_at(value, index, &bits, err))
        return false;
    if (value->type == GGUF_U64 && bits > INT64_MAX)
        return fail(err, "%s is too large", gguf_quote(value->key).text);
    *out = (int64_t)bits;
    return true;
}

bool gguf_float_at(const struct gguf_value *value, size_t index, double *out, struct error *err) {
    const enum kind kind = types[value->type].kind;
    if (kind == KIND_OTHER)
        return refuse_kind(value, "a number", err);
    const union item item = item_at(value, index);
    int64_t integer;
    if (kind == KIND_FLOAT)
        *out = value->type == GGUF_F32 ? item.f32 : item.f64;
    else if (kind == KIND_UNSIGNED)
        *out = (double)item.bits;
    else if (gguf_integer_at(value, index, &integer, err))
        *out = (double)integer;
    return true;
}

static bool check_single(const struct gguf_value *value, struct error *err) {
    return !value->is_array || refuse_kind(value, "a single value", err);
}

bool gguf_get_integer(const struct gguf *file, const char *key, int64_t *out, struct error *err) {
    const struct gguf_value *value = gguf_find_value(file, key);
    return !value || (check_single(value, err) && gguf_integer_at(value, 0, out, err));
}

bool gguf_get_float(const struct gguf *file, const char *key, double *out, struct error *err) {
    const struct gguf_value *value = gguf_find_value(file, key);
    return !value || (check_single(value, err) && gguf_float_at(value, 0, out, err));
}

bool gguf_get_bool(const struct gguf *file, const char *key, bool *out, struct error *err) {
    int64_t number = 0;
    if (!gguf_find_value(file, key))
        return true;
    if (!gguf_get_integer(file, key, &number, err))
        return false;
    *out = number != 0;
    return true;
}

bool gguf_get_string(const struct gguf *file, const char *key, struct gguf_string *out,
                     struct error *err) {
    const struct gguf_value *value = gguf_find_value(file, key);
    if (!value)
        return true;
    if (value->is_array || value->type != GGUF_STRING)
        return refuse_kind(value, "a string", err);
    *out = value->strings[0];
    return true;
}

bool gguf_string_is(struct gguf_string string, const char *text) {
    return string.size == strlen(text) && (!string.size || !memcmp(string.data, text, string.size));
}

struct gguf_quoted gguf_quote(struct gguf_string string) {
    struct gguf_quoted quoted = {""};
    size_t used = 0, i = 0;
    for (; i < string.size && used + sizeof "\\xFF..." <= sizeof quoted.text; i++) {
        const unsigned char byte = (unsigned char)string.data[i];
        used += (size_t)snprintf(quoted.text + used, sizeof quoted.text - used,
                                 byte >= ' ' && byte <= '~' ? "%c" : "\\x%02X", byte);
    }
    if (i < string.size)
        snprintf(quoted.text + used, sizeof quoted.text - used, "...");
    return quoted;
}

struct gguf_quoted gguf_quote_text(const char *text) {
    return gguf_quote((struct gguf_string){text, strlen(text)});
}
