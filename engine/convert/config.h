/* A model's config.json, checked, and the GGUF metadata that it becomes. */
#pragma once

#include "engine/convert/family.h"
#include "engine/gguf/writer.h"

enum { CONFIG_MAX_HEAD_SIZE = 1024 };

struct rope_settings {
    double base;
    const char *scaling;             /* GGUF's name for it, or NULL */
    double factor, attention_factor; /* these three are 0 where there is nothing to write */
    size_t original_context;
    size_t n_divisors; /* one for each pair, or none */
    float divisors[CONFIG_MAX_HEAD_SIZE / 2];
};

struct config {
    json_t *json;
    const struct family *family;
    size_t n_layers, n_heads, n_kv_heads, head_size, context, sliding_window;
    size_t extents[EXTENT_COUNT];
    double norm_epsilon;
    struct rope_settings rope;
};

/* Free the config even if this fails. */
MUST_CHECK bool config_read(struct config *config, const char *folder, struct error *err);
void config_free(struct config *config);

void config_write(const struct config *config, struct gguf_writer *writer);

/* A positive number. An absent one leaves `out` as it is, which is an error if that is 0. */
MUST_CHECK bool config_get_number(const json_t *object, const char *key, double *out,
                                  struct error *err);
MUST_CHECK bool config_get_size(const json_t *object, const char *key, size_t *out,
                                struct error *err);

/* Fills in `config->rope`, from the rest. */
MUST_CHECK bool config_read_rope(struct config *config, struct error *err);
