/* Matches a folder's tensors with those that its architecture needs, and writes them. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/convert/config.h"
#include "engine/convert/encode.h"
#include "engine/convert/safetensors.h"

/* It borrows the config and the weights. */
struct tensor_plan {
    const struct config *config;
    struct safetensors *weights;
    enum convert_type type; /* no longer CONVERT_AUTO once planned */
    struct buffer steps;
    size_t source_bytes, widest_row;
};

/* Set the first three members. Fails if a tensor is missing, misshapen or left over. */
MUST_CHECK bool tensors_plan(struct tensor_plan *plan, struct error *err);
void tensors_free(struct tensor_plan *plan);

void tensors_declare(const struct tensor_plan *plan, struct gguf_writer *writer);
MUST_CHECK bool tensors_write(const struct tensor_plan *plan, struct gguf_writer *writer,
                              const struct observer *observer, struct error *err);
