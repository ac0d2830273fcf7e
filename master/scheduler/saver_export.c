/* What is copied to the store, and when. */
#include <math.h>

#include "engine/base/clock.h"
#include "master/cluster/transfers/page_tail.h"
#include "master/cluster/transfers/soundness.h"
#include "master/scheduler/saver_state.h"

/* Of the links' time, while somebody reads an answer and while there are only prompts. An export
 * travels while the nodes compute, so it costs far less than that. */
static const double answer_share = 0.02, prompt_share = 0.08, most_credit_s = 2;
/* For which one batch may hold up a token or a new request, and a chunk of a prompt. */
static const double short_batch_s = 0.03, long_batch_s = 0.15;
/* A snapshot is large, so one is saved only when the text has grown by this part since the last. */
enum { SNAPSHOT_GAP_PARTS = 32 };

struct exporting {
    struct saver *saver;
    enum saver_pace pace;
    uint64_t capacity_bytes;
    struct buffer exports; /* of the batch at hand */
};

static bool has_export(const struct buffer *exports, const struct hash *name) {
    for (size_t i = 0; i < BUFFER_COUNT(exports, struct shipment); i++) {
        const struct shipment *export = BUFFER_ITEMS(exports, struct shipment) + i;
        if (export->n_sent == export->record->size &&
            memcmp(&export->found.name, name, sizeof *name) == 0)
            return true;
    }
    return false;
}

static bool is_on_its_way(const struct exporting *e, struct tracked *tracked,
                          struct record_key key) {
    const struct hash name = saved_text_name(&tracked->text, key);
    for (const struct saver_batch *batch = e->saver->batches;
         batch < e->saver->batches + MAX_BATCHES; batch++)
        if (!batch->is_spoilt && has_export(&batch->exports, &name))
            return true;
    return has_export(&e->exports, &name);
}

/* A whole page must not stand in for a part of it, since a later text may part within it. */
static bool is_saved(const struct exporting *e, struct tracked *tracked, struct record_key key) {
    struct saved_text *text = &tracked->text;
    const size_t n_tokens = text->n_tokens;
    text->n_tokens = key.end;
    const bool is_stored =
        saved_text_find(text, e->saver->settings.store, key, &(struct hash){0}, &(double){0});
    text->n_tokens = n_tokens;
    return is_stored || is_on_its_way(e, tracked, key);
}

static bool is_at_mark(const struct saver *saver, const struct sequence *sequence,
                       size_t position) {
    for (enum mark mark = 0; mark < N_MARKS; mark++)
        if (position == (saver->form.bytes[STATE_RECURRENT]
                             ? sequence->marks[mark]
                             : sequence->marks[mark] - sequence->marks[mark] % PAGE_TOKENS))
            return true;
    return false;
}

/* The first that lies past the latest checkpoint, or 0. A ring goes back to a page's end, so that
 * it needs no part of a page. Pages alone need no checkpoint there at all. */
static size_t next_marked(const struct saver *saver, const struct sequence *sequence) {
    const struct tracked *tracked = saver_tracked(saver, sequence);
    const bool is_recurrent = saver->form.bytes[STATE_RECURRENT] > 0;
    size_t next = 0;
    for (enum mark mark = 0; (is_recurrent || saver->form.bytes[STATE_RING]) && mark < N_MARKS;
         mark++) {
        const size_t position =
            sequence->marks[mark] - (is_recurrent ? 0 : sequence->marks[mark] % PAGE_TOKENS);
        if (position > tracked->checkpoint && position <= tracked->n_settled &&
            (!next || position < next))
            next = position;
    }
    return next;
}

/* 0 if none is due. */
static size_t choose_checkpoint(const struct exporting *e, const struct sequence *sequence) {
    const struct saver *saver = e->saver;
    const struct tracked *tracked = saver_tracked(saver, sequence);
    const size_t marked = next_marked(saver, sequence);
    if (marked)
        return marked;
    size_t position = sequences_resume_point(saver->sequences, sequence, tracked->n_settled),
           gap = 1;
    const bool is_exact = e->pace == SAVE_ALL || tracked->is_hurried;
    if (!is_exact && sequence->request)
        position = sequences_lasting_point(saver->sequences, sequence, position);
    if (!is_exact && saver->form.bytes[STATE_RECURRENT])
        gap = max_size(PAGE_TOKENS, position / SNAPSHOT_GAP_PARTS);
    return position >= tracked->checkpoint + gap ? position : 0;
}

static bool is_in_marked_window(const struct saver *saver, const struct sequence *sequence,
                                size_t page) {
    for (enum mark mark = 0; mark < N_MARKS; mark++) {
        const size_t position = sequence->marks[mark], page_end = position - position % PAGE_TOKENS;
        if (page * PAGE_TOKENS < position &&
            page >= saved_form_first_in_window(&saver->form, page_end))
            return true;
    }
    return false;
}

/* Otherwise one long answer's checkpoints would push all other conversations out of the store. */
static void demote_passing(struct saver *saver, const struct sequence *sequence) {
    struct tracked *tracked = saver_tracked(saver, sequence);
    const size_t first_kept = saved_form_first_in_window(&saver->form, tracked->target);
    struct record_key key;
    for (size_t i = 0;
         tracked->passing && saved_form_checkpoint(&saver->form, tracked->passing, i, &key); i++) {
        const bool is_full_page = key.kind == STATE_RING && key.end % PAGE_TOKENS == 0;
        const size_t page = record_key_page(key);
        const struct hash name = saved_text_name(&tracked->text, key);
        if (!is_full_page || (page < first_kept && !is_in_marked_window(saver, sequence, page)))
            store_demote(saver->settings.store, &name);
    }
}

static void finish_checkpoint(struct saver *saver, const struct sequence *sequence) {
    struct tracked *tracked = saver_tracked(saver, sequence);
    if (tracked->passing < tracked->target) {
        demote_passing(saver, sequence);
        tracked->passing = is_at_mark(saver, sequence, tracked->target) ? 0 : tracked->target;
    }
}

/* Sets the first record that the target lacks. False if it is whole, or cannot or should not be.
 * It never goes back to a record, or a store that keeps none would have it export for ever. */
static bool next_of_checkpoint(const struct exporting *e, const struct sequence *sequence,
                               struct record_key *next) {
    struct saver *saver = e->saver;
    struct tracked *tracked = saver_tracked(saver, sequence);
    struct record_key key;
    size_t n_missing = 0, bytes = tracked->target / PAGE_TOKENS * saver->form.bytes[STATE_PAGED];
    double seconds = 0;
    for (size_t i = 0; saved_form_checkpoint(&saver->form, tracked->target, i, &key); i++) {
        seconds += transfers_seconds(saver->transfers, key.kind, true);
        bytes += saver->form.bytes[key.kind];
        if (i < tracked->n_target_done)
            continue;
        if (is_saved(e, tracked, key)) {
            tracked->n_target_done += n_missing == 0;
            continue;
        }
        if (!sequences_find_block(saver->sequences, sequence, key.kind, key.end, &(uint32_t){0}))
            return false;
        if (n_missing++ == 0)
            *next = key;
    }
    if (n_missing == 0)
        finish_checkpoint(saver, sequence);
    return n_missing > 0 && bytes <= e->capacity_bytes &&
           (tracked->is_hurried || saver_is_faster(saver, seconds, tracked->target));
}

/* An embedded text hardly ever goes on, and neither does one that its conversation has left. */
static bool is_worth_saving(const struct saver *saver, const struct sequence *sequence) {
    const double page_s = transfers_seconds(saver->transfers, STATE_PAGED, true);
    return saver_tracked(saver, sequence)->is_hurried ||
           ((sequence->request ? sequence->request->driver->extends_prompt : sequence->turn > 0) &&
            saver_is_faster(saver, page_s, PAGE_TOKENS));
}

static bool next_wanted(const struct exporting *e, const struct sequence *sequence,
                        struct record_key *key) {
    struct tracked *tracked = saver_tracked(e->saver, sequence);
    const size_t page_bytes = e->saver->form.bytes[STATE_PAGED];
    if (tracked->n_settled == 0 || !is_worth_saving(e->saver, sequence))
        return false;
    for (; page_bytes && tracked->n_pages_done < tracked->n_settled / PAGE_TOKENS;
         tracked->n_pages_done++) {
        *key = (struct record_key){.kind = STATE_PAGED,
                                   .end = (tracked->n_pages_done + 1) * PAGE_TOKENS};
        if ((tracked->n_pages_done + 1) * page_bytes > e->capacity_bytes)
            return false;
        if (!is_saved(e, tracked, *key))
            return true;
    }
    if (!tracked->target)
        tracked->n_target_done = 0;
    while (tracked->target || (tracked->target = choose_checkpoint(e, sequence))) {
        if (next_of_checkpoint(e, sequence, key))
            return true;
        tracked->checkpoint = tracked->target;
        tracked->target = tracked->n_target_done = 0;
    }
    return false;
}

/* Those that somebody waits for come first, and then running ones. NULL if none wants anything. */
static const struct sequence *choose_sequence(const struct exporting *e, struct record_key *key) {
    const struct sequences *sequences = e->saver->sequences;
    for (int rank = 0; rank < 3; rank++)
        for (const struct sequence *s = sequences->all; s < sequences->all + sequences->count; s++)
            if (rank == (saver_tracked(e->saver, s)->is_hurried ? 0
                         : s->request                           ? 1
                                                                : 2) &&
                next_wanted(e, s, key))
                return s;
    return NULL;
}

static void drop_export(struct saver *saver) {
    record_release(saver->export.record);
    saver->export = (struct shipment){0};
}

static bool is_still_there(const struct saver *saver, const struct shipment *export) {
    struct tracked *tracked = &saver->tracked[export->sequence];
    const struct record_key key = export->found.key;
    uint32_t block;
    if (key.end > tracked->n_settled ||
        !sequences_find_block(saver->sequences, &saver->sequences->all[export->sequence], key.kind,
                              key.end, &block))
        return false;
    const struct hash name = saved_text_name(&tracked->text, key);
    return block == export->block && memcmp(&name, &export->found.name, sizeof name) == 0;
}

/* Leaves the next record in `saver->export`. False if there is none, or no memory for it. */
static bool open_export(const struct exporting *e) {
    struct saver *saver = e->saver;
    struct shipment *export = &saver->export;
    if (export->record && is_still_there(saver, export))
        return true;
    drop_export(saver);
    struct record_key key;
    const struct sequence *sequence = choose_sequence(e, &key);
    if (!sequence ||
        !sequences_find_block(saver->sequences, sequence, key.kind, key.end, &export->block))
        return false;
    export->found = (struct found_record){
        .key = key, .name = saved_text_name(&saver_tracked(saver, sequence)->text, key)};
    export->sequence = sequence_id(saver->sequences, sequence);
    export->record = record_allocate(saver_record_bytes(saver, key.kind));
    return export->record;
}

static bool send_batch(struct exporting *e, double max_seconds, struct error *err) {
    struct saver *saver = e->saver;
    struct cargo cargo = {.max_seconds = max_seconds};
    e->exports = (struct buffer){0};
    do {
        const bool is_whole = cargo_add(&cargo, saver, &saver->export);
        buffer_append(&e->exports, &saver->export, sizeof saver->export);
        if (!e->exports.failed)
            record_hold(saver->export.record);
        if (!is_whole)
            break;
        drop_export(saver);
    } while (!e->exports.failed && cargo_has_room(&cargo) && open_export(e));
    saver->credit_seconds -= cargo.seconds;
    const bool ok = saver_send(saver, &cargo, &e->exports, err);
    e->exports = (struct buffer){0};
    return ok;
}

static bool has_reader(const struct saver *saver) {
    for (size_t i = 0; i < BUFFER_COUNT(saver->running, void *); i++)
        if (!sequence_is_in_prompt(BUFFER_ITEMS(saver->running, void *)[i]))
            return true;
    return false;
}

/* Credit is earned only while requests run, so that a short one does not pay for a burst. */
static void earn_credit(struct saver *saver, bool is_busy, double share) {
    const double now = clock_seconds(),
                 elapsed = saver->credited_at > 0 ? now - saver->credited_at : 0;
    saver->credit_seconds =
        is_busy ? fmin(saver->credit_seconds + share * elapsed, most_credit_s) : 0;
    saver->credited_at = is_busy ? now : 0;
}

bool saver_lift_limit(struct saver *saver, bool is_wanted) {
    saver->has_no_limit = is_wanted;
    return !saver->has_backlog;
}

bool saver_export(struct saver *saver, enum saver_pace pace, struct error *err) {
    const bool is_busy = saver->running->size > 0 && pace != SAVE_ALL;
    const bool is_read = is_busy && !saver->has_no_limit && has_reader(saver);
    earn_credit(saver, is_busy, is_read ? answer_share : prompt_share);
    const struct store_use use = store_use(saver->settings.store);
    struct exporting e = {.saver = saver, .pace = pace, .capacity_bytes = use.capacity_bytes};
    const double batch_s = pace == SAVE_ALL || (is_busy && !is_read) ? long_batch_s : short_batch_s;
    while ((saver->has_backlog = open_export(&e))) {
        const bool is_free = !is_busy || saver->settings.ignores_cost || saver->has_no_limit ||
                             saver->tracked[saver->export.sequence].is_hurried;
        if (use.is_backed_up || saver->restoration.fence ||
            saver_n_batches(saver) >= (is_read ? 1 : MAX_BATCHES) ||
            (!is_free && saver->credit_seconds <= 0))
            break;
        if (!send_batch(&e, is_free ? batch_s : fmin(batch_s, saver->credit_seconds), err))
            return false;
    }
    return true;
}

void saver_store_batch(struct saver *saver, const struct saver_batch *batch) {
    const struct shipment *exports = BUFFER_ITEMS(&batch->exports, struct shipment);
    const size_t count = BUFFER_COUNT(&batch->exports, struct shipment);
    for (size_t i = 0; i < count; i++) {
        struct tracked *tracked = &saver->tracked[exports[i].sequence];
        const struct record_layout *layout =
            &transfers_records(saver->transfers)->kinds[exports[i].found.key.kind];
        const struct record_key key = exports[i].found.key;
        const bool is_whole = exports[i].n_sent == exports[i].record->size;
        if (is_whole && key.kind != STATE_RECURRENT && key.end % PAGE_TOKENS != 0)
            record_clear_tail(layout, exports[i].record->bytes, key.end % PAGE_TOKENS);
        if (is_whole && record_is_sound(layout, exports[i].record->bytes))
            store_put(saver->settings.store, &exports[i].found.name, exports[i].record);
        if (i + 1 == count || exports[i + 1].sequence != exports[i].sequence)
            saved_text_freshen(&tracked->text, saver->settings.store, tracked->n_settled);
    }
}

static void look_again(struct tracked *tracked) {
    tracked->n_pages_done = tracked->target = tracked->checkpoint = 0;
}

void saver_spoil_exports(struct saver *saver) {
    for (uint64_t i = saver->n_batches_done; i < saver->n_batches_started; i++)
        saver->batches[i % MAX_BATCHES].is_spoilt = true;
    drop_export(saver);
    for (size_t i = 0; i < saver->sequences->count; i++)
        look_again(&saver->tracked[i]);
}

static bool is_shipping(const struct saver *saver, uint32_t sequence) {
    for (const struct saver_batch *batch = saver->batches; batch < saver->batches + MAX_BATCHES;
         batch++)
        for (size_t i = 0; i < BUFFER_COUNT(&batch->exports, struct shipment); i++)
            if (BUFFER_ITEMS(&batch->exports, struct shipment)[i].sequence == sequence)
                return true;
    return false;
}

bool saver_hurry(struct saver *saver, struct sequence *sequence) {
    if (!saver->transfers)
        return true;
    struct tracked *tracked = saver_tracked(saver, sequence);
    saver_catch_up(saver, sequence);
    if (!tracked->is_hurried) {
        look_again(tracked);
        drop_export(saver); /* which would go first, and at its own pace */
    }
    tracked->is_hurried = true;
    const struct exporting e = {.saver = saver,
                                .capacity_bytes = store_use(saver->settings.store).capacity_bytes};
    const bool is_settled =
        tracked->n_settled == sequence->n_sent || saver->sequences->copies.size > 0;
    const bool is_done = is_settled && !next_wanted(&e, sequence, &(struct record_key){0}) &&
                         !is_shipping(saver, sequence_id(saver->sequences, sequence));
    tracked->is_hurried = !is_done;
    return is_done;
}
