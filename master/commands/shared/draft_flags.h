/* The flags that choose drafters. */
#pragma once

#include "engine/base/flags.h"

struct draft_options {
    uint32_t types; /* of enum draft_type; 0 if the flag is not given */
    const char *path, *repository;
    uint32_t max_drafts, n_context;
    int32_t n_threads;
    bool ignores_cost;
};

enum draft_type { DRAFT_NONE = 1, DRAFT_LOOKUP = 2, DRAFT_MODEL = 4, DRAFT_NEXTN = 8 };

extern const struct flag draft_flags[];

MUST_CHECK bool draft_options_check(const struct draft_options *options, struct error *err);

/* DRAFT_MODEL stands for any file that they name, which may also prove to be a nextn head. */
bool draft_options_use(const struct draft_options *options, enum draft_type type);
/* Whether the user has asked for drafts, and does not just have the default. */
bool draft_options_are_explicit(const struct draft_options *options);
