#include "master/scheduler/generation.h"

#include <string.h>

#include "kernels/numbers.h"

static struct row_needs ask(struct request *request, const int32_t *tokens, size_t position) {
    struct generation_request *generation = (struct generation_request *)request;
    const size_t n_drafted = position - request_next_output(request);
    const struct sampler_needs needs =
        n_drafted ? sampler_foresee(generation->sampler, tokens, position + 1, n_drafted)
                  : sampler_prepare(generation->sampler, tokens, position + 1);
    generation->is_prepared = n_drafted == 0;
    if (generation->wants_logits || needs.k > STEP_MAX_TOP_K ||
        needs.n_named_ids > STEP_MAX_NAMED_IDS)
        return (struct row_needs){0};
    return (struct row_needs){.k = (uint32_t)max_size(needs.k, generation->n_likeliest),
                              .n_named_ids = (uint32_t)needs.n_named_ids,
                              .named_ids = needs.named_ids};
}

static bool meets(const struct logits *logits, struct row_needs needs) {
    if (!logits->ids)
        return needs.k == 0;
    return logits->count == needs.k && logits->n_named == needs.n_named_ids &&
           (needs.n_named_ids == 0 || memcmp(logits->named_ids, needs.named_ids,
                                             needs.n_named_ids * sizeof *needs.named_ids) == 0);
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

static struct proposal take(struct request *request, const int32_t *tokens,
                            const struct logits *logits) {
    struct generation_request *generation = (struct generation_request *)request;
    if (!generation->is_prepared &&
        !meets(logits, ask(request, tokens, request_next_output(request))))
        return (struct proposal){.repeats_row = true};
    generation->is_prepared = false;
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
    generation->request.draft_limit = generation->refuses_drafts ? 0 : generation->max_tokens;
    return scheduler_add(scheduler, &generation->request, &driver, 1, err);
}
