/* A drafter guesses the token that follows a text. Any guess is safe, since only the model's own
 * picks count (drafting.h). All calls come from the scheduler's thread, and none of them waits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct draft_text {
    uint32_t sequence;  /* whose it is: its next text is most often this one and a token more */
    size_t cache_owner; /* as in struct request */
    const int32_t *tokens;
    size_t n_tokens;
};

enum guess_state {
    GUESS_NONE,
    GUESS_MADE,
    GUESS_PENDING, /* the drafter is at work on it, and should soon be asked again */
    GUESS_BUSY,    /* likewise, but it will be too long to wait for */
};

struct guess {
    enum guess_state state;
    int32_t token;
    float odds;    /* that it is right, from 0 to 1; what these are worth is learnt */
    float seconds; /* that it took */
};

struct drafter;
struct finished_step;

struct drafter_ops {
    void (*free)(struct drafter *drafter);
    struct guess (*guess)(struct drafter *drafter, const struct draft_text *text);

    /* The next two are for a drafter whose guesses take time, and are otherwise NULL.
     *
     * Moves its work along. Returns a descriptor that turns readable when it should be called
     * again, or -1. It sets `has_news` if there may be a new guess already. */
    int (*advance)(struct drafter *drafter, bool *has_news);
    /* That sequence's request has ended. */
    void (*release)(struct drafter *drafter, uint32_t sequence);

    /* The next two are for a drafter that works on the model's own nodes, and are otherwise NULL.
     *
     * Sees each step that leaves the pipeline, before any request does. */
    void (*take_step)(struct drafter *drafter, const struct finished_step *finished);
    /* The nodes' cache is gone, with the steps that were under way. */
    void (*restart)(struct drafter *drafter);
};

/* The first member of each drafter's own state. */
struct drafter {
    const struct drafter_ops *ops;
};

static inline void drafter_free(struct drafter *drafter) {
    if (drafter)
        drafter->ops->free(drafter);
}

enum { MAX_DRAFTERS = 2, MAX_DRAFTS = 63 };

struct draft_settings {
    /* Borrowed. Only the last may be one whose guesses take time. It is asked if the others are
     * unsure. */
    struct drafter *drafters[MAX_DRAFTERS];
    size_t n_drafters;
    size_t max_drafts;   /* of one answer that are under way at once; at most MAX_DRAFTS */
    bool allows_inexact; /* it drafts even on nodes where that may change the text */
    bool ignores_cost;   /* every guess is waited for and run */
};
