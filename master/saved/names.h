/* What records are called, and which of them a text needs in order to go on from a position.
 *
 * A name is a hash of all that decides a record's bytes. It starts from a root: the model's file,
 * the form of its records, the API key, and whether the text is long for LongRoPE. Each page of
 * tokens is hashed onto the name of the page before, so equal prefixes have equal names, and
 * nothing needs a list of what is stored. A record may end within a page: the last page of a text,
 * or a snapshot of recurrent state. A page that is stored whole serves for any end within it.
 *
 * A tensor split or a GPU gives other bits than a layer split on CPUs does. Records from such a
 * plan are marked as inexact, and a model that has only had exact plans does not take them. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/gguf/gguf.h"
#include "engine/graph/state.h"
#include "master/saved/store.h"

/* What a plan's records are like. */
struct saved_form {
    struct hash name;               /* of the model's file, and of the records' layout */
    size_t bytes[STATE_KIND_COUNT]; /* without a nextn head's part; 0 for a kind that it lacks */
    uint32_t window, n_ring_pages;
    bool is_inexact;
};

/* Tells a model's file from all others: for as long as it stays where it is, or with `is_lasting`
 * for as long as it keeps its time. */
MUST_CHECK bool names_of_model(const struct gguf *file, bool is_lasting, struct hash *name,
                               struct error *err);

/* A text, and the names of those of its pages that have been asked for. */
struct saved_text {
    const struct saved_form *form;
    struct hash root;
    struct hash owner; /* follows from the API key alone */
    const int32_t *tokens;
    size_t n_tokens;
    struct buffer pages; /* of struct hash */
};

/* `owner` is the hash of an API key, or zeros. The caller sets the tokens, and frees the pages. */
void saved_text_start(struct saved_text *text, const struct saved_form *form,
                      const struct hash *owner, bool is_long);
/* Only so many of its tokens are as they were. */
void saved_text_cut(struct saved_text *text, size_t n_tokens);

/* The record of a kind that ends after `end` tokens. A page holds those from the last page's end.
 */
struct record_key {
    enum state_kind kind;
    size_t end;
};

static inline size_t record_key_page(struct record_key key) {
    return (key.end - 1) / PAGE_TOKENS;
}

/* What it is called when it is stored now. */
struct hash saved_text_name(struct saved_text *text, struct record_key key);

/* Sets the name of a stored record that serves for it, and adds the time that reading takes. */
bool saved_text_find(struct saved_text *text, struct store *store, struct record_key key,
                     struct hash *name, double *seconds);

/* What going on after `position` takes besides the full pages of paged state: record `index` of
 * that checkpoint, or false past the last. */
bool saved_form_checkpoint(const struct saved_form *form, size_t position, size_t index,
                           struct record_key *key);
/* The first of the ring's pages in that. */
size_t saved_form_first_in_window(const struct saved_form *form, size_t position);

struct found_record {
    struct record_key key;
    struct hash name;
};

/* All that a text needs to go on after `position`. */
struct resumption {
    size_t position;
    struct buffer records; /* of struct found_record: full pages first, in order */
    double read_seconds;
};

/* Finds the latest position above `least` and up to `most` that the store has everything for, given
 * that the first `n_pages_at_hand` of paged state are not needed. The position is 0 if there is
 * none. The caller frees the records. */
struct resumption saved_text_resume(struct saved_text *text, struct store *store,
                                    size_t n_pages_at_hand, size_t least, size_t most);

/* Makes its full pages the freshest, with the first last, since the others are useless without. */
void saved_text_freshen(struct saved_text *text, struct store *store, size_t n_tokens);
/* Erases every record of every prefix. */
void saved_text_erase(struct saved_text *text, struct store *store);
