#include "engine/grammar/constraint.h"

#include <stdlib.h>

#include "engine/base/buffer.h"
#include "engine/grammar/matcher.h"

struct spending {
    uint32_t state; /* in the budget's grammar */
    size_t n_thought;
    size_t n_closing; /* of the closing tokens, those that are behind it */
};

struct constraint {
    const struct grammar *grammar;
    const struct lexicon *lexicon;
    struct matcher *matcher; /* NULL without a grammar */
    const struct thinking_budget *budget;
    struct matcher *budget_matcher; /* its automaton is small, so it is never settled */
    struct spending spending;
    int32_t forced; /* the only token that may come next, or TOKEN_NONE */
    /* Looking ahead must not use up this matcher's allowance of work, so a second one does it. */
    struct constraint *lookahead; /* NULL until it is needed */
    struct buffer unseen;         /* of int32_t: the tokens that it has yet to be given */
    uint32_t states[];            /* now, and during a search after each byte of a piece */
};

struct constraint *constraint_new(const struct grammar *grammar, const struct lexicon *lexicon,
                                  struct error *err) {
    struct constraint *constraint =
        calloc(1, sizeof *constraint + (lexicon->longest + 1) * sizeof *constraint->states);
    if (!constraint || (grammar && !(constraint->matcher = matcher_new(grammar)))) {
        free(constraint);
        error_set(err, "out of memory");
        return NULL;
    }
    constraint->grammar = grammar;
    constraint->lexicon = lexicon;
    constraint->forced = TOKEN_NONE;
    constraint->states[0] = grammar ? matcher_start(constraint->matcher) : STATE_DEAD;
    return constraint;
}

void constraint_free(struct constraint *constraint) {
    while (constraint) {
        struct constraint *lookahead = constraint->lookahead;
        matcher_free(constraint->matcher);
        matcher_free(constraint->budget_matcher);
        buffer_free(&constraint->unseen);
        free(constraint);
        constraint = lookahead;
    }
}

bool constraint_is_met(const struct constraint *constraint) {
    return !constraint->matcher || matcher_accepts(constraint->matcher, constraint->states[0]);
}

static uint32_t state_after(struct constraint *constraint, const struct piece *piece) {
    return matcher_walk(constraint->matcher, constraint->states[0], piece->text, piece->size);
}

static bool grammar_allows(struct constraint *constraint, int32_t id) {
    if (!constraint->matcher)
        return true;
    const struct piece *piece = lexicon_piece(constraint->lexicon, id);
    if (piece->size == 0)
        return constraint_is_met(constraint) && lexicon_is_end(constraint->lexicon, id);
    return state_after(constraint, piece) != STATE_DEAD;
}

bool constraint_allows(struct constraint *constraint, int32_t id) {
    return constraint->forced == TOKEN_NONE ? grammar_allows(constraint, id)
                                            : id == constraint->forced;
}

static bool is_thinking(const struct constraint *constraint) {
    return matcher_accepts(constraint->budget_matcher, constraint->spending.state);
}

static void find_forced(struct constraint *constraint) {
    const struct thinking_budget *budget = constraint->budget;
    struct spending *spending = &constraint->spending;
    constraint->forced = TOKEN_NONE;
    if (!spending->n_closing &&
        (spending->n_thought < budget->n_tokens || !is_thinking(constraint)))
        return;
    const int32_t *closing = BUFFER_ITEMS(&budget->closing, int32_t);
    const size_t count = BUFFER_COUNT(&budget->closing, int32_t);
    while (spending->n_closing < count && !grammar_allows(constraint, closing[spending->n_closing]))
        spending->n_closing++;
    if (spending->n_closing < count)
        constraint->forced = closing[spending->n_closing];
}

bool constraint_limit_thinking(struct constraint *constraint, const struct thinking_budget *budget,
                               struct error *err) {
    constraint->budget_matcher = matcher_new(&budget->thinking);
    if (!constraint->budget_matcher)
        return fail_no_memory(err);
    constraint->budget = budget;
    constraint->spending.state = matcher_start(constraint->budget_matcher);
    find_forced(constraint);
    return true;
}

static size_t list_without_search(const struct constraint *constraint, int32_t *ids, size_t room) {
    const size_t count = constraint->forced == TOKEN_NONE ? constraint->lexicon->count : 1;
    for (size_t i = 0; count <= room && i < count; i++)
        ids[i] = constraint->forced == TOKEN_NONE ? (int32_t)i : constraint->forced;
    return count <= room ? count : room + 1;
}

static int compare_ids(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

size_t constraint_list(struct constraint *constraint, int32_t *ids, size_t room) {
    if (constraint->forced != TOKEN_NONE || !constraint->matcher)
        return list_without_search(constraint, ids, room);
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

static void step(struct constraint *constraint, int32_t id) {
    const struct piece *piece = lexicon_piece(constraint->lexicon, id);
    struct spending *spending = &constraint->spending;
    if (constraint->matcher)
        constraint->states[0] = state_after(constraint, piece);
    if (!constraint->budget)
        return;
    spending->n_thought += is_thinking(constraint);
    spending->n_closing += constraint->forced != TOKEN_NONE;
    spending->state =
        matcher_walk(constraint->budget_matcher, spending->state, piece->text, piece->size);
    find_forced(constraint);
}

static void settle(struct constraint *constraint) {
    if (constraint->matcher)
        constraint->states[0] = matcher_settle(constraint->matcher, constraint->states[0]);
}

static void advance(struct constraint *constraint, int32_t id) {
    step(constraint, id);
    settle(constraint);
}

static struct constraint *new_lookahead(const struct constraint *constraint) {
    struct error ignored;
    struct constraint *lookahead =
        constraint_new(constraint->grammar, constraint->lexicon, &ignored);
    if (!lookahead || !constraint->budget ||
        constraint_limit_thinking(lookahead, constraint->budget, &ignored))
        return lookahead;
    constraint_free(lookahead);
    return NULL;
}

size_t constraint_list_after(struct constraint *constraint, const int32_t *ahead, size_t n_ahead,
                             int32_t *ids, size_t room) {
    if (!constraint->lookahead)
        constraint->lookahead = new_lookahead(constraint);
    struct constraint *lookahead = constraint->lookahead;
    if (!lookahead)
        return 0;
    for (size_t i = 0; i < BUFFER_COUNT(&constraint->unseen, int32_t); i++)
        advance(lookahead, BUFFER_ITEMS(&constraint->unseen, int32_t)[i]);
    buffer_truncate(&constraint->unseen, 0);
    const uint32_t state = lookahead->states[0];
    const struct spending spending = lookahead->spending;
    const int32_t forced = lookahead->forced;
    for (size_t i = 0; i < n_ahead; i++)
        step(lookahead, ahead[i]);
    const size_t count = constraint_list(lookahead, ids, room);
    lookahead->states[0] = state;
    lookahead->spending = spending;
    lookahead->forced = forced;
    settle(lookahead);
    return count;
}

void constraint_advance(struct constraint *constraint, int32_t id) {
    advance(constraint, id);
    BUFFER_PUSH(&constraint->unseen, int32_t, id);
}

bool constraint_check(const struct constraint *constraint, struct error *err) {
    return !constraint->matcher || !matcher_has_failed(constraint->matcher) ||
           fail(err, "the schema or grammar leaves too many ways open at once to be enforced; "
                     "simplify it");
}
