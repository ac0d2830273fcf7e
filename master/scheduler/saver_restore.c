/* Which sequence is restored from the store, and the way of its records to the nodes. */
#include <assert.h>
#include <stdlib.h>

#include "master/scheduler/saver_state.h"
#include "master/scheduler/sharing.h"

static const double batch_s = 0.15;

/* An errand that does nothing, and so tells when the steps before it are over on every node. */
struct fence {
    struct errand errand;
    bool has_passed, is_dropped;
};

static bool pass_node(struct errand *errand, struct node *node, struct error *err) {
    (void)errand, (void)node, (void)err;
    return true;
}

static void end_fence(struct errand *errand) {
    struct fence *fence = (struct fence *)errand;
    fence->has_passed = true;
    if (fence->is_dropped)
        free(fence);
}

void saver_drop_restoration(struct saver *saver) {
    struct restoration *r = &saver->restoration;
    if (r->fence && r->fence->has_passed)
        free(r->fence);
    else if (r->fence)
        r->fence->is_dropped = true;
    record_release(r->shipment.record);
    buffer_free(&r->plan.records);
    *r = (struct restoration){0};
}

/* A request that computes all of its prompt itself takes back only what it has computed. */
static size_t most_restorable(const struct request *request) {
    return min_size(request_next_output(request),
                    request->ignores_cache ? request->n_computed : SIZE_MAX);
}

/* Sets the sequence that has the most of its full pages, and how far it gets without the store. */
static void look_on_nodes(const struct saver *saver, struct restoration *r,
                          const struct sequence **donor) {
    const struct sequences *sequences = saver->sequences;
    r->n_before = r->sequence->n_sent;
    r->n_pages_at_hand = r->sequence->n_sent / PAGE_TOKENS;
    *donor = r->sequence;
    for (const struct sequence *other = sequences->all; other < sequences->all + sequences->count;
         other++) {
        const size_t n_pages = sharing_n_common(r->sequence, other) / PAGE_TOKENS;
        r->n_before = max_size(r->n_before, sharing_reach(sequences, r->sequence, other));
        if (n_pages > r->n_pages_at_hand) {
            r->n_pages_at_hand = n_pages;
            *donor = other;
        }
    }
}

static double seconds_of(const struct saver *saver, const struct resumption *plan) {
    const struct found_record *records = BUFFER_ITEMS(&plan->records, struct found_record);
    double seconds = plan->read_seconds;
    for (size_t i = 0; i < BUFFER_COUNT(&plan->records, struct found_record); i++)
        seconds += transfers_seconds(saver->transfers, records[i].key.kind, true);
    return seconds;
}

/* False if the store has nothing that is worth it. Otherwise the caller frees the plan's records.
 */
static bool look_up(const struct saver *saver, struct restoration *r,
                    const struct sequence **donor) {
    const struct sequence *sequence = r->sequence;
    const size_t most = most_restorable(sequence->request);
    if (!sequence->request->driver->extends_prompt || sequence->tokens.failed ||
        sequence->awaited_step || most < sequence->n_sent + WORTH_SHARING)
        return false;
    struct saved_text *text = &saver_tracked(saver, sequence)->text;
    look_on_nodes(saver, r, donor);
    r->plan = saved_text_resume(text, saver->settings.store, r->n_pages_at_hand,
                                r->n_before + WORTH_SHARING - 1, most);
    r->n_pages_at_hand = min_size(r->n_pages_at_hand, r->plan.position / PAGE_TOKENS);
    if (r->plan.position &&
        saver_is_faster(saver, seconds_of(saver, &r->plan), r->plan.position - r->n_before))
        return true;
    buffer_free(&r->plan.records);
    return false;
}

/* Ends it at a position that it has all state for. */
static void finish(struct saver *saver, size_t position) {
    const struct restoration r = saver->restoration;
    struct sequence *sequence = r.sequence;
    struct tracked *tracked = saver_tracked(saver, sequence);
    saver_drop_restoration(saver);
    sequences_end_restoring(saver->sequences, sequence, position);
    saver_catch_up(saver, sequence);
    /* What it has computed before does not turn into cached tokens. */
    if (sequence->request->n_computed > 0 || sequence->request->n_generated > 0)
        sequence->request->n_reused = min_size(r.n_reused_before, position);
    saver->n_restored += position - min_size(position, r.n_before);
    tracked->checkpoint = position;
    saved_text_freshen(&tracked->text, saver->settings.store, position);
}

/* Pages alone are of use as far as they have got. It looks for the rest again. */
static void break_off(struct saver *saver) {
    const struct restoration *r = &saver->restoration;
    const bool is_only_paged =
        !saver->form.bytes[STATE_RING] && !saver->form.bytes[STATE_RECURRENT];
    const size_t n_pages =
        min_size(r->n_pages_at_hand + r->n_records_sent, r->plan.position / PAGE_TOKENS);
    struct tracked *tracked = saver_tracked(saver, r->sequence);
    finish(saver, is_only_paged ? n_pages * PAGE_TOKENS : 0);
    tracked->lookup = LOOKUP_DUE;
}

static void begin(struct saver *saver, struct restoration *r, const struct sequence *donor) {
    r->n_reused_before = r->sequence->request->n_reused;
    sequences_start_restoring(saver->sequences, r->sequence, donor, r->n_pages_at_hand);
    saver_catch_up(saver, r->sequence);
    saver_tracked(saver, r->sequence)->lookup = LOOKUP_DONE;
    saver->restoration = *r;
}

/* A sequence that waits for pages must not hold up an older one, whose pages those may be. */
static void choose(struct saver *saver) {
    for (size_t i = 0; i < BUFFER_COUNT(saver->running, void *); i++) {
        struct restoration next = {.sequence = BUFFER_ITEMS(saver->running, void *)[i]};
        const struct restoration *r = &saver->restoration;
        struct tracked *tracked = saver_tracked(saver, next.sequence);
        const struct sequence *donor;
        if (tracked->lookup == LOOKUP_DONE || (tracked->lookup == LOOKUP_QUEUED && r->sequence))
            continue;
        tracked->lookup = look_up(saver, &next, &donor) ? LOOKUP_QUEUED : LOOKUP_DONE;
        if (tracked->lookup == LOOKUP_QUEUED && !r->sequence) {
            begin(saver, &next, donor);
            continue;
        }
        buffer_free(&next.plan.records);
        if (tracked->lookup == LOOKUP_QUEUED && !r->fence &&
            next.sequence->turn < r->sequence->turn) {
            break_off(saver);
            i--;
        }
    }
}

static bool take_blocks(struct saver *saver, struct error *err) {
    struct restoration *r = &saver->restoration;
    if (r->sequence->pages.failed)
        return fail_no_memory(err);
    if (!sequences_reserve(saver->sequences, r->sequence))
        return true;
    for (size_t i = 0; i < saver->sequences->count; i++) /* some may have given way */
        saver_catch_up(saver, &saver->sequences->all[i]);
    assert(r->sequence);
    r->fence = malloc(sizeof *r->fence);
    if (!r->fence)
        return fail_no_memory(err);
    *r->fence = (struct fence){.errand = {.run = pass_node, .end = end_fence}};
    return pipeline_send_errand(cluster_pipeline(saver->cluster), &r->fence->errand, err);
}

/* False if the record has gone, or is damaged. The store then no longer has it. */
static bool open_shipment(struct saver *saver) {
    struct restoration *r = &saver->restoration;
    struct shipment *shipment = &r->shipment;
    if (shipment->record)
        return true;
    *shipment = (struct shipment){
        .found = BUFFER_ITEMS(&r->plan.records, struct found_record)[r->n_records_sent]};
    const struct record_key key = shipment->found.key;
    const bool has_block =
        sequences_find_block(saver->sequences, r->sequence, key.kind,
                             key.kind == STATE_RECURRENT ? 0 : key.end, &shipment->block);
    assert(has_block);
    (void)has_block;
    shipment->record = store_get(saver->settings.store, &shipment->found.name);
    if (shipment->record && shipment->record->size >= saver->form.bytes[key.kind]) {
        store_freshen(saver->settings.store, &shipment->found.name);
        return true;
    }
    store_erase(saver->settings.store, &shipment->found.name);
    return false;
}

static void release_all(struct buffer *records) {
    for (size_t i = 0; i < BUFFER_COUNT(records, struct record *); i++)
        record_release(BUFFER_ITEMS(records, struct record *)[i]);
    buffer_free(records);
}

/* Later steps follow the last batch to the nodes, so the sequence need not wait for it. */
static bool send_batch(struct saver *saver, struct error *err) {
    struct restoration *r = &saver->restoration;
    const size_t n_records = BUFFER_COUNT(&r->plan.records, struct found_record);
    struct cargo cargo = {.max_seconds = batch_s, .is_import = true};
    struct buffer sent = {0};
    bool is_sound = true;
    while (r->n_records_sent < n_records && cargo_has_room(&cargo) &&
           (is_sound = open_shipment(saver)) && cargo_add(&cargo, saver, &r->shipment)) {
        BUFFER_PUSH(&sent, struct record *, r->shipment.record);
        if (sent.failed)
            break;
        r->shipment.record = NULL;
        r->n_records_sent++;
    }
    const bool ok = saver_send(saver, &cargo, &(struct buffer){.failed = sent.failed}, err);
    release_all(&sent);
    if (ok && !is_sound)
        break_off(saver);
    else if (ok && r->n_records_sent == n_records)
        finish(saver, r->plan.position);
    return ok;
}

/* A chunk of another prompt would hold each batch up for far longer than the whole should take. */
static void hold_sequences(struct saver *saver, bool may_restore) {
    for (size_t i = 0; i < BUFFER_COUNT(saver->running, void *); i++) {
        struct sequence *sequence = BUFFER_ITEMS(saver->running, void *)[i];
        assert(sequence);
        sequence->is_held =
            sequence == saver->restoration.sequence ||
            (may_restore && saver_tracked(saver, sequence)->lookup == LOOKUP_QUEUED) ||
            (saver->restoration.fence && sequence_is_in_prompt(sequence));
    }
}

/* A copy that waits for the next step may read or write a block that is free by now. So no block is
 * taken until a step has started, and the sequences go on as if there were no store. */
bool saver_restore(struct saver *saver, enum saver_pace pace, struct error *err) {
    const struct restoration *r = &saver->restoration;
    const bool may_restore = pace != SAVE_ALL && saver->sequences->copies.size == 0;
    if (r->sequence && !may_restore && (!r->fence || pace == SAVE_ALL))
        break_off(saver);
    bool ok = true;
    for (bool goes_on = true; goes_on;) {
        if (may_restore)
            choose(saver);
        ok = !r->sequence || r->fence || take_blocks(saver, err);
        goes_on = ok && r->fence && r->fence->has_passed && saver_n_batches(saver) < MAX_BATCHES &&
                  (ok = send_batch(saver, err));
    }
    hold_sequences(saver, may_restore);
    return ok;
}
