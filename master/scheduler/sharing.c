#include "master/scheduler/sharing.h"

/* How many of the other's first `most` tokens the sequence could do without computing. */
static size_t n_useful(const struct sequence *sequence, const struct sequence *other, size_t most) {
    most =
        min_size(min_size(most, sequence_n_known(other)), request_next_output(sequence->request));
    if (other == sequence || most <= sequence->n_sent || sequence->request->ignores_cache ||
        !cache_keys_match(sequence->key, other->key))
        return 0;
    return tokens_in_common(sequence_tokens(sequence), sequence_tokens(other), most);
}

size_t sharing_n_common(const struct sequence *sequence, const struct sequence *donor) {
    return n_useful(sequence, donor, donor->n_sent);
}

size_t sharing_reach(const struct sequences *sequences, const struct sequence *sequence,
                     const struct sequence *donor) {
    return sequences_resume_point(sequences, donor, sharing_n_common(sequence, donor));
}

void sharing_skip_ahead(struct sequences *sequences, struct sequence *sequence) {
    const struct sequence *donor = NULL;
    size_t n_tokens = sequence->n_sent;
    for (const struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++) {
        const size_t n = sharing_reach(sequences, sequence, other);
        if (n > n_tokens) {
            n_tokens = n;
            donor = other;
        }
    }
    if (donor)
        sequences_fork(sequences, sequence, donor, n_tokens);
}

bool sharing_should_wait(const struct sequences *sequences, const struct sequence *sequence) {
    for (const struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++)
        if (other->is_ready && other->turn < sequence->turn &&
            n_useful(sequence, other, sequence_length(other)) >=
                max_size(sequence->n_sent, other->n_sent) + WORTH_SHARING)
            return true;
    return false;
}

size_t sharing_next_parting(const struct sequences *sequences, const struct sequence *sequence,
                            size_t least) {
    size_t first = sequence->n_inherited >= least ? sequence->n_inherited : SIZE_MAX;
    for (const struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++) {
        const size_t n =
            n_useful(sequence, other,
                     other->request ? other->request->first_output : sequence_length(other));
        if (n >= least)
            first = min_size(first, n);
    }
    return first;
}
