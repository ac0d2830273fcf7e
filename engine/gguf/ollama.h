/* Metadata that stands in for a file's own, where Ollama's converter left keys out or wrote them in
 * its own way. The rest of the engine then needs to know only the usual keys. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/gguf/gguf.h"

struct amendment {
    struct gguf_value value;
    bool is_removal; /* the value has only its key */
    void *memory;    /* optional: what the value points into, for the file to free */
};

/* Appends those that an unamended file needs, which borrow from it. Most files need none. */
MUST_CHECK bool ollama_find_amendments(const struct gguf *file, struct buffer *amendments,
                                       struct error *err);
