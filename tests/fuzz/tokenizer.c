/* An input is a byte of options, a u16 size, that much text, and a GGUF file with a vocabulary. */
#include "engine/text/tokenizer/tokenizer.h"

#include "tests/fuzz/fuzz.h"

static void encode_and_decode(const struct tokenizer *tokenizer,
                              const struct tokenizer_input *input) {
    struct buffer ids = {0}, text = {0};
    const bool ok = tokenizer_encode(tokenizer, input, &ids, &(struct error){""});
    for (size_t i = 0; ok && i < BUFFER_COUNT(&ids, int32_t); i++)
        REQUIRE((size_t)BUFFER_ITEMS(&ids, int32_t)[i] < tokenizer_size(tokenizer));
    for (int32_t id = -1; id <= (int32_t)tokenizer_size(tokenizer); id++)
        tokenizer_decode(tokenizer, id, input->parse_special, &text);
    buffer_free(&ids);
    buffer_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct input input = {data, size};
    const size_t options = take_number(&input, 1);
    const struct input text = take_run(&input, take_number(&input, 2));
    struct gguf *file = open_as_gguf(input, 0);
    struct tokenizer *tokenizer = file ? tokenizer_new(file, &(struct error){""}) : NULL;
    struct buffer copy = {0}; /* so that its end is guarded */
    buffer_append(&copy, text.data, text.size);
    if (tokenizer)
        encode_and_decode(tokenizer,
                          &(struct tokenizer_input){buffer_text(&copy), copy.size, options & 1,
                                                    options & 2, options & 4 ? data : NULL});
    buffer_free(&copy);
    tokenizer_free(tokenizer);
    gguf_free(file);
    return 0;
}
