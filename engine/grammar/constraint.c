#include "engine/grammar/constraint.h"

#include <stdlib.h>

#include "engine/base/buffer.h"
#include "engine/grammar/matcher.h"

struct constraint {
    const struct grammar *grammar;
    const struct lexicon *lexicon;
    struct matcher *matcher;
    /* Looking ahead must not use up this matcher's allowance of work, so a second one does it. */
    struct constraint *lookahead; /* NULL until it is needed */
    struct buffer unseen;         /* of int32_t: the tokens that it has yet to be given */
    uint32_t states[];            /* now, and during a search after each byte of a piece */
};

struct constraint *constraint_new(const struct grammar *grammar, const struct lexicon *lexicon,
                                  struct error *err) {
    struct constraint *constraint =
        calloc(1, sizeof *constraint + (lexicon->longest + 1) * sizeof *constraint->states);
    if (!constraint || !(constraint->matcher = matcher_new(grammar))) {
        free(constraint);
        error_set(err, "out of memory");
        return NULL;
    }
    constraint->grammar = grammar;
    constraint->lexicon = lexicon;
    constraint->states[0] = matcher_start(constraint->matcher);
    return constraint;
}

void constraint_free(struct constraint *constraint) {
    while (constraint) {
        struct constraint *lookahead = constraint->lookahead;
        matcher_free(constraint->matcher);
        buffer_free(&constraint->unseen);
        free(constraint);
        constraint = lookahead;
    }
}

bool constraint_is_met(const struct constraint *constraint) {
    return matcher_accepts(constraint->matcher, constraint->states[0]);
}

static uint32_t state_after(struct constraint *constraint, const struct piece *piece) {
    return matcher_walk(constraint->matcher, constraint->states[0], piece->text, piece->size);
}

bool constraint_allows(struct constraint *constraint, int32_t id) {
    const struct piece *piece = lexicon_piece(constraint->lexicon, id);
    if (piece->size == 0)
        return constraint_is_met(constraint) && lexicon_is_end(constraint->lexicon, id);
    return state_after(constraint, piece) != STATE_DEAD;
}

static int compare_ids(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

size_t constraint_list(struct constraint *constraint, int32_t *ids, size_t room) {
    const struct lexicon *lexicon = constraint->lexicon;
    uint32_t *states = constraint->states;
    size_t count = 0, n_matched = 0; /* bytes of the latest piece that was tried */
    for (const struct piece *piece = lexicon->pieces; piece < lexicon->pieces + lexicon->count;
         piece++) {
        if (piece->n_shared > n_matched)
            continue;
        for (n_matched = piece->n_shared; n_matched < piece->size; n_matched++) {
            states[n_matched + 1] = matcher_next(constraint->matcher, states[n_matched],
                                                 (uint8_t)piece->text[n_matched]);
            if (states[n_matched + 1] == STATE_DEAD)
                break;
        }
        if (piece->size ? n_matched < piece->size : !constraint_allows(constraint, piece->id))
            continue;
        if (count == room)
            return room + 1;
        ids[count++] = piece->id;
    }
    qsort(ids, count, sizeof *ids, compare_ids);
    return count;
}

static void advance(struct constraint *constraint, int32_t id) {
    const uint32_t state = state_after(constraint, lexicon_piece(constraint->lexicon, id));
    constraint->states[0] = matcher_settle(constraint->matcher, state);
}

size_t constraint_list_after(struct constraint *constraint, const int32_t *ahead, size_t n_ahead,
                             int32_t *ids, size_t room) {
    if (!constraint->lookahead)
        constraint->lookahead =
            constraint_new(constraint->grammar, constraint->lexicon, &(struct error){""});
    struct constraint *lookahead = constraint->lookahead;
    if (!lookahead)
        return 0;
    for (size_t i = 0; i < BUFFER_COUNT(&constraint->unseen, int32_t); i++)
        advance(lookahead, BUFFER_ITEMS(&constraint->unseen, int32_t)[i]);
    buffer_truncate(&constraint->unseen, 0);
    const uint32_t now = lookahead->states[0];
    for (size_t i = 0; i < n_ahead; i++)
        lookahead->states[0] = state_after(lookahead, lexicon_piece(lookahead->lexicon, ahead[i]));
    const size_t count = constraint_list(lookahead, ids, room);
    lookahead->states[0] = matcher_settle(lookahead->matcher, now);
    return count;
}

void constraint_advance(struct constraint *constraint, int32_t id) {
    advance(constraint, id);
    BUFFER_PUSH(&constraint->unseen, int32_t, id);
}

bool constraint_check(const struct constraint *constraint, struct error *err) {
    return !matcher_has_failed(constraint->matcher) ||
           fail(err, "the schema leaves too many ways open at once to be enforced; simplify it");
}
