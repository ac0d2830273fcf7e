#include "master/scheduler/generation.h"

#include "kernels/numbers.h"

static struct row_needs ask(struct request *request, const int32_t *tokens, size_t position) {
    const struct generation_request *generation = (struct generation_request *)request;
    const struct sampler_needs needs = sampler_prepare(generation->sampler, tokens, position + 1);
    if (generation->wants_logits || needs.k > STEP_MAX_TOP_K ||
        needs.n_named_ids > STEP_MAX_NAMED_IDS)
        return (struct row_needs){0};
    return (struct row_needs){.k = (uint32_t)max_size(needs.k, generation->n_likeliest),
                              .n_named_ids = (uint32_t)needs.n_named_ids,
                              .named_ids = needs.named_ids};
}

static enum finish report(const struct generation_request *generation, int32_t token,
                          const struct logits *logits) {
    if (generation->odds)
        odds_find(logits, token, generation->n_likeliest, generation->odds);
    if (generation->on_token &&
        !generation->on_token(generation->context, token,
                              generation->wants_logits ? logits->values : NULL))
        return FINISH_STOPPED;
    return generation->request.n_generated >= generation->max_tokens ? FINISH_LENGTH : FINISH_NONE;
}

static struct proposal take(struct request *request, const struct logits *logits) {
    struct generation_request *generation = (struct generation_request *)request;
    const int32_t token = logits->ids ? sampler_pick_from_top(generation->sampler, logits->ids,
                                                              logits->values, logits->named_values)
                                      : sampler_pick(generation->sampler, logits->values);
    if (token == PICK_NEEDS_ALL)
        return (struct proposal){.repeats_row = true};
    if (token == PICK_NONE)
        return (struct proposal){.finish = FINISH_STUCK};
    generation->latest_token = token;
    request->n_generated++;
    return (struct proposal){.finish = report(generation, token, logits),
                             .tokens = &generation->latest_token,
                             .n_tokens = 1};
}

bool generation_add(struct scheduler *scheduler, struct generation_request *generation,
                    struct error *err) {
    static const struct driver driver = {
        .port = PORT_LOGITS, .extends_prompt = true, .ask = ask, .take = take};
    return scheduler_add(scheduler, &generation->request, &driver, 1, err);
}
