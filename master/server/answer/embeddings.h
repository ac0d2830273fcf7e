/* /v1/embeddings, and llama-server's own /embedding. */
#pragma once

#include "master/server/service/job.h"

struct vector_form {
    bool is_base64;
    int64_t size, norm;
};

/* Writes a reply as text, since millions of numbers would take far more memory as Jansson's. */
typedef void vectors_writer(struct buffer *out, const struct vector_form *form,
                            const struct job *job);
/* For such a writer: one vector of the job's. */
void embeddings_append(struct buffer *out, const struct vector_form *form, const struct job *job,
                       size_t index);

/* With `truncates`, a text that is too long is cut short, and otherwise refused. */
void embeddings_handle(struct call *call, vectors_writer *write, bool truncates);

call_handler handle_embeddings, handle_native_embeddings;
