#include "master/hub/name.h"

#include <ctype.h>
#include <string.h>

#include "engine/gguf/gguf.h"
#include "kernels/numbers.h"

static const char *skip_site(const char *text) {
    static const char *const prefixes[] = {"https://", "huggingface.co/", "hf.co/"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(text, prefixes[i], strlen(prefixes[i])) == 0)
            text += strlen(prefixes[i]);
    return text;
}

static size_t word_size(const char *text) {
    size_t size = 0;
    while (isalnum((unsigned char)text[size]) || (text[size] && strchr("-_.", text[size])))
        size++;
    return *text == '.' ? 0 : size;
}

static bool copy(char *out, size_t capacity, const char *text, size_t size) {
    if (size > 0 && size < capacity)
        memcpy(out, text, size);
    return size > 0 && size < capacity;
}

static bool parse(struct hub_name *name, const char *text) {
    const size_t owner_size = word_size(text);
    const size_t model_size = text[owner_size] == '/' ? word_size(text + owner_size + 1) : 0;
    const size_t size = owner_size + 1 + model_size;
    if (!owner_size || !model_size || !copy(name->repository, sizeof name->repository, text, size))
        return false;
    text += size + (text[size] == '/');
    if (*text != ':')
        return !*text;
    const size_t quant_size = word_size(++text);
    return !text[quant_size] && copy(name->quant, sizeof name->quant, text, quant_size);
}

bool hub_name_parse(struct hub_name *name, const char *text, struct error *err) {
    *name = (struct hub_name){0};
    return parse(name, skip_site(text)) ||
           fail(err,
                "\"%s\" is not a model's name on the hub; write OWNER/NAME or OWNER/NAME:QUANT, "
                "as in Qwen/Qwen3-0.6B-GGUF:Q8_0",
                gguf_quote_text(text).text);
}
