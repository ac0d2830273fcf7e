#include "master/scheduler/pooling.h"

static struct row_needs ask(struct request *request, const int32_t *tokens, size_t position) {
    (void)request, (void)tokens, (void)position;
    return (struct row_needs){0};
}

static struct proposal take(struct request *request, const int32_t *tokens,
                            const struct logits *hidden) {
    (void)tokens;
    const struct pooling_request *pooling = (struct pooling_request *)request;
    for (size_t i = 0; i < hidden->count; i++)
        pooling->vector[i] = (request->n_generated ? pooling->vector[i] : 0) +
                             hidden->values[i] / (float)pooling->n_pooled;
    return (struct proposal){.finish = ++request->n_generated == pooling->n_pooled ? FINISH_LENGTH
                                                                                   : FINISH_NONE};
}

struct pooling_request pooling_request_for(const struct model *model, enum pooling pooling,
                                           struct request text, float *vector) {
    const struct pooled_tokens tokens = pooling_tokens(model, pooling, text.n_prompt);
    text.n_prompt = tokens.n_read;
    text.n_trailing = tokens.n_trailing;
    return (struct pooling_request){.request = text, .vector = vector, .n_pooled = tokens.n_pooled};
}

bool pooling_add(struct scheduler *scheduler, struct pooling_request *pooling, struct error *err) {
    static const struct driver driver = {.port = PORT_HIDDEN, .ask = ask, .take = take};
    return scheduler_add(scheduler, &pooling->request, &driver, pooling->n_pooled, err);
}
