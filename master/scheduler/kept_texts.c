/* What a scheduler's caller can ask of its saved state: counts, and to save, erase or name the text
 * of a finished request. */
#include "master/scheduler/scheduler_state.h"

struct saved_counts scheduler_saved_counts(const struct scheduler *scheduler) {
    if (!scheduler->saver)
        return (struct saved_counts){0};
    return (struct saved_counts){.n_restored = saver_n_restored(scheduler->saver),
                                 .store = store_use(scheduler->store)};
}

struct store *scheduler_store(const struct scheduler *scheduler) {
    return scheduler->store;
}

static bool can_save(const struct scheduler *scheduler) {
    return cluster_pipeline(scheduler->cluster) && !*scheduler->failure.message &&
           scheduler_check_file(scheduler, &(struct error){""});
}

/* Whether it is idle, and holds no more than that text, or all of it. */
static bool holds_text(const struct scheduler *scheduler, const struct sequence *sequence,
                       const struct kept_text *text) {
    const size_t n_tokens = min_size(sequence->n_sent, text->n_tokens);
    return !sequence->request && n_tokens > 0 &&
           cache_keys_match(sequence->key, sequences_key(&scheduler->sequences, text->cache_owner,
                                                         text->n_tokens)) &&
           tokens_in_common(sequence_tokens(sequence), text->tokens, n_tokens) == n_tokens;
}

bool scheduler_save_text(struct scheduler *scheduler, const struct kept_text *text) {
    struct sequence *best = NULL;
    for (size_t i = 0; i < scheduler->sequences.count; i++) {
        struct sequence *sequence = &scheduler->sequences.all[i];
        if (holds_text(scheduler, sequence, text) &&
            (!best || (best->n_sent != text->n_tokens &&
                       (sequence->n_sent == text->n_tokens || sequence->n_sent > best->n_sent))))
            best = sequence;
    }
    return !best || !can_save(scheduler) || saver_hurry(scheduler->saver, best);
}

static void erase_text(struct scheduler *scheduler, const struct kept_text *text) {
    struct sequences *sequences = &scheduler->sequences;
    for (size_t i = 0; i < sequences->count; i++)
        if (holds_text(scheduler, &sequences->all[i], text))
            sequences_rewind(sequences, &sequences->all[i], 0);
    saver_erase(scheduler->saver, sequences_key(sequences, text->cache_owner, text->n_tokens),
                text->tokens, text->n_tokens);
}

/* For LongRoPE, the start of a long text has other state from when it was short. */
void scheduler_erase_text(struct scheduler *scheduler, const struct kept_text *text) {
    struct kept_text start = *text;
    start.n_tokens = scheduler->sequences.model->longest_short_sequence;
    erase_text(scheduler, text);
    if (start.n_tokens < text->n_tokens)
        erase_text(scheduler, &start);
}

bool scheduler_name_text(struct scheduler *scheduler, size_t cache_owner, size_t n_tokens,
                         struct saved_form *form, struct saved_text *text) {
    return saver_start_text(
        scheduler->saver, sequences_key(&scheduler->sequences, cache_owner, n_tokens), form, text);
}
