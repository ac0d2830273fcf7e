#include "master/scheduler/retention.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "master/scheduler/sharing.h"

/* In tokens. A prompt that parts within another's OPENING has the same messages before it. */
enum { OPENING = 12, NEAR = 2 * PAGE_TOKENS };
enum { MAX_WEIGHED = 8 }; /* of the stalest sequences, since each is compared with all others */

/* That a text is needed again, beside that of a conversation which has gone on before. A first
 * request may well be the only one. The odds halve with every few turns. */
static const double first_odds = 1.0 / 16, preamble_odds = 1.0 / 8, half_life = 8;

static struct sequence *end_of(const struct sequences *sequences) {
    return sequences->all + sequences->count;
}

/* Of a sequence's first `n_tokens`, those that would be computed again without it. */
static size_t n_only_here(const struct sequences *sequences, const struct sequence *sequence,
                          size_t n_tokens) {
    size_t n_elsewhere = 0;
    for (const struct sequence *other = sequences->all; other < end_of(sequences); other++) {
        const size_t most = min_size(n_tokens, other->n_sent);
        if (other == sequence || most <= n_elsewhere ||
            !cache_keys_match(sequence->key, other->key))
            continue;
        const size_t n = tokens_in_common(sequence_tokens(sequence), sequence_tokens(other), most);
        n_elsewhere = max_size(n_elsewhere, sequences_resume_point(sequences, other, n));
    }
    return n_tokens - n_elsewhere;
}

double retention_odds(const struct sequences *sequences, const struct sequence *sequence) {
    if (sequence->request)
        return sequence->odds;
    const double age = (double)(sequences->n_turns - sequence->turn);
    return sequence->turn ? sequence->odds * exp2(-age / half_life) : 0;
}

/* The tokens that only it could save a request which has started, but has yet to fork. */
static size_t n_awaited(const struct sequences *sequences, const struct sequence *idle) {
    size_t most = 0;
    for (const struct sequence *other = sequences->all; other < end_of(sequences); other++) {
        const bool may_fork =
            other->request && !other->tokens.failed && sequence_is_in_prompt(other);
        const size_t reach = may_fork ? sharing_reach(sequences, other, idle) : 0;
        if (reach > other->n_sent)
            most = max_size(most, reach);
    }
    return most ? n_only_here(sequences, idle, most) : 0;
}

static double loss_of(const struct sequences *sequences, const struct sequence *idle) {
    const double odds = retention_odds(sequences, idle);
    return (double)n_awaited(sequences, idle) +
           (odds > 0 ? odds * (double)n_only_here(sequences, idle, idle->n_sent) : 0);
}

static bool is_staler(const struct sequence *a, const struct sequence *b) {
    if (!a->n_sent != !b->n_sent)
        return !a->n_sent;
    return a->turn != b->turn ? a->turn < b->turn : a < b;
}

/* The stalest idle one after `last`, which is optional. */
static struct sequence *next_stalest(const struct sequences *sequences,
                                     const struct sequence *last) {
    struct sequence *next = NULL;
    for (struct sequence *other = sequences->all; other < end_of(sequences); other++)
        if (!other->request && (!last || is_staler(last, other)) &&
            (!next || is_staler(other, next)))
            next = other;
    return next;
}

static struct sequence *choose_victim(const struct sequences *sequences, double *least) {
    struct sequence *victim = NULL, *other = NULL;
    for (size_t i = 0; i < MAX_WEIGHED && (!victim || *least > 0); i++) {
        if (!(other = next_stalest(sequences, other)))
            break;
        const double loss = loss_of(sequences, other);
        if (!victim || loss < *least) {
            victim = other;
            *least = loss;
        }
    }
    return victim;
}

/* Whether a prompt with `n_matching` of its tokens belongs to its conversation. */
static bool is_continued(const struct sequence *sequence, size_t n_matching) {
    const size_t turn = sequence->marks[MARK_TURN];
    return turn && n_matching + OPENING >= turn + PROMPT_TAIL;
}

static void find_marks(const struct sequences *sequences, const struct request *request,
                       const size_t *n_matching, size_t marks[N_MARKS]) {
    for (size_t i = 0; i < sequences->count; i++) {
        const struct sequence *other = &sequences->all[i];
        const size_t n = n_matching[i];
        if (other->marks[MARK_TURN] <= n && request->continues_turn)
            marks[MARK_TURN] = max_size(marks[MARK_TURN], other->marks[MARK_TURN]);
        if (other->marks[MARK_PREAMBLE] <= n)
            marks[MARK_PREAMBLE] = max_size(marks[MARK_PREAMBLE], other->marks[MARK_PREAMBLE]);
        if (!other->is_bookmark && !is_continued(other, n) && n >= NEAR)
            marks[MARK_PREAMBLE] = max_size(marks[MARK_PREAMBLE], n);
    }
    marks[MARK_TAIL] = request->n_prompt - min_size(request->n_prompt, PROMPT_TAIL);
    if (!marks[MARK_TURN])
        marks[MARK_TURN] = marks[MARK_TAIL];
}

static bool is_near_a_mark(size_t position, const size_t marks[N_MARKS]) {
    for (enum mark mark = 0; mark < N_MARKS; mark++)
        if (marks[mark] && position + NEAR > marks[mark] && marks[mark] + NEAR > position)
            return true;
    return false;
}

/* What the request's conversation still needs becomes fresh, and what it has left the stalest. */
static void update_ages(struct sequences *sequences, const size_t *n_matching,
                        const size_t marks[N_MARKS]) {
    for (size_t i = 0; i < sequences->count; i++) {
        struct sequence *other = &sequences->all[i];
        if (other->is_bookmark && n_matching[i] >= other->n_sent) {
            other->turn = is_near_a_mark(other->n_sent, marks) ? sequences->n_turns : 0;
            other->odds = other->marks[MARK_TURN] ? 1 : preamble_odds;
        } else if (!other->request && is_continued(other, n_matching[i])) {
            other->turn = 0;
        }
    }
}

/* The longest match that loses hardly any of its cache, or only an answer that was respelt. */
static struct sequence *choose_closest(const struct sequences *sequences,
                                       const struct request *request, const size_t *n_matching) {
    struct sequence *closest = NULL;
    for (size_t i = 0, longest = 0; i < sequences->count; i++) {
        struct sequence *other = &sequences->all[i];
        const size_t n = n_matching[i];
        if (other->request || other->is_bookmark)
            continue;
        const bool loses_little = 2 * n >= other->n_sent && n + PAGE_TOKENS > other->n_sent;
        const bool is_respelt =
            request->continues_turn && other->marks[MARK_TAIL] && n + OPENING >= other->n_prompt;
        const size_t n_reusable = sequences_resume_point(sequences, other, n);
        if (n_reusable > longest && (loses_little || is_respelt)) {
            closest = other;
            longest = n_reusable;
        }
    }
    return closest;
}

struct sequence *retention_choose(struct sequences *sequences, const struct request *request) {
    if (!next_stalest(sequences, NULL))
        return NULL;
    size_t n_matching[MAX_SEQUENCES];
    bool has_history = request->continues_turn;
    for (size_t i = 0; i < sequences->count; i++) {
        n_matching[i] = sequences_n_matching(sequences, &sequences->all[i], request);
        has_history |= is_continued(&sequences->all[i], n_matching[i]);
    }
    size_t marks[N_MARKS] = {0};
    if (request->driver->extends_prompt) {
        find_marks(sequences, request, n_matching, marks);
        update_ages(sequences, n_matching, marks);
    }
    struct sequence *sequence = choose_closest(sequences, request, n_matching);
    if (!sequence)
        sequence = choose_victim(sequences, &(double){0});
    assert(sequence);
    memcpy(sequence->marks, marks, sizeof marks);
    sequence->n_weighed = 0;
    sequence->is_bookmark = false;
    sequence->odds = has_history ? 1 : first_odds;
    return sequence;
}

static void save(struct sequences *sequences, const struct sequence *sequence, enum mark mark,
                 size_t point) {
    const size_t n_saved = n_only_here(sequences, sequence, point);
    const double odds = mark == MARK_PREAMBLE ? preamble_odds : sequence->odds;
    double loss = 0;
    struct sequence *bookmark = n_saved >= PAGE_TOKENS ? choose_victim(sequences, &loss) : NULL;
    if (!bookmark || loss >= odds * (double)n_saved)
        return;
    sequences_rewind(sequences, bookmark, 0);
    buffer_free(&bookmark->tokens);
    buffer_append(&bookmark->tokens, sequence_tokens(sequence), point * sizeof(int32_t));
    if (bookmark->tokens.failed) {
        buffer_free(&bookmark->tokens);
        return;
    }
    for (enum mark other = 0; other < N_MARKS; other++)
        bookmark->marks[other] = other < mark ? min_size(sequence->marks[other], point) : 0;
    bookmark->marks[mark] = bookmark->n_prompt = point;
    bookmark->is_bookmark = true;
    bookmark->odds = odds;
    bookmark->key = sequence->key;
    bookmark->turn = sequences->n_turns;
    sequences_fork(sequences, bookmark, sequence, point);
}

void retention_save_marks(struct sequences *sequences, struct sequence *sequence) {
    size_t n_weighed = sequence->n_weighed;
    for (enum mark mark = 0; mark < N_MARKS; mark++) {
        const size_t position = sequence->marks[mark];
        if (position <= sequence->n_weighed || position > sequence->n_sent)
            continue;
        const size_t point = sequences_resume_point(sequences, sequence, position);
        if (point && sequences_may_lose(sequences, sequence, point)) {
            save(sequences, sequence, mark, point);
            n_weighed = max_size(n_weighed, position);
        }
    }
    sequence->n_weighed = n_weighed;
}
