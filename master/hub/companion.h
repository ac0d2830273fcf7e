/* The GGUF files that lie beside a model and are none: drafts for speculation, vision projectors,
 * importance matrices, LoRA adapters and vocabularies. */
#pragma once

#include "engine/gguf/gguf.h"

/* What a file's path suggests, from the most likely model to the least. */
enum likeness {
    LIKE_MODEL,
    LIKE_EITHER,    /* as "lora", which merged models have too; the header tells them apart */
    LIKE_DRAFT,     /* whose header may be that of a small model */
    LIKE_COMPANION, /* named as llama.cpp's tools name these */
};

/* A word or a whole name that `asked` has too is no sign of anything. */
enum likeness companion_judge_path(const char *path, const char *asked);

/* 0 unless `path` is named as the start of an mtp- file. The more that its name has in common with
 * that of the model at `model_path`, the higher. */
size_t companion_rank_nextn(const char *path, const char *model_path);

/* Fails, saying what the file is instead, if its header shows that it is no model. */
MUST_CHECK bool companion_rule_out(const struct gguf *file, struct error *err);
