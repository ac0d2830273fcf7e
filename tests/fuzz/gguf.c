/* An input is a GGUF file. All that it claims to hold is read, and it is loaded as a model. If it
 * is refused, it is tried again with zeros after it, so a header can stand for a larger model. */
#include <stdlib.h>

#include "engine/arch/load.h"
#include "engine/sampling/sampler.h"
#include "tests/fuzz/fuzz.h"

enum { N_ZEROS = 16 << 20 };

static void read_value(const struct gguf_value *value) {
    struct error err;
    gguf_quote(value->key);
    for (size_t i = 0; i < value->count; i++) {
        int64_t integer;
        double real;
        if (value->type == GGUF_STRING)
            gguf_quote(value->strings[i]);
        else
            REQUIRE(gguf_float_at(value, i, &real, &err) ||
                    !gguf_integer_at(value, i, &integer, &err));
    }
}

static void load_model(const struct gguf *file) {
    struct model *model = model_new(file, &(struct error){""});
    if (!model)
        return;
    const int32_t text[] = {0, (int32_t)model_info(model)->n_vocab - 1};
    float *row = malloc(model_info(model)->input_width * sizeof *row);
    REQUIRE(row != NULL);
    if (!model_embed(model, text[1], row, &(struct error){""}))
        abort();
    (void)!model_look_up(model, text, 1, row, &(struct error){""}); /* a table may be wrong */
    free(row);
    model_free(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const struct input input = {data, size};
    struct gguf *file = open_as_gguf(input, 0);
    if (!file) {
        file = open_as_gguf(input, N_ZEROS);
        size += N_ZEROS;
    }
    if (!file)
        return 0;
    size_t count;
    const struct gguf_value *values = gguf_values(file, &count);
    for (size_t i = 0; i < count; i++)
        read_value(&values[i]);
    const struct gguf_tensor *tensors = gguf_tensors(file, &count);
    for (const struct gguf_tensor *tensor = tensors; count-- > 0; tensor++) {
        const size_t offset = (size_t)(tensor->data - tensor->file.data);
        REQUIRE(offset <= size && tensor->bytes <= size - offset);
        REQUIRE(gguf_find_tensor(file, tensor->name) == tensor);
    }
    struct sampler_settings sampling;
    (void)!sampler_file_defaults(file, &sampling, &(struct error){""});
    load_model(file);
    gguf_free(file);
    return 0;
}
