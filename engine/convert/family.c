#include "engine/convert/family.h"

#include <string.h>

#include "engine/convert/folder.h"
#include "engine/gguf/gguf.h"
#include "kernels/numbers.h"

/* clang-format off */
#define FOR_EACH_FAMILY(X)                                                                         \
    X(llama) X(mistral) X(qwen2) X(qwen3) X(qwen3_moe) X(qwen35) X(qwen35_moe) X(qwen3_next)       \
    X(mixtral) X(ernie4_5) X(gemma3) X(phi3) X(gpt_oss) X(gemma4) X(deepseek_v2) X(deepseek_v3)    \
    X(glm4_moe_lite) X(glm_dsa) X(glm4_moe) X(minimax_m2) X(mistral3) X(qwen4exp) X(deepseek4)     \
    X(glm5_next) X(bert) X(gemma4_assistant)
/* clang-format on */

#define DECLARE(name) extern const struct family name##_family;
#define LIST(name) &name##_family,
FOR_EACH_FAMILY(DECLARE)
static const struct family *const families[] = {FOR_EACH_FAMILY(LIST) NULL};

/* These multimodal models leave it to their text_config to name the family. */
static const char *const wrappers[] = {"mistral3", "kimi_k25"};

static const char *name_of(const json_t *config) {
    const char *model_type = folder_text(config, "model_type");
    for (size_t i = 0; i < COUNT_OF(wrappers); i++)
        if (strcmp(model_type, wrappers[i]) == 0)
            return folder_text(json_object_get(config, "text_config"), "model_type");
    const char *class_name =
        json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    return *model_type || !class_name ? model_type : class_name;
}

const struct family *family_find(const json_t *config, struct error *err) {
    const char *name = name_of(config);
    struct buffer supported = {0};
    const struct family *found = NULL;
    for (size_t i = 0; families[i]; i++)
        for (size_t j = 0; j < FAMILY_MAX_NAMES && families[i]->names[j].model_type; j++) {
            const char *model_type = families[i]->names[j].model_type;
            const char *class_name = families[i]->names[j].class_name;
            if (strcmp(name, model_type) == 0 || (class_name && strcmp(name, class_name) == 0))
                found = families[i];
            buffer_printf(&supported, "%s%s", supported.size ? ", " : "", model_type);
        }
    if (!found)
        error_set(err,
                  "the model_type \"%s\" cannot be converted; these can: %s. Look for a GGUF "
                  "version of the model",
                  gguf_quote_text(name).text, buffer_text(&supported));
    buffer_free(&supported);
    return found;
}
