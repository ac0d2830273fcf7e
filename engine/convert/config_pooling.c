/* How a sentence-transformers model makes one vector of a text's. */
#include <string.h>

#include "engine/convert/config.h"
#include "engine/convert/folder.h"
#include "engine/gguf/gguf.h"
#include "kernels/numbers.h"

/* Older files have a flag for each mode, and newer ones name it in "pooling_mode". */
static const struct mode {
    const char *flag, *name;
    enum pooling pooling; /* none, if GGUF lacks it */
} modes[] = {
    {"pooling_mode_mean_tokens", "mean", POOLING_MEAN},
    {"pooling_mode_cls_token", "cls", POOLING_FIRST},
    {"pooling_mode_lasttoken", "lasttoken", POOLING_LAST},
    {"pooling_mode_max_tokens", "max", POOLING_NONE},
    {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens", POOLING_NONE},
    {"pooling_mode_weightedmean_tokens", "weightedmean", POOLING_NONE},
};

static bool choose_mode(const json_t *settings, enum pooling *pooling, struct error *err) {
    const json_t *named = json_object_get(settings, "pooling_mode");
    const char *name =
        json_string_value(json_array_size(named) == 1 ? json_array_get(named, 0) : named);
    size_t n_chosen = 0;
    for (const struct mode *mode = modes; mode < modes + COUNT_OF(modes); mode++) {
        if (name ? strcmp(name, mode->name) != 0
                 : !json_is_true(json_object_get(settings, mode->flag)))
            continue;
        if (mode->pooling == POOLING_NONE)
            return fail(err, "GGUF has no %s pooling, only mean, cls and lasttoken", mode->name);
        *pooling = mode->pooling;
        n_chosen++;
    }
    return n_chosen == 1 ||
           fail(err, "it should choose one pooling_mode of mean, cls and lasttoken");
}

static bool read_pooling(struct folder folder, const char *subfolder, enum pooling *pooling,
                         struct error *err) {
    struct buffer path = {0};
    buffer_printf(&path, "%s/%s", folder.path, subfolder);
    json_t *settings = NULL;
    const bool ok =
        (!path.failed || fail_no_memory(err)) &&
        folder_read_json((struct folder){.path = path.data, .encoding = folder.encoding},
                         FILE_CONFIG, &settings, err) &&
        (settings || fail(err, "there is no config.json, but modules.json names this folder")) &&
        (choose_mode(settings, pooling, err) || fail_within(err, "config.json"));
    json_decref(settings);
    buffer_free(&path);
    return ok || fail_within(err, "%s", gguf_quote_text(subfolder).text);
}

static bool read_module(struct config *config, struct folder folder, const json_t *module,
                        struct error *err) {
    const char *type = folder_text(module, "type"), *dot = strrchr(type, '.');
    const char *name = dot ? dot + 1 : type;
    if (strcmp(name, "Pooling") == 0)
        return read_pooling(folder, folder_text(module, "path"), &config->pooling, err);
    /* Whoever asks for a vector says whether to normalise it. */
    return strcmp(name, "Transformer") == 0 || strcmp(name, "Normalize") == 0 ||
           fail(err,
                "modules.json: a \"%s\" module cannot be converted; Transformer, Pooling and "
                "Normalize can",
                gguf_quote_text(name).text);
}

bool config_read_pooling(struct config *config, struct folder folder, struct error *err) {
    json_t *modules;
    bool ok = folder_read_json(folder, FILE_MODULES, &modules, err);
    for (size_t i = 0; ok && i < json_array_size(modules); i++)
        ok = read_module(config, folder, json_array_get(modules, i), err);
    json_decref(modules);
    return ok;
}
