/* Turns a Hugging Face model folder (config.json, a tokenizer, safetensors) into a GGUF file.
 * Weights are streamed, so memory use does not grow with the model. */
#pragma once

#include "engine/base/file_start.h"
#include "engine/base/observer.h"
#include "kernels/format.h"

/* The type of the matrices. Vectors stay F32, and MXFP4 experts stay MXFP4.
 * Auto keeps BF16 and makes all else F16. */
enum convert_type { CONVERT_F32, CONVERT_F16, CONVERT_BF16, CONVERT_Q8_0, CONVERT_AUTO };
#define CONVERT_TYPE_NAMES "f32|f16|bf16|q8_0|auto"

/* By the name of its format, in any case. False if there is none. */
bool convert_find_type(const char *name, enum convert_type *type);

/* These two are not for CONVERT_AUTO. */
enum format_id convert_type_format(enum convert_type type);
const char *convert_type_name(enum convert_type type); /* "F16" */

struct convert_job {
    const char *folder;
    const char *output; /* appears only on success, and is never one of the inputs */
    const char *name;   /* the model's; NULL takes the folder's */
    enum convert_type type;
    const char *encoding; /* optional: of those text files that are not UTF-8 */
};

MUST_CHECK bool convert_model(const struct convert_job *job, const struct observer *observer,
                              struct error *err);

/* Checks the settings and the tokenizer, so that a download can stop before the weights. */
MUST_CHECK bool convert_check_settings(const struct convert_job *job, struct error *err);

/* Checks the tensors' names, shapes and types likewise, from the starts of the weights' files. */
MUST_CHECK bool convert_check_headers(const struct convert_job *job,
                                      const struct file_start *starts, size_t n_starts,
                                      struct error *err);

/* Whether conversion reads the file at this path within the folder, weights apart. */
bool convert_reads_file(const char *name);
