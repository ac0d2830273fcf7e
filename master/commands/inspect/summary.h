/* What `shoal inspect` works out about a file, and its two ways of printing it. */
#pragma once

#include "engine/model/model.h"

struct summary {
    const struct gguf *file;
    uint64_t n_parameters, weight_bytes;
    uint64_t table_bytes; /* of those, the lookup tables, which stay in the file */
    struct format_use {
        size_t n_tensors;
        uint64_t bytes;
    } formats[FORMAT_ID_LIMIT];
    const char *problem;            /* why the model cannot run; NULL if it can */
    const struct model_info *shape; /* NULL if unknown, and then what follows is unset */
    char cache_type[32];            /* "F16", or the keys' and the values' as in "Q8_0/Q4_0" */
    uint64_t n_context, cache_bytes;
};

static inline uint64_t summary_total_bytes(const struct summary *summary) {
    return summary->weight_bytes - summary->table_bytes + summary->cache_bytes;
}

void summary_print_text(const struct summary *summary);
MUST_CHECK bool summary_print_json(const struct summary *summary, struct error *err);
