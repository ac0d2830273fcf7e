/* From a model's name to its open file and its chat template. */
#pragma once

#include "engine/base/flags.h"
#include "engine/base/observer.h"
#include "engine/model/model.h"
#include "engine/text/chat/chat.h"

/* `{0}` is a closed one. */
struct model_file {
    struct gguf *gguf;
    struct model *model;
    bool is_preview;    /* set before opening: a model on the hub then gives only its headers */
    struct gguf *nextn; /* in a preview, those of the mtp- file that a pull would bring, or NULL */
    const volatile sig_atomic_t *interrupted; /* optional: ends a pull, in place of a signal */
};

/* The path of a model from the hub. The caller frees it. */
char *model_file_pull(const char *repository, struct error *err);

/* Opens `path`, or if that is NULL, pulls `repository` from the hub. Close it even if this fails.
 */
MUST_CHECK bool model_file_open(struct model_file *file, const char *path, const char *repository,
                                struct error *err);
/* Only the first half of that. With `is_nextn`, it pulls the repository's mtp- file. */
MUST_CHECK bool model_file_open_gguf(struct model_file *file, const char *path,
                                     const char *repository, bool is_nextn, struct error *err);
void model_file_close(struct model_file *file);

/* The longest that a request can be with this value of -c. Planning may find room for less. */
size_t model_file_most_context(const struct model_file *file, struct flag_optional asked);

/* The chat template in the file at `path`, or if that is NULL, the model's own. */
struct chat_template *model_file_template(const struct model_file *file,
                                          struct tokenizer *tokenizer, const char *path,
                                          const char *encoding, struct error *err);
