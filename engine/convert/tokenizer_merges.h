/* Collects the merges of a BPE vocabulary, in their order. Start from {0}. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/gguf/writer.h"

struct merges {
    struct buffer bytes; /* append a merge here as "left right", and then end it */
    struct buffer ends;
};

void merges_end(struct merges *merges);
MUST_CHECK bool merges_write(const struct merges *merges, struct gguf_writer *writer,
                             struct error *err);
void merges_free(struct merges *merges);
