/* The guesses that follow each running sequence's known tokens, one upon another.
 *
 * The first of them may be under way as its drafts. Each is judged when the real token comes,
 * whether or not it was run, so hit rates are learnt even while no draft is worth its row. */
#pragma once

#include "engine/base/buffer.h"
#include "master/scheduler/drafter.h"
#include "master/scheduler/hit_rates.h"

/* What the guesses of all sequences have in common. Set the first two, and leave the rest zero. */
struct guessers {
    const struct draft_settings *settings;
    uint32_t n_vocab;
    struct hit_record hits[MAX_DRAFTERS];
    double seconds[MAX_DRAFTERS]; /* that a guess has lately taken */
};

/* One position. */
struct guessed {
    struct guess by_drafter[MAX_DRAFTERS];
    int32_t token;  /* the likeliest of theirs */
    double odds;    /* as learnt, given that those before it are right */
    double seconds; /* that they took */
};

/* `{0}` is one without a request. */
struct guesses {
    uint32_t sequence;
    size_t cache_owner;
    struct buffer text; /* of int32_t: the known tokens, and then the guessed ones */
    struct guessed items[MAX_DRAFTS + 1];
    size_t count;
    struct hit_record hits[MAX_DRAFTERS];
};

/* Without memory for the text, there are no guesses. */
void guesses_start(struct guesses *guesses, const struct draft_text *prompt);
void guesses_stop(struct guesses *guesses, const struct guessers *guessers);

/* When a further guess is worth having, in the odds that it is right. */
struct guess_price {
    double least_odds;
    double odds_per_second; /* what it must add to those, for the time that it takes */
    /* If above 0, the guess can also be had later, at this price of time. None is made now if a
     * drafter is worth asking then, since a worse guess would take its place. */
    double later_odds_per_second;
};

/* Tries to add one, and says whether it is made, pending or not to be had at that price. */
enum guess_state guesses_extend(struct guesses *guesses, struct guessers *guessers,
                                struct guess_price price);

/* Drops the last ones, from `first` on, that took no time. A step that could not wait may have
 * settled for them, where a slower drafter would do better later. */
void guesses_drop_quick(struct guesses *guesses, size_t first);

/* The next token is known. It confirms the first guess, or ends them all. */
void guesses_judge(struct guesses *guesses, struct guessers *guessers, int32_t token);

/* That all from `first` to before `end` are right, if those before them are. */
double guesses_odds(const struct guesses *guesses, size_t first, size_t end);
