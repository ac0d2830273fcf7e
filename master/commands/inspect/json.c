/* The summary for a program. Jansson's constructors pass a failure on as NULL. */
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "master/commands/inspect/summary.h"
#include "master/server/json_build.h"
#include "master/terminal/json_output.h"

/* Takes over its arguments, and returns the object or NULL. */
static json_t *with_member(json_t *object, json_t *key, json_t *value) {
    object = json_build_set(object, json_string_value(key), value);
    json_decref(key);
    return object;
}

static json_t *make_item(const struct gguf_value *value, size_t index) {
    struct error ignored;
    int64_t integer;
    double real;
    if (value->type == GGUF_STRING)
        return json_build_bytes(value->strings[index].data, value->strings[index].size);
    if (value->type == GGUF_BOOL)
        return json_boolean(value->numbers[index]);
    if (gguf_integer_at(value, index, &integer, &ignored))
        return json_integer(integer);
    return gguf_float_at(value, index, &real, &ignored) && isfinite(real) ? json_real(real)
                                                                          : json_null();
}

static json_t *make_metadata(const struct gguf *file) {
    size_t count;
    const struct gguf_value *values = gguf_values(file, &count);
    json_t *metadata = json_object();
    for (size_t i = 0; i < count; i++) {
        const struct gguf_value *value = &values[i];
        json_t *contents = value->is_array ? json_array() : make_item(value, 0);
        for (size_t item = 0; value->is_array && item < value->count; item++)
            contents = json_build_append(contents, make_item(value, item));
        metadata =
            with_member(metadata, json_build_bytes(value->key.data, value->key.size), contents);
    }
    return metadata;
}

static json_t *make_tensors(const struct gguf *file) {
    size_t count;
    const struct gguf_tensor *tensors = gguf_tensors(file, &count);
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        const struct gguf_tensor *tensor = &tensors[i];
        json_t *shape = json_array();
        for (size_t axis = 0; axis < tensor->rank; axis++)
            shape = json_build_append(shape, json_integer((json_int_t)tensor->dims[axis]));
        list = json_build_append(list,
                                 json_pack("{so ss so sI}", "name", json_build_text(tensor->name),
                                           "type", tensor->format->name, "shape", shape, "bytes",
                                           (json_int_t)tensor->bytes));
    }
    return list;
}

static json_t *make_memory(const struct summary *summary) {
    const json_int_t weights = (json_int_t)summary->weight_bytes;
    const json_int_t cache = (json_int_t)summary->cache_bytes;
    if (!summary->shape)
        return json_pack("{sI}", "weight_bytes", weights);
    return json_pack("{sI sI sI ss sI sI}", "weight_bytes", weights, "table_bytes",
                     (json_int_t)summary->table_bytes, "n_ctx", (json_int_t)summary->n_context,
                     "kv_type", summary->cache_type, "kv_bytes", cache, "total_bytes",
                     (json_int_t)summary_total_bytes(summary));
}

bool summary_print_json(const struct summary *summary, struct error *err) {
    const struct gguf *file = summary->file;
    json_t *report = json_pack(
        "{so si si sI so so so so}", "path", json_build_text(gguf_path(file)), "version",
        (int)gguf_version(file), "n_parts", (int)gguf_part_count(file), "n_params",
        (json_int_t)summary->n_parameters, "problem", json_build_text(summary->problem), "memory",
        make_memory(summary), "metadata", make_metadata(file), "tensors", make_tensors(file));
    return json_output_print(report, err);
}
