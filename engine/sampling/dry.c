/* Read backwards, a repeat of the text's end is a repeat of its start, and Gusfield's Z algorithm
 * finds the lengths of all those in one pass.
 *
 * A breaker may lie within one token, or start in the last bytes of one and go on in the tokens of
 * its remaining text, which are its tail. A token is compared with the breakers when it is first
 * met, so nothing ever goes through the vocabulary. */
#include "engine/sampling/dry.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/numbers.h"

enum { MAX_TAIL_TOKENS = 20 }; /* as in llama.cpp, the rest of a tail is not compared */

struct tail {
    bool is_known;
    uint32_t count;
    int32_t ids[MAX_TAIL_TOKENS];
};

struct token_facts {
    bool is_known, holds_breaker;
    uint32_t first_start, n_starts; /* in `starts` */
    uint32_t place;                 /* in `penalties`, from 1; 0 if it has none */
};

struct dry {
    const struct dry_settings *settings;
    const struct tokenizer *tokenizer;
    struct buffer starts;  /* of const struct tail *: for the breakers that tokens start */
    struct buffer lengths; /* of uint32_t: of the repeat that ends so many tokens before the end */
    struct buffer penalties; /* of struct dry_penalty */
    struct buffer text, ids; /* scratch */
    bool has_failed;
    struct tail tails[DRY_MAX_BREAKERS][DRY_MAX_BREAKER_BYTES]; /* by the bytes before them */
    size_t n_vocab;
    struct token_facts tokens[];
};

bool dry_add_breaker(struct dry_settings *settings, const char *text, size_t size,
                     struct error *err) {
    if (size == 0)
        return true;
    if (size > DRY_MAX_BREAKER_BYTES || memchr(text, '\0', size))
        return fail(err, "a sequence breaker may have up to %d bytes, and no NUL",
                    DRY_MAX_BREAKER_BYTES);
    if (settings->n_breakers == DRY_MAX_BREAKERS)
        return fail(err, "there may be up to %d sequence breakers", DRY_MAX_BREAKERS);
    char *breaker = settings->breakers[settings->n_breakers++];
    memcpy(breaker, text, size);
    breaker[size] = '\0';
    return true;
}

struct dry *dry_new(const struct dry_settings *settings, const struct tokenizer *tokenizer,
                    size_t n_vocab) {
    struct dry *dry = calloc(1, sizeof *dry + n_vocab * sizeof *dry->tokens);
    if (!dry)
        return NULL;
    dry->settings = settings;
    dry->tokenizer = tokenizer;
    dry->n_vocab = n_vocab;
    return dry;
}

void dry_free(struct dry *dry) {
    if (!dry)
        return;
    buffer_free(&dry->starts);
    buffer_free(&dry->lengths);
    buffer_free(&dry->penalties);
    buffer_free(&dry->text);
    buffer_free(&dry->ids);
    free(dry);
}

bool dry_has_failed(const struct dry *dry) {
    return dry->has_failed || dry->starts.failed || dry->lengths.failed || dry->penalties.failed ||
           dry->text.failed;
}

static const struct tail *tail_of(struct dry *dry, size_t breaker, size_t n_bytes_before) {
    struct tail *tail = &dry->tails[breaker][n_bytes_before];
    if (tail->is_known)
        return tail;
    const char *rest = dry->settings->breakers[breaker] + n_bytes_before;
    buffer_truncate(&dry->ids, 0);
    dry->has_failed |= !tokenizer_encode(
        dry->tokenizer, &(struct tokenizer_input){.text = rest, .size = strlen(rest)}, &dry->ids,
        &(struct error){""});
    tail->is_known = true;
    tail->count = (uint32_t)min_size(BUFFER_COUNT(&dry->ids, int32_t), MAX_TAIL_TOKENS);
    memcpy(tail->ids, buffer_text(&dry->ids), tail->count * sizeof *tail->ids);
    return tail;
}

/* NULL for an id that the vocabulary lacks. */
static struct token_facts *facts_of(struct dry *dry, int32_t id) {
    if (id < 0 || (size_t)id >= dry->n_vocab)
        return NULL;
    struct token_facts *facts = &dry->tokens[id];
    if (facts->is_known || dry->settings->n_breakers == 0)
        return facts;
    buffer_truncate(&dry->text, 0);
    tokenizer_decode(dry->tokenizer, id, true, &dry->text);
    const char *text = buffer_text(&dry->text);
    const size_t size = dry->text.size;
    facts->is_known = true;
    facts->first_start = (uint32_t)BUFFER_COUNT(&dry->starts, void *);
    for (size_t i = 0; i < dry->settings->n_breakers; i++) {
        const char *breaker = dry->settings->breakers[i];
        const size_t breaker_size = strlen(breaker);
        const bool holds_it = strstr(text, breaker) != NULL;
        facts->holds_breaker |= holds_it;
        for (size_t n = 1; !holds_it && n < breaker_size && n <= size; n++)
            if (memcmp(text + size - n, breaker, n) == 0)
                BUFFER_PUSH(&dry->starts, const void *, tail_of(dry, i, n));
    }
    facts->n_starts = (uint32_t)BUFFER_COUNT(&dry->starts, void *) - facts->first_start;
    return facts;
}

/* The tokens of the longest breaker that starts in the first of these; 0 if there is none. */
static size_t breaker_length(struct dry *dry, const int32_t *tokens, size_t count) {
    const struct token_facts *facts = facts_of(dry, tokens[0]);
    size_t length = facts && facts->holds_breaker;
    for (size_t i = 0; facts && i < facts->n_starts; i++) {
        const struct tail *tail = BUFFER_ITEMS(&dry->starts, const void *)[facts->first_start + i];
        if (tail->count >= length && tail->count < count &&
            memcmp(tokens + 1, tail->ids, tail->count * sizeof *tokens) == 0)
            length = 1 + tail->count;
    }
    return length;
}

/* The tokens after the last breaker, but no more than `most`. */
static size_t unbroken_length(struct dry *dry, const int32_t *end, size_t window, size_t most) {
    for (size_t back = 1; back <= min_size(window, most + MAX_TAIL_TOKENS); back++) {
        const size_t length = breaker_length(dry, end - back, back);
        if (length)
            return min_size(back - length, most);
    }
    return most;
}

/* Returns the longest. The repeat that reaches furthest back so far spans `near` to `far` tokens
 * before the end. Within it, the text is as it is at the end, where the lengths are known. */
static size_t find_repeats(const int32_t *end, size_t window, uint32_t *lengths) {
    size_t longest = 0;
    for (size_t back = 1, near = 0, far = 0; back < window; back++) {
        size_t length = back < far ? min_size(lengths[back - near], far - back) : 0;
        while (back + length < window && *(end - 1 - length) == *(end - 1 - back - length))
            length++;
        if (back + length > far) {
            near = back;
            far = back + length;
        }
        lengths[back] = (uint32_t)length;
        longest = max_size(longest, length);
    }
    return longest;
}

static float penalty_for(const struct dry_settings *settings, float length) {
    const float steepest = settings->base > 1 ? floorf(logf(FLT_MAX) / logf(settings->base)) : 0;
    const float excess = fminf(length - (float)settings->allowed_length, steepest);
    return (float)(settings->multiplier * pow((double)settings->base, (double)excess));
}

/* Until all repeats are in, a penalty's amount is the length of its token's longest. */
static void note_repeat(struct dry *dry, int32_t next, size_t length) {
    struct token_facts *facts = facts_of(dry, next);
    if (!facts || facts->holds_breaker)
        return;
    if (!facts->place) {
        BUFFER_PUSH(&dry->penalties, struct dry_penalty, .id = next);
        if (dry->penalties.failed)
            return;
        facts->place = (uint32_t)BUFFER_COUNT(&dry->penalties, struct dry_penalty);
    }
    float *longest = &BUFFER_ITEMS(&dry->penalties, struct dry_penalty)[facts->place - 1].amount;
    *longest = fmaxf(*longest, (float)length);
}

static void note_repeats(struct dry *dry, const int32_t *end, size_t window) {
    const size_t allowed = (size_t)dry->settings->allowed_length;
    buffer_truncate(&dry->lengths, 0);
    uint32_t *lengths = buffer_extend(&dry->lengths, window * sizeof *lengths);
    if (!lengths)
        return;
    const size_t most = unbroken_length(dry, end, window, find_repeats(end, window, lengths));
    for (size_t back = 1; back < window && most >= allowed; back++)
        if (lengths[back] >= allowed)
            note_repeat(dry, *(end - back), min_size(lengths[back], most));
}

const struct dry_penalty *dry_find(struct dry *dry, const int32_t *history, size_t n_history,
                                   size_t *count) {
    const struct dry_settings *settings = dry->settings;
    const size_t window =
        settings->last_n < 0 ? n_history : min_size((size_t)settings->last_n, n_history);
    buffer_truncate(&dry->penalties, 0);
    if (window > (size_t)settings->allowed_length)
        note_repeats(dry, history + n_history, window);
    struct dry_penalty *penalties = BUFFER_ITEMS(&dry->penalties, struct dry_penalty);
    *count = BUFFER_COUNT(&dry->penalties, struct dry_penalty);
    for (size_t i = 0; i < *count; i++) {
        dry->tokens[penalties[i].id].place = 0;
        penalties[i].amount = penalty_for(settings, penalties[i].amount);
    }
    return penalties;
}
