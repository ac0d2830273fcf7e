#include "master/drafters/lookup.h"

#include "kernels/numbers.h"

/* By the length of the match. Each band of lengths has a hit rate of its own (hit_rates.h). */
static const float first_odds[] = {0,    0.1F, 0.2F, 0.3F, 0.45F, 0.55F, 0.55F, 0.7F, 0.7F,
                                   0.7F, 0.8F, 0.8F, 0.8F, 0.8F,  0.8F,  0.8F,  0.92F};
enum { LONGEST_MATCH = COUNT_OF(first_odds) - 1 };

/* The longest match wins, and then the latest. */
static struct guess guess(struct drafter *drafter, const struct draft_text *text) {
    (void)drafter;
    const int32_t *tokens = text->tokens, *end = tokens + text->n_tokens;
    struct guess best = {.state = GUESS_NONE};
    size_t longest = 0;
    for (size_t next = text->n_tokens; next-- > 1 && longest < LONGEST_MATCH;) {
        if (tokens[next - 1] != end[-1])
            continue;
        size_t n = 1;
        while (n < min_size(next, LONGEST_MATCH) && tokens[next - 1 - n] == *(end - 1 - n))
            n++;
        if (n > longest) {
            longest = n;
            best =
                (struct guess){.state = GUESS_MADE, .token = tokens[next], .odds = first_odds[n]};
        }
    }
    return best;
}

static void free_nothing(struct drafter *drafter) {
    (void)drafter;
}

struct drafter *lookup_drafter(void) {
    static const struct drafter_ops ops = {.free = free_nothing, .guess = guess};
    static struct drafter drafter = {.ops = &ops};
    return &drafter;
}
