#include "master/scheduler/scoring.h"

/* The smallest answer that holds a named logit and the softmax denominator. */
static struct row_needs ask(struct request *request, const int32_t *tokens, size_t position) {
    (void)tokens;
    const struct scoring_request *scoring = (struct scoring_request *)request;
    return (struct row_needs){
        .k = 1, .n_named_ids = 1, .named_ids = &scoring->targets[position - request->first_output]};
}

static struct proposal take(struct request *request, const int32_t *tokens,
                            const struct logits *logits) {
    (void)tokens;
    const struct scoring_request *scoring = (struct scoring_request *)request;
    scoring->scores[request->n_generated++] = logits->named_values[0] - logits->log_denominator;
    return (struct proposal){.finish = request->n_generated == scoring->n_targets ? FINISH_LENGTH
                                                                                  : FINISH_NONE};
}

bool scoring_add(struct scheduler *scheduler, struct scoring_request *scoring, struct error *err) {
    static const struct driver driver = {.port = PORT_LOGITS, .ask = ask, .take = take};
    if (scoring->n_targets > scoring->request.n_prompt)
        return fail(err, "a prompt of %zu tokens cannot score %zu", scoring->request.n_prompt,
                    scoring->n_targets);
    return scheduler_check_tokens(scheduler, scoring->targets, scoring->n_targets, err) &&
           scheduler_add(scheduler, &scoring->request, &driver, scoring->n_targets, err);
}
