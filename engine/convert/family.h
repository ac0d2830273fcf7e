/* A family of models that can be converted. Each has a file in families/, which reads its settings
 * with config.h, plans its tensors with scope.h and blocks/, and adds its own keys with keys.h. */
#pragma once

#include <jansson.h>

#include "engine/base/error.h"

struct config;
struct keys;
struct scope;

#define JSON(...) #__VA_ARGS__

/* Whether the file gets an output matrix. */
enum family_output { OUTPUT_UNLESS_TIED, OUTPUT_ALWAYS, OUTPUT_NEVER };

enum { FAMILY_MAX_NAMES = 4 };

struct family {
    struct {
        const char *model_type, *class_name; /* as config.json has them */
    } names[FAMILY_MAX_NAMES];
    const char *architecture; /* as GGUF names it */

    /* These two are JSON objects. */
    const char *defaults; /* transformers' values for the keys that config.json leaves out */
    const char *accepted; /* for settings that GGUF has no key for, what its readers can do */

    size_t own_bytes; /* of config->own. With any, there are fewer than CONFIG_MAX_LAYERS layers. */
    float norm_offset; /* 1 where checkpoints store their norms less 1 */
    bool takes_mxfp4;
    enum family_output output;
    const char *embedding, *layers; /* in the checkpoint, if not "embed_tokens" and "layers" */

    /* The layer count, width, vocabulary, context and epsilon have been read before. */
    bool (*read)(struct config *config, struct error *err);

    /* The file has the embedding, the layers, the rest, and then the output matrix. */
    void (*plan_layer)(const struct scope *at, size_t layer);
    void (*plan_rest)(const struct scope *root); /* optional, if that is only the final norm */

    /* Optional. What it adds or omits overrides the usual keys of metadata.c. */
    void (*add_keys)(struct keys *keys, const struct config *config);
};

const struct family *family_find(const json_t *config, struct error *err);
