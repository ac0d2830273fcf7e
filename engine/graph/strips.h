/* A weight, named by its content. It is cut into strips at fixed places of its tensor, so that two
 * shares of one tensor have most strips in common, and each strip has a hash of its bytes. */
#pragma once

#include "engine/graph/segment.h"

enum { STRIP_LENGTH = 256 /* rows or columns */, HASH_BYTES = 32 };

struct hash {
    uint8_t bytes[HASH_BYTES];
};

struct strip {
    uint32_t length;
    struct hash hash;
};

/* Where a weight lies in a model's file. It is only a hint for finding its strips elsewhere. */
struct weight_origin {
    const char *tensor;
    uint32_t first_row, first_col;
};

struct weight_content {
    bool by_columns;
    const struct strip *strips; /* in order, and together all of the weight */
    size_t n_strips;
    struct weight_origin origin;
};

/* The rectangle of `length` rows or columns from `first` on. */
struct weight_part strip_part(const struct weight_shape *shape, bool by_columns, uint32_t first,
                              uint32_t length);

/* Its size, with the bytes of each row together. */
size_t weight_part_bytes(const struct weight_shape *shape, const struct weight_part *part);

/* Whether the part lies in the weight, on whole groups of rows or whole blocks of columns. Both
 * functions take a checked shape. */
MUST_CHECK bool weight_part_check(const struct weight_shape *shape, const struct weight_part *part,
                                  struct error *err);
MUST_CHECK bool weight_content_check(const struct weight_shape *shape,
                                     const struct weight_content *content, struct error *err);
