/* Follows the sequences and the plan, and carries the batches of both directions. */
#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "master/scheduler/saver_state.h"
#include "proto/hashes.h"

enum {
    MAX_PARTS = 256,
    LEAST_TIMED_ROWS = 16,
    TIMED_ROWS = 256 /* that make up half of what is learnt */
};

struct saver *saver_new(const struct saving_settings *settings, struct cluster *cluster,
                        struct sequences *sequences, const struct buffer *running,
                        struct error *err) {
    struct saver *saver = malloc(sizeof *saver);
    if (saver)
        *saver = (struct saver){.settings = *settings,
                                .cluster = cluster,
                                .sequences = sequences,
                                .running = running,
                                .tracked = calloc(sequences->count, sizeof *saver->tracked)};
    if (((saver && saver->tracked) || fail_no_memory(err)) &&
        names_of_model(model_gguf(cluster_model(cluster)), store_folder(settings->store),
                       &saver->model_name, err))
        return saver;
    saver_free(saver);
    return NULL;
}

static void clear_batch(struct saver_batch *batch) {
    for (size_t i = 0; i < BUFFER_COUNT(&batch->exports, struct shipment); i++)
        record_release(BUFFER_ITEMS(&batch->exports, struct shipment)[i].record);
    buffer_free(&batch->exports);
    batch->is_spoilt = false;
}

void saver_restart(struct saver *saver) {
    saver_drop_restoration(saver);
    transfers_free(saver->transfers);
    record_release(saver->export.record);
    for (size_t i = 0; i < MAX_BATCHES; i++)
        clear_batch(&saver->batches[i]);
    for (size_t i = 0; saver->tracked && i < saver->sequences->count; i++) {
        buffer_free(&saver->tracked[i].marks);
        buffer_free(&saver->tracked[i].text.pages);
        saver->tracked[i] = (struct tracked){.lookup = LOOKUP_DUE};
        saver->sequences->all[i].is_held = false;
    }
    *saver = (struct saver){.settings = saver->settings,
                            .cluster = saver->cluster,
                            .sequences = saver->sequences,
                            .running = saver->running,
                            .model_name = saver->model_name,
                            .tracked = saver->tracked,
                            .n_restored = saver->n_restored,
                            .form.is_inexact = saver->form.is_inexact};
}

void saver_free(struct saver *saver) {
    if (!saver)
        return;
    saver_restart(saver);
    free(saver->tracked);
    free(saver);
}

static bool is_exact(const struct cluster *cluster) {
    for (size_t i = 0; i < cluster_n_nodes(cluster); i++) {
        const struct cluster_node *node = cluster_node(cluster, i);
        if (node->share.is_partial || !backend_info_is_cpu(&node->device->hardware))
            return false;
    }
    return true;
}

/* Once a model has had an inexact plan, all that follows may be computed from inexact state. */
static void meet_plan(struct saver *saver) {
    struct error err;
    saver->transfers = cluster_new_transfers(saver->cluster, &err);
    if (!saver->transfers) {
        observer_notice(&saver->settings.user, "going on without saved state: %s", err.message);
        saver->has_given_up = true;
        return;
    }
    const struct records *records = transfers_records(saver->transfers);
    const struct hash parts[] = {saver->model_name,
                                 hash_of(buffer_text(&records->form), records->form.size)};
    saver->form =
        (struct saved_form){.name = hash_of(parts, sizeof parts),
                            .window = saver->sequences->model->window,
                            .n_ring_pages = saver->sequences->limits.n_ring_pages,
                            .is_inexact = saver->form.is_inexact || !is_exact(saver->cluster)};
    for (enum state_kind kind = 0; kind < STATE_KIND_COUNT; kind++)
        saver->form.bytes[kind] = records->kinds[kind].model_bytes;
    const struct forecast *forecast = cluster_forecast(saver->cluster);
    if (forecast->is_measured && forecast->prediction.prompt.tokens_per_s > 0)
        saver->row_seconds = 1 / forecast->prediction.prompt.tokens_per_s;
}

/* A key is known by its hash, since its number changes with the list that a server is given. */
static void start_text(const struct saver *saver, struct cache_key key,
                       const struct saved_form *form, struct saved_text *text) {
    struct hash owner = {0};
    if (key.owner >= 1 && key.owner <= saver->settings.n_owners)
        owner = saver->settings.owners[key.owner - 1];
    else
        memcpy(owner.bytes, &key.owner, sizeof key.owner);
    saved_text_start(text, form, &owner, key.is_long);
}

bool saver_start_text(struct saver *saver, struct cache_key key, struct saved_form *form,
                      struct saved_text *text) {
    if (!saver->transfers && !saver->has_given_up && cluster_pipeline(saver->cluster))
        meet_plan(saver);
    *form = saver->form;
    if (saver->transfers)
        start_text(saver, key, form, text);
    return saver->transfers;
}

static size_t unless_past(size_t position, size_t n_tokens) {
    return position <= n_tokens ? position : 0;
}

static void cut(struct tracked *tracked, size_t n_tokens) {
    struct sent_mark *marks = BUFFER_ITEMS(&tracked->marks, struct sent_mark);
    for (size_t i = 0; i < BUFFER_COUNT(&tracked->marks, struct sent_mark); i++)
        marks[i].n_sent = min_size(marks[i].n_sent, n_tokens);
    saved_text_cut(&tracked->text, n_tokens);
    tracked->n_settled = min_size(tracked->n_settled, n_tokens);
    tracked->n_pages_done = min_size(tracked->n_pages_done, n_tokens / PAGE_TOKENS);
    tracked->checkpoint = unless_past(tracked->checkpoint, n_tokens);
    tracked->target = unless_past(tracked->target, n_tokens);
    tracked->passing = unless_past(tracked->passing, n_tokens);
    tracked->is_hurried = false;
    tracked->lookup = LOOKUP_DUE;
}

void saver_catch_up(struct saver *saver, struct sequence *sequence) {
    struct tracked *tracked = saver_tracked(saver, sequence);
    if (sequence->n_intact != SIZE_MAX) {
        cut(tracked, sequence->n_intact);
        if (saver->restoration.sequence == sequence)
            saver_drop_restoration(saver);
    }
    sequence->n_intact = SIZE_MAX;
    if (!tracked->text.form || !cache_keys_match(tracked->key, sequence->key))
        start_text(saver, tracked->key = sequence->key, &saver->form, &tracked->text);
    tracked->text.tokens = sequence_tokens(sequence);
    tracked->text.n_tokens = sequence_n_known(sequence);
}

/* A copy of a page is on its way only once a step has taken it. */
static void settle(struct saver *saver, const struct sequence *sequence, uint64_t n_started) {
    struct tracked *tracked = saver_tracked(saver, sequence);
    struct buffer *list = &tracked->marks;
    size_t count = BUFFER_COUNT(list, struct sent_mark), n_passed = 0;
    const size_t n_marked = count ? BUFFER_ITEMS(list, struct sent_mark)[count - 1].n_sent : 0;
    if (sequence->n_sent > max_size(n_marked, tracked->n_settled) &&
        saver->sequences->copies.size == 0)
        BUFFER_PUSH(list, struct sent_mark, .n_steps = n_started, .n_sent = sequence->n_sent);
    struct sent_mark *marks = BUFFER_ITEMS(list, struct sent_mark);
    count = BUFFER_COUNT(list, struct sent_mark);
    for (; n_passed < count && marks[n_passed].n_steps <= saver->n_steps_settled; n_passed++)
        tracked->n_settled = max_size(tracked->n_settled,
                                      min_size(marks[n_passed].n_sent, sequence_n_known(sequence)));
    if (n_passed > 0)
        memmove(marks, marks + n_passed, (count - n_passed) * sizeof *marks);
    buffer_truncate(list, (count - n_passed) * sizeof *marks);
    assert(tracked->n_settled <= sequence->n_sent);
}

static void follow_steps(struct saver *saver) {
    const struct pipeline_progress now = pipeline_progress(cluster_pipeline(saver->cluster));
    if (now.n_nextn_finished >= saver->repeating.n_nextn_started) {
        saver->n_steps_settled = now.n_nextn_finished == now.n_nextn_started
                                     ? now.n_finished
                                     : saver->repeating.n_finished;
        saver->repeating = now;
    }
    for (size_t i = 0; i < saver->sequences->count; i++) {
        saver_catch_up(saver, &saver->sequences->all[i]);
        settle(saver, &saver->sequences->all[i], now.n_started);
    }
}

/* The stages of a pipeline work on a prompt at once. */
void saver_take_step(struct saver *saver, const struct finished_step *finished) {
    const double n_rows = finished->step->n_rows;
    if (finished->is_of_nextn || n_rows < LEAST_TIMED_ROWS)
        return;
    const double seconds =
        finished->seconds / n_rows / (double)cluster_pacing(saver->cluster)->n_stages;
    const double weight = saver->row_seconds > 0 ? n_rows / (n_rows + TIMED_ROWS) : 1;
    saver->row_seconds += weight * (seconds - saver->row_seconds);
}

bool saver_is_faster(const struct saver *saver, double seconds, size_t n_rows) {
    return saver->settings.ignores_cost || saver->row_seconds == 0 ||
           seconds < (double)n_rows * saver->row_seconds;
}

bool cargo_has_room(const struct cargo *cargo) {
    return !cargo->parts.failed && BUFFER_COUNT(&cargo->parts, struct record_part) < MAX_PARTS &&
           cargo->bytes < MAX_BATCH_BYTES && cargo->seconds < cargo->max_seconds;
}

/* Where the first piece starts that lies at `offset` or later; or the record's end. */
static size_t piece_start_from(const struct record_layout *layout, size_t offset) {
    const struct record_piece *pieces = BUFFER_ITEMS(&layout->pieces, struct record_piece);
    for (size_t i = 0; i < BUFFER_COUNT(&layout->pieces, struct record_piece); i++)
        if (pieces[i].offset >= offset)
            return pieces[i].offset;
    return layout->bytes;
}

/* A record with another nextn head's part, or none, gives only the model's. */
bool cargo_add(struct cargo *cargo, const struct saver *saver, struct shipment *shipment) {
    assert(cargo_has_room(cargo));
    const enum state_kind kind = shipment->found.key.kind;
    const struct record_layout *layout = &transfers_records(saver->transfers)->kinds[kind];
    const double s_per_byte =
        transfers_seconds(saver->transfers, kind, cargo->is_import) / (double)layout->bytes;
    const double room = fmin((double)(MAX_BATCH_BYTES - cargo->bytes),
                             ceil((cargo->max_seconds - cargo->seconds) / s_per_byte));
    const size_t first = shipment->n_sent;
    shipment->n_sent = piece_start_from(layout, first + (size_t)room);
    BUFFER_PUSH(&cargo->parts, struct record_part, .kind = kind, .block = shipment->block,
                .first = first, .end = first + (size_t)room, .record = shipment->record->bytes,
                .size =
                    shipment->record->size == layout->bytes ? layout->bytes : layout->model_bytes);
    cargo->bytes += shipment->n_sent - first;
    cargo->seconds += s_per_byte * (double)(shipment->n_sent - first);
    return shipment->n_sent == layout->bytes;
}

bool saver_send(struct saver *saver, struct cargo *cargo, struct buffer *exports,
                struct error *err) {
    assert(saver_n_batches(saver) < MAX_BATCHES);
    saver->batches[saver->n_batches_started++ % MAX_BATCHES].exports = *exports;
    const bool ok =
        ((!cargo->parts.failed && !exports->failed) || fail_no_memory(err)) &&
        transfers_start(saver->transfers, BUFFER_ITEMS(&cargo->parts, struct record_part),
                        BUFFER_COUNT(&cargo->parts, struct record_part), cargo->is_import, err);
    buffer_free(&cargo->parts);
    return ok;
}

static bool collect_batches(struct saver *saver, struct error *err) {
    for (; saver_n_batches(saver) > 0; saver->n_batches_done++) {
        struct saver_batch *batch = &saver->batches[saver->n_batches_done % MAX_BATCHES];
        enum batch_outcome outcome;
        if (!transfers_collect(saver->transfers, &outcome, err))
            return false;
        if (outcome == BATCH_UNDER_WAY)
            break;
        if (outcome == BATCH_LOST)
            saver_spoil_exports(saver);
        if (!batch->is_spoilt)
            saver_store_batch(saver, batch);
        clear_batch(batch);
    }
    return true;
}

bool saver_advance(struct saver *saver, enum saver_pace pace, struct error *err) {
    if (!saver->transfers && !saver->has_given_up)
        meet_plan(saver);
    if (!saver->transfers)
        return true;
    follow_steps(saver);
    return collect_batches(saver, err) && saver_restore(saver, pace, err) &&
           saver_export(saver, pace, err);
}

bool saver_is_restoring(const struct saver *saver) {
    return saver->restoration.sequence;
}

bool saver_awaits_steps(const struct saver *saver) {
    for (size_t i = 0; i < saver->sequences->count; i++)
        if (saver->tracked[i].marks.size > 0)
            return true;
    return false;
}

bool saver_has_work(const struct saver *saver) {
    return saver_n_batches(saver) > 0 || saver->has_backlog || saver_awaits_steps(saver);
}

int saver_descriptor(const struct saver *saver) {
    return saver_n_batches(saver) > 0 ? transfers_descriptor(saver->transfers) : -1;
}

uint64_t saver_n_restored(const struct saver *saver) {
    return saver->n_restored;
}

void saver_erase(struct saver *saver, struct cache_key key, const int32_t *tokens,
                 size_t n_tokens) {
    struct saved_text text = {0};
    struct saved_form form;
    if (!saver_start_text(saver, key, &form, &text))
        return;
    text.tokens = tokens;
    text.n_tokens = n_tokens;
    saved_text_erase(&text, saver->settings.store);
    buffer_free(&text.pages);
    saver_spoil_exports(saver);
}

void saver_erase_nan(struct saver *saver) {
    for (uint32_t i = 0; saver->transfers && i < saver->sequences->count; i++) {
        const struct sequence *sequence = &saver->sequences->all[i];
        if (transfers_saw_nan(saver->transfers, i))
            saver_erase(saver, sequence->key, sequence_tokens(sequence),
                        sequence_n_known(sequence));
    }
}
