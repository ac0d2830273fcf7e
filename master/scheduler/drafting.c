#include "master/scheduler/drafting.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "master/scheduler/guesses.h"
#include "master/scheduler/row_costs.h"

#define CAUTION 1.1       /* on a row's price, since the best of many noisy estimates flatters */
#define CHEAPEST_ROW 0.02 /* of its step, whatever the timings say */
#define NEW_STEP_WEIGHT 0.05
#define FOLLOW_UP_ODDS 0.15 /* over the stages: the least that a follow-up has of counting */
/* What a guess for a follow-up must add to the odds, for each pass's worth of time that it takes.
 * Stages work meanwhile, but it holds up the guesses after it. */
#define FOLLOW_UP_TIME_PRICE 0.3

struct drafting {
    struct draft_settings settings;
    const struct cluster *cluster;
    struct sequences *sequences;
    struct guessers guessers;
    struct row_costs costs;
    /* What recent steps were expected to give and to take, each over the same step without drafts.
     */
    double recent_tokens, recent_time;
    size_t n_answers;         /* running sequences */
    struct guesses guesses[]; /* by sequence */
};

struct drafting *drafting_new(const struct draft_settings *settings, const struct cluster *cluster,
                              struct sequences *sequences) {
    assert(settings->n_drafters <= MAX_DRAFTERS && settings->max_drafts <= MAX_DRAFTS);
    struct drafting *d = calloc(1, sizeof *d + sequences->count * sizeof *d->guesses);
    if (!d)
        return NULL;
    d->settings = *settings;
    d->cluster = cluster;
    d->sequences = sequences;
    d->guessers = (struct guessers){.settings = &d->settings, .n_vocab = sequences->model->n_vocab};
    drafting_restart(d);
    return d;
}

void drafting_free(struct drafting *d) {
    for (size_t i = 0; d && i < d->sequences->count; i++)
        buffer_free(&d->guesses[i].text);
    free(d);
}

void drafting_restart(struct drafting *d) {
    d->costs = (struct row_costs){0};
    d->recent_tokens = d->recent_time = 1;
    for (size_t i = 0; i < d->settings.n_drafters; i++)
        if (d->settings.drafters[i]->ops->restart)
            d->settings.drafters[i]->ops->restart(d->settings.drafters[i]);
}

static struct guesses *guesses_of(struct drafting *d, const struct sequence *sequence) {
    return &d->guesses[sequence_id(d->sequences, sequence)];
}

void drafting_start(struct drafting *d, const struct sequence *sequence) {
    const struct request *request = sequence->request;
    d->n_answers++;
    if (request->draft_limit)
        guesses_start(guesses_of(d, sequence),
                      &(struct draft_text){.sequence = sequence_id(d->sequences, sequence),
                                           .cache_owner = request->cache_owner,
                                           .tokens = request->prompt,
                                           .n_tokens = request->n_prompt});
}

void drafting_take_token(struct drafting *d, const struct sequence *sequence, int32_t token) {
    if (sequence->request->draft_limit)
        guesses_judge(guesses_of(d, sequence), &d->guessers, token);
}

void drafting_stop(struct drafting *d, const struct sequence *sequence) {
    d->n_answers--;
    if (sequence->request->draft_limit)
        guesses_stop(guesses_of(d, sequence), &d->guessers);
}

void drafting_take_step(struct drafting *d, const struct finished_step *finished) {
    for (size_t i = 0; i < d->settings.n_drafters; i++)
        if (d->settings.drafters[i]->ops->take_step)
            d->settings.drafters[i]->ops->take_step(d->settings.drafters[i], finished);
    const struct step *step = finished->step;
    if (!finished->is_of_nextn && step->port == PORT_LOGITS && step->n_outputs == step->n_rows &&
        step->n_rows <= MAX_COSTED_ROWS)
        row_costs_add(&d->costs, step->n_rows, finished->seconds);
}

static size_t n_stages(const struct drafting *d) {
    return cluster_pacing(d->cluster)->n_stages;
}

/* In a step that has drafts. */
static size_t most_rows(const struct drafting *d) {
    const size_t n_exact = cluster_exact_rows(d->cluster);
    return min_size(min_size(d->sequences->limits.n_outputs, MAX_COSTED_ROWS),
                    n_exact == 1 && d->settings.allows_inexact ? SIZE_MAX : n_exact);
}

/* That a sequence could use, with those under way. */
static size_t most_drafts(const struct drafting *d, const struct sequence *sequence) {
    const struct request *request = sequence->request;
    if (request->draft_limit <= request->n_generated + 1)
        return 0;
    return min_size(
        min_size(d->settings.max_drafts, request->draft_limit - request->n_generated - 1),
        cluster_longest_request(d->cluster) - sequence_n_known(sequence));
}

/* The same, as far as its state allows now. */
static size_t most_drafts_now(const struct drafting *d, const struct sequence *sequence) {
    const size_t most = sequence->request->n_generated ? most_drafts(d, sequence) : 0;
    if (most <= sequence->n_drafts)
        return sequence->n_drafts;
    return sequence->n_drafts +
           min_size(most - sequence->n_drafts, sequences_draft_room(d->sequences, sequence));
}

static double seconds_of(const struct drafting *d, size_t n_rows) {
    return row_costs_seconds(&d->costs, n_rows);
}

static double added_seconds(const struct drafting *d, size_t n_rows, size_t n_added) {
    const double before = seconds_of(d, n_rows);
    return fmax(seconds_of(d, n_rows + n_added) - before, CHEAPEST_ROW * before * (double)n_added);
}

/* Not before a step has been timed. */
static bool can_price_rows(const struct drafting *d) {
    return d->costs.n_steps > 0 || d->settings.ignores_cost;
}

static bool has_spare_stages(const struct drafting *d) {
    return d->n_answers < n_stages(d) && most_rows(d) > 1 && can_price_rows(d);
}

static double later_odds_per_second(const struct drafting *d) {
    return d->settings.ignores_cost ? 0 : FOLLOW_UP_TIME_PRICE / seconds_of(d, 1);
}

/* What a second is worth, in a step that has that many rows in any case. */
static double tokens_per_second(const struct drafting *d, size_t n_firm) {
    if (d->settings.ignores_cost)
        return 0;
    const double gain = fmax(d->recent_tokens / d->recent_time, 1);
    const double stages_each = (double)n_stages(d) / (double)d->n_answers;
    return CAUTION * fmax(gain, stages_each) * (double)n_firm / seconds_of(d, n_firm);
}

/* The least that each adds, of some rows more than `n_rows`. */
static double seconds_of_further_row(const struct drafting *d, size_t n_rows, size_t max_rows) {
    double least = INFINITY;
    for (size_t n = n_rows + 1; n <= max_rows; n++)
        least = fmin(least, added_seconds(d, n_rows, n - n_rows) / (double)(n - n_rows));
    return least;
}

/* An answer in a step that is being planned. Its first row there is firm: it is real, or the first
 * of a follow-up. Its guesses from `first` to before `end` are the rows after that. */
struct member {
    struct sequence *sequence;
    struct guesses *guesses;
    size_t first, end, most;
};

struct step_plan {
    struct member members[MAX_COSTED_ROWS];
    size_t n_members, max_rows;
};

/* Gets the guesses that may be worth a row. Returns whether one is pending. */
static bool gather(struct drafting *d, const struct step_plan *plan, const struct member *member) {
    const double rate = tokens_per_second(d, plan->n_members);
    const size_t max_rows = min_size(plan->max_rows, plan->n_members * (1 + member->most));
    enum guess_state state = GUESS_MADE;
    while (state == GUESS_MADE && member->guesses->count < member->most) {
        const size_t n_rows = plan->n_members + member->guesses->count - member->first;
        const double odds = guesses_odds(member->guesses, member->first, member->guesses->count);
        if (n_rows >= max_rows)
            break;
        /* The answers of a step wait for their drafter together. */
        const struct guess_price price = {
            .least_odds = rate * seconds_of_further_row(d, n_rows, max_rows) / odds,
            .odds_per_second = rate / (double)plan->n_members / odds,
            .later_odds_per_second = has_spare_stages(d) ? later_odds_per_second(d) : 0};
        state = guesses_extend(member->guesses, &d->guessers, price);
    }
    return state == GUESS_PENDING;
}

/* Gives a row to the likeliest guess that has none, and returns its member. */
static struct member *add_likeliest(struct step_plan *plan, double *odds) {
    struct member *best = NULL;
    for (struct member *m = plan->members; m < plan->members + plan->n_members; m++) {
        if (m->end >= min_size(m->guesses->count, m->most))
            continue;
        const double own = guesses_odds(m->guesses, m->first, m->end + 1);
        if (!best || own > *odds) {
            best = m;
            *odds = own;
        }
    }
    if (best)
        best->end++;
    return best;
}

static void choose_rows(const struct drafting *d, struct step_plan *plan) {
    const size_t n_firm = plan->n_members;
    const double rate = tokens_per_second(d, n_firm);
    struct member *owners[MAX_COSTED_ROWS];
    size_t n_added = 0, n_best = 0;
    double n_tokens = 0, best_profit = 0, odds = 0;
    while (n_firm + n_added < plan->max_rows && (owners[n_added] = add_likeliest(plan, &odds))) {
        n_tokens += odds;
        n_added++;
        const double profit = n_tokens - rate * added_seconds(d, n_firm, n_added);
        if (profit >= best_profit) {
            best_profit = profit;
            n_best = n_added;
        }
    }
    while (n_added > n_best)
        owners[--n_added]->end--;
}

static void note_step(struct drafting *d, const struct step_plan *plan) {
    const size_t n_firm = plan->n_members;
    size_t n_rows = n_firm;
    double n_tokens = (double)n_firm, wait_s = 0;
    for (const struct member *m = plan->members; m < plan->members + n_firm; m++) {
        double own_s = 0;
        for (size_t i = m->first; i < m->sequence->n_drafts; i++, n_rows++) {
            n_tokens += guesses_odds(m->guesses, m->first, i + 1);
            own_s += m->guesses->items[i].seconds;
        }
        wait_s = fmax(wait_s, own_s);
    }
    const double time = (seconds_of(d, n_rows) + wait_s) / seconds_of(d, n_firm);
    d->recent_tokens += NEW_STEP_WEIGHT * (n_tokens / (double)n_firm - d->recent_tokens);
    d->recent_time += NEW_STEP_WEIGHT * (time - d->recent_time);
}

/* Members draw on the same pages and slots, so a later one may get less than was planned. */
static void add_drafts(struct drafting *d, struct step_plan *plan) {
    choose_rows(d, plan);
    for (const struct member *m = plan->members; m < plan->members + plan->n_members; m++)
        for (size_t i = m->sequence->n_drafts;
             i < m->end && sequences_draft_room(d->sequences, m->sequence) > 0; i++) {
            sequences_draft(d->sequences, m->sequence, m->guesses->items[i].token);
            m->sequence->request->n_drafted++;
            if (!m->sequence->is_ready)
                return;
        }
    if (!d->settings.ignores_cost)
        note_step(d, plan);
    for (const struct member *m = plan->members; m < plan->members + plan->n_members; m++)
        guesses_drop_quick(m->guesses, m->sequence->n_drafts);
}

bool drafting_join_step(struct drafting *d, struct sequence *const *members, size_t n_members) {
    struct step_plan plan = {.n_members = n_members, .max_rows = most_rows(d)};
    if (n_members >= plan.max_rows || !can_price_rows(d))
        return true;
    bool is_pending = false;
    for (size_t i = 0; i < n_members; i++) {
        plan.members[i] = (struct member){.sequence = members[i],
                                          .guesses = guesses_of(d, members[i]),
                                          .most = most_drafts_now(d, members[i])};
        is_pending |= gather(d, &plan, &plan.members[i]);
    }
    if (!is_pending)
        add_drafts(d, &plan);
    return !is_pending;
}

static bool can_be_followed_up(const struct sequence *sequence) {
    return sequence->request && sequence->awaited_step &&
           sequence->n_sent == sequence_length(sequence);
}

static double follow_up_odds(const struct drafting *d) {
    return d->settings.ignores_cost ? 0 : FOLLOW_UP_ODDS / (double)n_stages(d);
}

/* The nodes are at work, so the time that this takes is free. */
static void guess_ahead(struct drafting *d, const struct sequence *sequence) {
    struct guesses *guesses = guesses_of(d, sequence);
    while (guesses->count < most_drafts_now(d, sequence)) {
        const struct guess_price price = {.least_odds = follow_up_odds(d) /
                                                        guesses_odds(guesses, 0, guesses->count),
                                          .odds_per_second = later_odds_per_second(d)};
        if (guesses_extend(guesses, &d->guessers, price) != GUESS_MADE)
            return;
    }
}

struct sequence *drafting_follow_up(struct drafting *d) {
    struct step_plan plan = {.max_rows = most_rows(d)};
    double best_odds = follow_up_odds(d);
    for (size_t i = 0; i < d->sequences->count && has_spare_stages(d); i++) {
        struct sequence *sequence = &d->sequences->all[i];
        if (!can_be_followed_up(sequence))
            continue;
        guess_ahead(d, sequence);
        const struct member member = {.sequence = sequence,
                                      .guesses = &d->guesses[i],
                                      .first = sequence->n_drafts + 1,
                                      .end = sequence->n_drafts + 1,
                                      .most = most_drafts_now(d, sequence)};
        if (member.first > min_size(member.most, member.guesses->count) ||
            guesses_odds(member.guesses, 0, member.first) < best_odds)
            continue;
        best_odds = guesses_odds(member.guesses, 0, member.first);
        plan.members[0] = member;
        plan.n_members = 1;
    }
    if (plan.n_members > 0)
        add_drafts(d, &plan);
    return plan.members[0].sequence;
}

/* A drafter that has to read a prompt does so while the model does, if it is likely to be used. */
static void guess_first_token(struct drafting *d, const struct sequence *sequence) {
    const size_t n_firm = divide_up(d->n_answers, n_stages(d));
    struct guess_price price = {0};
    if (guesses_of(d, sequence)->count > 0 || most_drafts(d, sequence) == 0 ||
        n_firm >= most_rows(d))
        return;
    if (can_price_rows(d))
        price.least_odds =
            tokens_per_second(d, n_firm) * seconds_of_further_row(d, n_firm, most_rows(d));
    guesses_extend(guesses_of(d, sequence), &d->guessers, price);
}

struct pipeline_wait drafting_work_ahead(struct drafting *d) {
    struct pipeline_wait wait = {.ends_at_idle_stage = has_spare_stages(d), .descriptor = -1};
    for (size_t i = 0; i < d->sequences->count; i++) {
        const struct sequence *sequence = &d->sequences->all[i];
        if (sequence->request && sequence->request->n_generated == 0)
            guess_first_token(d, sequence);
        else if (wait.ends_at_idle_stage && can_be_followed_up(sequence))
            guess_ahead(d, sequence);
    }
    for (size_t i = 0; i < d->settings.n_drafters; i++) {
        struct drafter *drafter = d->settings.drafters[i];
        if (drafter->ops->advance)
            wait.descriptor = drafter->ops->advance(drafter, &wait.is_skipped);
    }
    return wait;
}
