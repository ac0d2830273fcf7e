#include "master/scheduler/outputs.h"

#include "engine/base/clock.h"

enum finish output_take_token(struct sequences *sequences, struct sequence *sequence,
                              const struct logits *logits) {
    struct request *request = sequence->request;
    const int32_t token = logits->ids ? sampler_pick_from_top(request->sampler, logits->ids,
                                                              logits->values, logits->named_values)
                                      : sampler_pick(request->sampler, logits->values);
    sequence->awaited_step = 0;
    if (token == PICK_NEEDS_ALL) /* so its last token goes round once more */
        sequences_cut(sequences, sequence,
                      min_size(sequence->n_sent, sequence_length(sequence) - 1));
    if (token < 0)
        return token == PICK_NONE ? FINISH_STUCK : FINISH_NONE;
    sequences_append(sequences, sequence, token);
    if (request->n_generated++ == 0)
        request->first_token_at = clock_seconds();
    if (request->odds)
        odds_find(logits, token, request->n_likeliest, request->odds);
    if (request->on_token &&
        !request->on_token(request, token, request->wants_logits ? logits->values : NULL))
        return FINISH_STOPPED;
    return request->n_generated >= request->max_tokens ? FINISH_LENGTH : FINISH_NONE;
}

enum finish output_take_score(struct request *request, size_t position,
                              const struct logits *logits) {
    request->scores[position - request_first_output(request)] =
        logits->named_values[0] - logits->log_denominator;
    return position + 1 == request->n_prompt ? FINISH_LENGTH : FINISH_NONE;
}

/* A position comes twice if its page was taken away while its step was under way. */
enum finish output_take_hidden(struct request *request, size_t position, const float *state,
                               size_t width) {
    if (position != request_next_output(request))
        return FINISH_NONE;
    for (size_t i = 0; i < width; i++)
        request->pooled[i] =
            (request->n_generated ? request->pooled[i] : 0) + state[i] / (float)request->n_pooled;
    return ++request->n_generated == request->n_pooled ? FINISH_LENGTH : FINISH_NONE;
}
