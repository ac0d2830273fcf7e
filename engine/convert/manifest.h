/* The tensors of the GGUF file, and the sheets of the checkpoint that fill them, in order. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/convert/config.h"
#include "engine/convert/convert.h"
#include "engine/convert/sheet.h"

/* It borrows the config and the weights. */
struct manifest {
    const struct config *config;
    struct safetensors *weights;
    enum convert_type type; /* no longer CONVERT_AUTO once planned */
    const char *root;       /* what the text model's names start with, such as "model." */
    bool has_mxfp4, has_nextn_layer;
    struct error nextn_problem; /* why the checkpoint's nextn layer is left out, if it is */
    bool lacks_output;          /* it has none, and none is tied to its embeddings */
    struct buffer tensors;      /* of struct gguf_tensor */
    struct buffer sheets;       /* of struct sheet */
};

struct tensor_name {
    char text[160];
};
struct tensor_name tensor_name(const char *format, ...) PRINTF_LIKE(1);

/* Notes that a tensor has a use. NULL if there is none of this name. */
const struct safetensor *manifest_claim(struct manifest *manifest, const char *name);

/* Claims a tensor that must be there, with this shape, and of floats or else of bytes. */
const struct safetensor *manifest_need(struct manifest *manifest, const char *name, size_t n_rows,
                                       size_t n_columns, bool is_bytes, struct error *err);

/* For matrices of this width. */
enum format_id manifest_format(const struct manifest *manifest, size_t n_columns);

/* The sheets fill the tensors, both in the order of their adding. Sizes past its rank are 0. */
void manifest_add_tensor(struct manifest *manifest, const char *name, enum format_id format,
                         size_t n_columns, size_t n_rows, size_t n_matrices);
void manifest_add_sheet(struct manifest *manifest, const struct sheet *sheet);

void manifest_free(struct manifest *manifest);

/* Writes the header, which must have all its metadata by now, and then the weights. */
MUST_CHECK bool manifest_write(const struct manifest *manifest, struct gguf_writer *writer,
                               const struct observer *observer, struct error *err);
