/* The speed of prompts and answers, from the time of their steps. */
#include <math.h>

#include "kernels/numbers.h"
#include "master/cluster/plan/parts.h"

enum {
    ROW_MULTIPLE = 12, /* of the CPU kernels' tiles */
    /* No timing may change a logit, so a model that is sensitive to batches is paced by these. */
    FIXED_MIN_ROWS = 48,
    FIXED_OVERHEAD_ROWS = 8,
};
/* A guess takes this many times as long as reading its weights, since those are few. */
#define GUESS_OVERHEAD 1.15

const char *bottleneck_kind_name(enum bottleneck_kind kind) {
    static const char *const names[BOTTLENECK_KIND_COUNT] = {[BOTTLENECK_NODE] = "node",
                                                             [BOTTLENECK_SUMS] = "sums",
                                                             [BOTTLENECK_HAND_OFF] = "hand_off",
                                                             [BOTTLENECK_MASTER_LINK] =
                                                                 "master_link",
                                                             [BOTTLENECK_DRAFTER] = "drafter"};
    return names[kind];
}

struct pacing plan_pacing(const struct plan *plan) {
    enum { MANY = 1024 };
    const struct step_time once =
        plan_time_step(plan, (struct step_load){.n_rows = MANY, .n_sequences = 1});
    for (size_t i = 0; plan->is_batch_sensitive && i < plan->n_nodes; i++)
        if (plan->nodes[i].n_units && plan->nodes[i].is_cpu)
            return (struct pacing){.n_stages = once.n_stages,
                                   .min_rows = FIXED_MIN_ROWS,
                                   .max_rows = plan->max_step_rows,
                                   .overhead_rows = FIXED_OVERHEAD_ROWS};
    const struct step_time twice =
        plan_time_step(plan, (struct step_load){.n_rows = 2 * MANY, .n_sequences = 1});
    const double row_s = (twice.period_s - once.period_s) / MANY;
    return (struct pacing){.n_stages = once.n_stages,
                           .min_rows = 1,
                           .max_rows = plan->max_step_rows,
                           .overhead_rows = row_s > 0 ? fmax(once.period_s / row_s - MANY, 0) : 0};
}

/* Filling the pipeline costs a chunk for each further stage, and each chunk has its overhead. The
 * last chunks are smaller, since they have the most to attend to, and the stages behind them stand
 * idle. That is not done where the size of a chunk can change a logit. */
uint32_t pacing_rows(const struct pacing *pacing, size_t n_prompt, size_t n_unsent) {
    if (pacing->n_stages < 2)
        return pacing->max_rows;
    double best = 1 + sqrt((double)n_prompt * pacing->overhead_rows / (pacing->n_stages - 1));
    if (pacing->min_rows == 1)
        best = fmin(best, fmax((double)n_unsent / pacing->n_stages, 4 * pacing->overhead_rows));
    const size_t n_rows = max_size((size_t)fmin(best, pacing->max_rows), pacing->min_rows);
    return (uint32_t)min_size(round_up(n_rows, ROW_MULTIPLE), pacing->max_rows);
}

/* Enough that the step's overhead is no more than a fifth of it. */
uint32_t pacing_shared_rows(const struct pacing *pacing) {
    const size_t n_rows = max_size((size_t)fmin(4 * pacing->overhead_rows, pacing->max_rows),
                                   max_size(pacing->min_rows, 2 * ROW_MULTIPLE));
    return (uint32_t)min_size(round_up(n_rows, ROW_MULTIPLE), pacing->max_rows);
}

static struct rate predict_prompt(const struct plan *plan, const struct pacing *pacing,
                                  uint32_t n_tokens) {
    const double n_steps = (double)divide_up(n_tokens, pacing_rows(pacing, n_tokens, n_tokens));
    struct step_load load = {
        .n_rows = n_tokens / n_steps, .n_sequences = 1, .position = n_tokens / 2.0};
    const struct step_time step = plan_time_step(plan, load);
    load.n_outputs = 1;
    const double seconds = (n_steps - 1) * step.period_s + plan_time_step(plan, load).latency_s;
    return (struct rate){.tokens_per_s = n_tokens / seconds,
                         .link_share = n_steps * step.link_s / seconds,
                         .bottleneck = n_steps > 1 ? step.of_period : step.of_latency};
}

struct rate plan_predict_prompt(const struct plan *plan, uint32_t n_tokens) {
    const struct pacing pacing = plan_pacing(plan);
    return predict_prompt(plan, &pacing, n_tokens);
}

/* Sequences go round in a batch for each stage. */
static struct rate predict_answers(const struct plan *plan, uint32_t n_stages,
                                   uint32_t n_sequences) {
    const double batch = fmin(ceil((double)n_sequences / n_stages), plan->max_step_rows);
    const double n_batches = ceil(n_sequences / batch), n = n_sequences / n_batches;
    const struct step_load load = {
        .n_rows = n, .n_outputs = n, .n_sequences = n, .position = USUAL_ANSWER / 2.0};
    const struct step_time step = plan_time_step(plan, load);
    const double seconds = fmax(step.latency_s, n_batches * step.period_s);
    return (struct rate){.tokens_per_s = n_sequences / seconds,
                         .link_share = n_batches * step.link_s / seconds,
                         .bottleneck = seconds > step.latency_s ? step.of_period : step.of_latency};
}

/* A draft model reads its weights on the master. A nextn head is about one more layer, with the
 * output after it, on the last stage. */
static double guess_seconds(const struct plan *plan) {
    if (!plan->drafter.is_nextn)
        return GUESS_OVERHEAD * (double)plan->drafter.weight_bytes /
               plan_speed(plan->nodes).read_bytes_per_s;
    struct plan_node last = {0};
    for (const struct plan_node *node = plan->nodes; node < plan->nodes + plan->n_nodes; node++)
        last = node->n_units ? *node : last;
    last.first_unit = plan->n_units - 2;
    last.n_units = 2;
    const struct step_load load = {.n_rows = 1, .n_outputs = 1, .n_sequences = 1};
    return GUESS_OVERHEAD * phases_total(node_phases(plan, &last, load)) +
           last.profile.link.round_trip_s;
}

/* An answer is a row of stretches, each a run of right guesses and then the token that the drafter
 * missed. A stretch starts with an empty pipeline. Its steps of `n_rows` follow one another as fast
 * as the drafter and the stages allow, and it ends when the step with the miss has passed them all.
 * Guesses are taken to hit independently, so that each step is the last with the same odds.
 *
 * So more stages let more steps follow one another, at no cost in sums. A group instead shortens
 * the pass that ends each stretch, and sums for all of a step's rows at once. */
static struct rate predict_stretches(const struct plan *plan, uint32_t n_rows) {
    const struct step_load load = {
        .n_rows = n_rows, .n_outputs = n_rows, .n_sequences = 1, .position = USUAL_ANSWER / 2.0};
    const struct step_time step = plan_time_step(plan, load);
    const double hits = plan->drafter.hit_rate, guess_s = guess_seconds(plan);
    const double n_in_flight =
        fmin(step.n_stages, floor((plan->drafter.max_drafts + 1.0) / n_rows));
    const double drafting_s = n_rows * guess_s;
    /* The drafter takes turns with the stage whose cores it shares. */
    const double shared_s = plan->drafter.is_nextn ? step.last_s : step.masters_s;
    const double stages_s = fmax(step.period_s, step.latency_s / n_in_flight);
    const double period_s = fmax(stages_s, drafting_s + shared_s);
    const double n_further_steps = 1 / (1 - pow(hits, n_rows)) - 1;
    const double first_s = (n_rows - 1) * guess_s;
    const double seconds = first_s + n_further_steps * period_s + step.latency_s;
    struct rate rate = {.tokens_per_s = 1 / (1 - hits) / seconds,
                        .link_share = fmin(step.link_s / period_s, 1),
                        .bottleneck = step.of_latency};
    const double drafters_s = first_s + (period_s > stages_s ? n_further_steps * drafting_s : 0);
    if (drafters_s > seconds / 2)
        rate.bottleneck =
            (struct bottleneck){.kind = BOTTLENECK_DRAFTER, .share = drafters_s / seconds};
    return rate;
}

/* The scheduler learns how many rows pay, and drafts nothing if none does. */
static struct rate predict_drafted(const struct plan *plan, struct rate plain) {
    static const uint32_t rows[] = {1, 2, 3, 4, 6, 8};
    struct rate best = plain;
    for (size_t i = 0; i < COUNT_OF(rows) && rows[i] <= plan->drafter.max_drafts + 1; i++) {
        const struct rate rate = predict_stretches(plan, rows[i]);
        best = rate.tokens_per_s > best.tokens_per_s ? rate : best;
    }
    return best;
}

struct prediction plan_predict(const struct plan *plan) {
    const struct pacing pacing = plan_pacing(plan);
    struct prediction all = {.prompt = predict_prompt(plan, &pacing, USUAL_PROMPT),
                             .answer = predict_answers(plan, pacing.n_stages, 1),
                             .sequences = predict_answers(plan, pacing.n_stages, USUAL_SEQUENCES)};
    if (plan->drafter.hit_rate > 0)
        all.drafted = predict_drafted(plan, all.answer);
    all.seconds = USUAL_PROMPT / all.prompt.tokens_per_s +
                  USUAL_ANSWER / fmax(all.answer.tokens_per_s, all.drafted.tokens_per_s);
    return all;
}
