/* A text with all the records that it needs, in one file that a client has named. Unlike the
 * store's own files, it stays until somebody deletes it. Any thread may call these. */
#pragma once

#include "master/saved/names.h"

struct slot_file_totals {
    size_t n_tokens; /* that the text can go on after */
    uint64_t bytes;
};

/* Whether a client may give that name: it stays within the folder, and is not the store's. */
MUST_CHECK bool slot_file_check_name(const char *name, size_t size, struct error *err);

/* Writes as much of the text as the store has. It replaces only a file of the same API key.
 */
MUST_CHECK bool slot_file_write(struct store *store, const char *name, struct saved_text *text,
                                struct slot_file_totals *totals, struct error *err);

/* Puts the file's records into the store, and its text into the empty `tokens`. It must be of one
 * of the `n_texts`, which have been started. */
MUST_CHECK bool slot_file_read(struct store *store, const char *name, struct saved_text *texts,
                               size_t n_texts, struct buffer *tokens,
                               struct slot_file_totals *totals, struct error *err);
