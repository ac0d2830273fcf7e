#include "master/scheduler/guesses.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "kernels/numbers.h"

#define NEW_TIME_WEIGHT 0.2
#define TIME_KEPT_ON_SKIP 0.995 /* so that one slow guess does not rule out all later ones */

void guesses_start(struct guesses *guesses, const struct draft_text *prompt) {
    *guesses = (struct guesses){.sequence = prompt->sequence, .cache_owner = prompt->cache_owner};
    buffer_append(&guesses->text, prompt->tokens, prompt->n_tokens * sizeof *prompt->tokens);
}

void guesses_stop(struct guesses *guesses, const struct guessers *guessers) {
    for (size_t i = 0; i < guessers->settings->n_drafters; i++) {
        struct drafter *drafter = guessers->settings->drafters[i];
        if (drafter->ops->release)
            drafter->ops->release(drafter, guesses->sequence);
    }
    buffer_free(&guesses->text);
    guesses->count = 0;
}

static struct hit_rates rates_of(struct guesses *guesses, struct guessers *guessers, size_t index) {
    return (struct hit_rates){.own = &guesses->hits[index], .common = &guessers->hits[index]};
}

static struct guess ask(const struct guesses *guesses, struct guessers *guessers, size_t index) {
    struct drafter *drafter = guessers->settings->drafters[index];
    const struct draft_text text = {.sequence = guesses->sequence,
                                    .cache_owner = guesses->cache_owner,
                                    .tokens = BUFFER_ITEMS(&guesses->text, int32_t),
                                    .n_tokens = BUFFER_COUNT(&guesses->text, int32_t)};
    const struct guess guess = drafter->ops->guess(drafter, &text);
    if (guess.state != GUESS_MADE)
        return guess;
    double *seconds = &guessers->seconds[index];
    if (guess.seconds > 0)
        *seconds += NEW_TIME_WEIGHT *
                    ((*seconds ? fmin(guess.seconds, 2 * *seconds) : guess.seconds) - *seconds);
    return (uint32_t)guess.token < guessers->n_vocab ? guess : (struct guess){.state = GUESS_NONE};
}

static bool is_worth_asking(struct guesses *guesses, struct guessers *guessers, size_t index,
                            struct guess_price price, double odds_so_far) {
    if (!guessers->settings->drafters[index]->ops->advance || guessers->settings->ignores_cost)
        return true;
    return hit_rates_mean(rates_of(guesses, guessers, index)) >
           fmax(odds_so_far, price.least_odds) + price.odds_per_second * guessers->seconds[index];
}

/* A guess that took time is kept however unlikely it is, for what it teaches. */
enum guess_state guesses_extend(struct guesses *guesses, struct guessers *guessers,
                                struct guess_price price) {
    if (guesses->text.failed || guesses->count == COUNT_OF(guesses->items) || price.least_odds > 1)
        return GUESS_NONE;
    struct guessed next = {.odds = -1};
    for (size_t i = 0; i < guessers->settings->n_drafters; i++) {
        if (!is_worth_asking(guesses, guessers, i, price, next.odds)) {
            const struct guess_price later = {.odds_per_second = price.later_odds_per_second};
            if (later.odds_per_second > 0 &&
                is_worth_asking(guesses, guessers, i, later, next.odds))
                return GUESS_NONE;
            continue;
        }
        const struct guess guess = next.by_drafter[i] = ask(guesses, guessers, i);
        if (guess.state == GUESS_PENDING ||
            (guess.state == GUESS_BUSY && guessers->settings->ignores_cost))
            return GUESS_PENDING;
        if (guess.state != GUESS_MADE)
            continue;
        const double odds = hit_rates_odds(rates_of(guesses, guessers, i), guess.odds);
        next.seconds += guess.seconds;
        if (odds > next.odds) {
            next.token = guess.token;
            next.odds = odds;
        }
    }
    if (next.odds < 0 || (next.odds < price.least_odds && next.seconds == 0))
        return GUESS_NONE;
    BUFFER_PUSH(&guesses->text, int32_t, next.token);
    if (guesses->text.failed)
        return GUESS_NONE;
    guesses->items[guesses->count++] = next;
    return GUESS_MADE;
}

void guesses_drop_quick(struct guesses *guesses, size_t first) {
    for (; guesses->count > first && guesses->items[guesses->count - 1].seconds == 0;
         guesses->count--)
        buffer_truncate(&guesses->text, guesses->text.size - sizeof(int32_t));
}

/* A drafter that answers at once is asked now, if it was not before. */
static void learn(struct guesses *guesses, struct guessers *guessers, size_t index, int32_t token) {
    const bool takes_time = guessers->settings->drafters[index]->ops->advance;
    struct guess guess = {.state = GUESS_NONE};
    if (guesses->count > 0)
        guess = guesses->items[0].by_drafter[index];
    else if (!takes_time)
        guess = ask(guesses, guessers, index);
    if (guess.state == GUESS_MADE) {
        hit_rates_add(rates_of(guesses, guessers, index), guess.odds, guess.token == token);
    } else {
        hit_rates_skip(rates_of(guesses, guessers, index));
        guessers->seconds[index] *= TIME_KEPT_ON_SKIP;
    }
}

void guesses_judge(struct guesses *guesses, struct guessers *guessers, int32_t token) {
    for (size_t i = 0; i < guessers->settings->n_drafters && !guesses->text.failed; i++)
        learn(guesses, guessers, i, token);
    if (guesses->count > 0 && guesses->items[0].token == token) {
        memmove(guesses->items, guesses->items + 1, --guesses->count * sizeof *guesses->items);
        return;
    }
    buffer_truncate(&guesses->text, guesses->text.size - guesses->count * sizeof token);
    buffer_append(&guesses->text, &token, sizeof token);
    guesses->count = 0;
}

double guesses_odds(const struct guesses *guesses, size_t first, size_t end) {
    assert(end <= guesses->count);
    double odds = 1;
    for (size_t i = first; i < end; i++)
        odds *= guesses->items[i].odds;
    return odds;
}
