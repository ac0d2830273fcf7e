/* The tensors of the GGUF file, and the sheets of the checkpoint that fill them, in order. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/convert/config.h"
#include "engine/convert/convert.h"
#include "engine/convert/sheet.h"

struct tensor_name {
    char text[160];
};
struct tensor_name tensor_name(const char *format, ...) PRINTF_LIKE(1);

/* It borrows the config and the weights. */
struct manifest {
    const struct config *config;
    struct safetensors *weights;
    enum convert_type type; /* no longer CONVERT_AUTO once planned */
    const char *root;       /* what the text model's names start with, such as "model." */
    bool has_mxfp4, has_nextn_layer;
    struct error nextn_problem;     /* why the checkpoint's nextn layer is left out, if it is */
    const char *nextn_notice;       /* optional: what the user should know if it is kept */
    bool lacks_output;              /* it has none, and none is tied to its embeddings */
    struct tensor_name output_name; /* the checkpoint's matrix that gives the logits */
    struct buffer tensors;          /* of struct gguf_tensor */
    struct buffer sheets;           /* of struct sheet */
    bool failed; /* then `problem` is the first error, and nothing more is added */
    struct error problem;
};

/* Notes that a tensor has a use. NULL if there is none of this name. */
const struct safetensor *manifest_claim(struct manifest *manifest, const char *name);

void manifest_fail(struct manifest *manifest, const char *format, ...) PRINTF_LIKE(2);

enum content {
    CONTENT_NUMBERS, /* floats, or FP8 with its scales */
    CONTENT_BYTES,
    CONTENT_INTEGERS,
};

/* Claims a tensor that must be there, with this shape. NULL once the manifest has failed. */
const struct safetensor *manifest_need(struct manifest *manifest, const char *name, size_t n_rows,
                                       size_t n_columns, enum content content);

/* Gives FP8 weights the scales of this name, if they exist, in place of scales of their own. */
void manifest_share_scales(struct manifest *manifest, const char *name, const char *scales_name);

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
