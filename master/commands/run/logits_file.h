/* Rows of logits, saved as a NumPy .npy file of float32 with the shape (rows, n_vocab). */
#pragma once

#include <stddef.h>

#include "engine/base/error.h"

struct logits_file;

struct logits_file *logits_file_new(const char *path, size_t n_vocab, struct error *err);
MUST_CHECK bool logits_file_append(struct logits_file *file, const float *logits,
                                   struct error *err);
/* Puts the file in its place. Until then, whatever was at its path is untouched. */
MUST_CHECK bool logits_file_finish(struct logits_file *file, struct error *err);
void logits_file_free(struct logits_file *file);
