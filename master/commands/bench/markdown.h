/* Records as two Markdown tables: the speeds, which grows a row at a time, and then the nodes. */
#pragma once

#include <jansson.h>

#include "master/commands/bench/options.h"

enum { MARKDOWN_MAX_COLUMNS = 32 };

struct markdown {
    const struct bench_options *options;
    size_t widths[MARKDOWN_MAX_COLUMNS]; /* 0 hides a column */
};

/* Appends the head of the table of speeds, with widths that suit its first `records`. */
void markdown_start(struct markdown *table, const struct bench_options *options,
                    const json_t *records, struct buffer *out);
void markdown_append_row(const struct markdown *table, const json_t *record, struct buffer *out);

/* Appends the second table, which has a row for each node of each record. */
void markdown_append_nodes(const struct markdown *speeds, const json_t *records,
                           struct buffer *out);
