/* The inside of a saver, which its three files share. */
#pragma once

#include "master/cluster/transfers/transfers.h"
#include "master/scheduler/saver.h"

/* A sequence had so many tokens on their way when so many steps had started. */
struct sent_mark {
    uint64_t n_steps;
    size_t n_sent;
};

/* What the saver knows of a sequence. Positions are 0 for none. */
struct tracked {
    struct cache_key key;
    struct saved_text text;
    struct buffer marks; /* of struct sent_mark, past `n_settled` */
    size_t n_settled;
    size_t n_pages_done;  /* full pages that are stored, or on their way there */
    size_t target;        /* the checkpoint that is being saved */
    size_t n_target_done; /* of its records, as with pages */
    size_t checkpoint;    /* the latest one that was saved, or passed over */
    size_t passing;       /* the latest saved one that is at no mark, and so soon out of date */
    bool is_hurried;
    enum {
        LOOKUP_DONE,
        LOOKUP_DUE,
        LOOKUP_QUEUED /* it found something, and waits its turn */
    } lookup;
};

/* A record on its way, in one batch or in several. */
struct shipment {
    struct record *record; /* held; NULL for none */
    struct found_record found;
    uint32_t sequence, block;
    size_t n_sent; /* of its bytes */
};

struct saver_batch {
    struct buffer exports; /* of struct shipment, each as it was after its part of this batch */
    bool is_spoilt;        /* they are not to be stored */
};

struct restoration {
    struct sequence *sequence; /* NULL for none */
    struct resumption plan;
    size_t n_pages_at_hand, n_records_sent;
    size_t n_before,
        n_reused_before; /* where it could have gone on without, and the request's count */
    struct fence *fence; /* once it has its blocks */
    struct shipment shipment;
};

struct saver {
    struct saving_settings settings;
    struct cluster *cluster;
    struct sequences *sequences;
    const struct buffer *running;
    struct hash model_name;
    struct tracked *tracked; /* by sequence */
    uint64_t n_restored;

    /* Of the plan. */
    struct transfers *transfers; /* NULL until it is needed, or if it has given up on this plan */
    bool has_given_up;
    struct saved_form form;
    double row_seconds;                 /* of a prompt; 0 if it is not known */
    uint64_t n_steps_settled;           /* they have finished, and a nextn head has repeated them */
    struct pipeline_progress repeating; /* the steps that it is still repeating */
    struct saver_batch batches[MAX_BATCHES]; /* a ring */
    uint64_t n_batches_started, n_batches_done;

    struct shipment export; /* that a batch has ended within */
    double credit_seconds, credited_at;
    bool has_backlog;
    bool has_no_limit;
    struct restoration restoration;
};

static inline struct tracked *saver_tracked(const struct saver *saver,
                                            const struct sequence *sequence) {
    return &saver->tracked[sequence_id(saver->sequences, sequence)];
}

static inline size_t saver_n_batches(const struct saver *saver) {
    return saver->n_batches_started - saver->n_batches_done;
}

/* With a nextn head's part. */
static inline size_t saver_record_bytes(const struct saver *saver, enum state_kind kind) {
    return transfers_records(saver->transfers)->kinds[kind].bytes;
}

/* Takes note of what has been done to a sequence since the last call. */
void saver_catch_up(struct saver *saver, struct sequence *sequence);

/* Whether so many rows would take longer than that. */
bool saver_is_faster(const struct saver *saver, double seconds, size_t n_rows);

/* A batch, as it is put together. */
struct cargo {
    struct buffer parts; /* of struct record_part */
    size_t bytes;
    double seconds, max_seconds;
    bool is_import;
};
bool cargo_has_room(const struct cargo *cargo);
/* Adds as much of a shipment as there is room for. Returns whether that was all the rest. */
bool cargo_add(struct cargo *cargo, const struct saver *saver, struct shipment *shipment);
/* Frees the cargo, and takes over `exports`. */
MUST_CHECK bool saver_send(struct saver *saver, struct cargo *cargo, struct buffer *exports,
                           struct error *err);

/* saver_export.c */
MUST_CHECK bool saver_export(struct saver *saver, enum saver_pace pace, struct error *err);
void saver_store_batch(struct saver *saver, const struct saver_batch *batch);
/* Drops all exports that are under way, and has every sequence look again for what is missing. */
void saver_spoil_exports(struct saver *saver);

/* saver_restore.c */
MUST_CHECK bool saver_restore(struct saver *saver, enum saver_pace pace, struct error *err);
/* It leaves the sequence as it is. */
void saver_drop_restoration(struct saver *saver);
